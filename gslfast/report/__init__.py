"""Render the report, which is one page that needs no other file and no network."""

import base64
import html
import io
import math
import platform
import re
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

import gslfast

Row = dict[str, Any]

# The sections in order, by the kind of their figures.
_SECTIONS = {
    "own": "Your figures",
    "paper": "The paper's statements",
    "claim": "Further claims",
    "study": "Further studies",
    "summary": "Sweeps and tables",
}
_EXACT = 1e-12  # in D(P‖Q)
_MOST_ROWS = 30  # of a user's table
_PIXELS_PER_INCH = 120  # on the page, so that all figures have text of one size


def render(figures: list[Row], claims: list[Row], checks: list[Row], summary: list[Row], **about: Any) -> str:
    """Render the page from the rows of the results, and from `seed`, `config` and `versions`.

    A figure has a `kind`, a `title`, a `caption`, and the bytes of an `image` or a DataFrame as `table`. That
    of a study also has its `study` and `settings`.
    """
    sections: dict[str, list[Row]] = {kind: [] for kind in _SECTIONS}
    for number, figure in enumerate(figures, start=1):
        study = figure.get("study")
        item = figure | (_table(figure["table"]) if "table" in figure else _image(figure["image"]))
        item["checks"] = [check for check in checks if check["claim"] == study]
        item["anchor"] = f"study-{study}" if study else f"figure-{number}"
        sections[figure["kind"]].append(item)
    of_paper = {item["study"] for item in sections["paper"]}
    by_gsl = [row for row in summary if row["solver"] == "gsl"]
    own_versions = {"gslfast": gslfast.__version__, "python": platform.python_version()}
    about["versions"] = own_versions | about["versions"]
    return _template().render(
        **about,
        sections={_SECTIONS[kind]: items for kind, items in sections.items() if items},
        titles={figure.get("study"): figure["title"] for figure in figures},
        claims=claims,
        papers=[claim for claim in claims if claim["claim"] in of_paper],
        others=[claim for claim in claims if claim["claim"] not in of_paper],
        own=by_gsl,
        # A fit at k = 0, or an exact one, needs no search and would flatter the shares.
        searched=[row for row in by_gsl if row["k"] and (row["kl_median"] or 0) > _EXACT],
        rivals=[row for row in summary if row["solver"] != "gsl"],
    )


def _template() -> jinja2.Template:
    """Load the report's Jinja template, with autoescaping and the filters that format numbers."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": _number, "percent": _percent, "symbols": _symbols}
    return environment.get_template("page.html")


def _image(png: bytes) -> Row:
    """Return a PNG as base64 text, with the width in pixels at which the page shows it."""
    with Image.open(io.BytesIO(png)) as image:
        dots_per_inch = image.info.get("dpi", (0,))[0] or _PIXELS_PER_INCH
        width = round(image.width * _PIXELS_PER_INCH / dots_per_inch)
    return {"image": base64.b64encode(png).decode(), "width": width}


def _table(frame: Any) -> Row:
    """Render a data frame's first 30 rows as HTML, with the count of the rows that are left out."""
    shown = frame.head(_MOST_ROWS)
    text = shown.to_html(index=False, na_rep="", float_format="{:.6g}".format, border=0, justify="left")
    return {"table_html": text, "more": len(frame) - len(shown)}


def _number(value: float | None) -> str:
    """Format a number to three significant digits, or as "not measured" if it is None or NaN."""
    if value is None or math.isnan(value):
        return "not measured"
    return f"{value:.3g}".replace("e-0", "e-")


def _percent(share: float | None) -> str:
    """Write a share as a percentage that is never rounded to 0% or 100%."""
    if share is None or math.isnan(share):
        return "none"
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{100 * share:.3g}%"


def _symbols(text: str) -> str:
    """Escape text for HTML, and set the subscripts and superscripts of symbols such as E_k^X."""
    subscript = r"\b([EPQδ])_(?:([kXYQ1])(?![a-zA-Z0-9_])|\((k\+1)\))"
    marked = re.sub(subscript, r"\1<sub>\2\3</sub>", html.escape(text))
    return re.sub(r"(?<=</sub>)\^([XY0])", r"<sup>\1</sup>", marked)
