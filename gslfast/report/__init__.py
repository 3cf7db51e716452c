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

_SECTIONS = {"claim": "The claims, one by one", "study": "Further studies"}


def render(claims: list[dict], checks: list[dict], figures: list[dict], about: dict[str, Any]) -> str:
    """`figures` have the fields of a `FigureFile`, and `about` the seed, the config and the versions."""
    sections: dict[str, list[dict]] = {}
    for figure in figures:
        image = base64.b64encode(Path(f"{figure['stem']}.png").read_bytes()).decode()
        own = [check for check in checks if check["claim"] == figure.get("study")]
        heading = _SECTIONS.get(figure["kind"], "Sweeps and tables")
        sections.setdefault(heading, []).append(figure | {"image": image, "checks": own})
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "symbols": _symbols}
    versions = {"gslfast": gslfast.__version__, "python": platform.python_version(), **about["versions"]}
    titles = {figure.get("study"): figure["title"] for figure in figures}
    page = about | {"claims": claims, "titles": titles, "sections": sections, "versions": versions}
    return environment.get_template("page.html").render(page)


def _number(value: float | None) -> str:
    return "not measured" if value is None or math.isnan(value) else f"{value:.3g}".replace("e-0", "e-")


def _symbols(text: str) -> str:
    """Escaped text, with the subscripts and superscripts of symbols such as E_k^X set as such."""
    marked = re.sub(
        r"\b([EPQδ])_(?:([kXYQ1])(?![a-zA-Z0-9_])|\((k\+1)\))", r"\1<sub>\2\3</sub>", html.escape(text)
    )
    return re.sub(r"(?<=</sub>)\^([XY0])", r"<sup>\1</sup>", marked)
