"""The report: one page that needs no other file and no network."""

import base64
import html
import math
import platform
import re
from pathlib import Path
from typing import Any

import jinja2

import gslfast

# The sections in order, by the kind of their figures. Any other kind is a sweep's or a table's.
_SECTIONS = {
    "own": "Your figures",
    "paper": "The paper's statements",
    "claim": "Further claims",
    "study": "Further studies",
    "": "Sweeps and tables",
}
_EXACT = 1e-12  # in D(P‖Q)


def render(claims: list[dict], checks: list[dict], figures: list[dict], about: dict[str, Any]) -> str:
    """`figures` have a `kind`, `stem`, `title` and `caption`, and a study's also its `study` and `settings`.

    `about` has the `seed`, `config` and `versions`, the rows of the fits' `summary` and the user's `tables`.
    """
    sections: dict[str, list[dict]] = {kind: [] for kind in _SECTIONS}
    for number, figure in enumerate(figures, start=1):
        image = base64.b64encode(Path(f"{figure['stem']}.png").read_bytes()).decode()
        own = [check for check in checks if check["claim"] == figure.get("study")]
        anchor = f"study-{figure['study']}" if figure.get("study") else f"figure-{number}"
        kind = figure["kind"] if figure["kind"] in sections else ""
        sections[kind].append(figure | {"image": image, "checks": own, "anchor": anchor})
    for number, table in enumerate(about["tables"], start=1):
        sections["own"].append({"table": table, "anchor": f"table-{number}", "title": table["title"]})
    papers = {figure["study"] for figure in sections["paper"]}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "percent": _percent, "cell": _cell, "symbols": _symbols}
    versions = {"gslfast": gslfast.__version__, "python": platform.python_version(), **about["versions"]}
    titles = {figure.get("study"): figure["title"] for figure in figures}
    page = about | {
        **_fits(about["summary"]),
        "claims": claims,
        "papers": [claim for claim in claims if claim["claim"] in papers],
        "others": [claim for claim in claims if claim["claim"] not in papers],
        "titles": titles,
        "sections": {_SECTIONS[kind]: items for kind, items in sections.items() if items},
        "versions": versions,
    }
    return environment.get_template("page.html").render(page)


def _fits(summary: list[dict]) -> dict[str, Any]:
    """Grid points by solver. A fit at k = 0 or an exact one needs no search, and would flatter the shares."""
    own = [row for row in summary if row["solver"] == "gsl"]
    return {
        "own": own,
        "searched": [row for row in own if row["k"] and (row["kl_median"] or 0) > _EXACT],
        "rivals": [row for row in summary if row["solver"] != "gsl"],
    }


def _number(value: float | None) -> str:
    return "not measured" if value is None or math.isnan(value) else f"{value:.3g}".replace("e-0", "e-")


def _percent(share: float | None) -> str:
    """Never rounded to 0% or 100%."""
    if share is None or math.isnan(share):
        return "none"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"


def _cell(value: Any) -> str:
    return (
        "" if value is None or value != value else f"{value:.6g}" if isinstance(value, float) else str(value)
    )


def _symbols(text: str) -> str:
    """Escaped text, with the subscripts and superscripts of symbols such as E_k^X set as such."""
    marked = re.sub(
        r"\b([EPQδ])_(?:([kXYQ1])(?![a-zA-Z0-9_])|\((k\+1)\))", r"\1<sub>\2\3</sub>", html.escape(text)
    )
    return re.sub(r"(?<=</sub>)\^([XY0])", r"<sup>\1</sup>", marked)
