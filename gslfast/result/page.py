"""Headings, paragraphs and tables that print in a terminal and in a notebook. Labels stay text in both."""

import html
import textwrap
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from gslfast.text import LONGEST_LABEL, printable, shortened

_WIDTH = 100


@dataclass
class Page:
    """Each block is a title and a body: a paragraph, a dict of named facts, or a table of strings."""

    blocks: list[tuple[str, Any]] = field(default_factory=list)

    def add(self, title: str, body: str | dict[str, str] | pd.DataFrame) -> None:
        self.blocks.append((title, body))

    def text(self) -> str:
        parts = ([printable(title)] * bool(title) + _lines(body) for title, body in self.blocks)
        return "\n\n".join("\n".join(lines) for lines in parts)

    def html(self) -> str:
        parts = (f"<h4>{_escape(title)}</h4>" * bool(title) + _html(body) for title, body in self.blocks)
        # These classes keep a notebook's MathJax away from labels with dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _lines(body: Any) -> list[str]:
    if isinstance(body, str):
        return textwrap.wrap(body, _WIDTH)
    if isinstance(body, dict):
        indent = max(map(len, body)) + 4
        return [
            textwrap.fill(
                fact, _WIDTH, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent
            )
            for name, fact in body.items()
        ]
    columns = [_padded(["", *shortened(body.index, LONGEST_LABEL)], left=True)]
    columns += [_padded([str(name), *column], left=False) for name, column in body.items()]
    return [("  " + "  ".join(cells)).rstrip() for cells in zip(*columns, strict=True)]


def _padded(texts: list[str], left: bool) -> list[str]:
    widths = [
        sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
        for text in texts
    ]
    gaps = (" " * (max(widths) - width) for width in widths)
    return [text + gap if left else gap + text for text, gap in zip(texts, gaps, strict=True)]


def _html(body: Any) -> str:
    if isinstance(body, str):
        return f"<p>{_escape(body)}</p>"
    if isinstance(body, dict):
        rows = [_row(name, [fact], '<td style="text-align:left">') for name, fact in body.items()]
    else:
        rows = [f"<tr>{''.join(f'<th>{_escape(name)}</th>' for name in ['', *body.columns])}</tr>"]
        rows += [_row(label, cells, "<td>") for label, *cells in body.itertuples(name=None)]
    return f"<table>{''.join(rows)}</table>"


def _row(label: object, cells: list[str], opening: str) -> str:
    return f"<tr><th>{_escape(label)}</th>{''.join(f'{opening}{_escape(cell)}</td>' for cell in cells)}</tr>"


def _escape(text: object) -> str:
    return html.escape(printable(text))
