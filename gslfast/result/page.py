"""Lay out headings, paragraphs and tables for a terminal and for a notebook. Labels stay text in both."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import TypeAlias

import pandas as pd

from gslfast.common.text import LONGEST_LABEL, printable, shortened

_WIDTH = 100

Body: TypeAlias = str | dict[str, str] | pd.DataFrame  # a paragraph, named facts, or a table of strings


@dataclass
class Page:
    """A list of blocks, each with a title, which may be empty, and a body."""

    blocks: list[tuple[str, Body]] = field(default_factory=list)

    def add(self, title: str, body: Body) -> None:
        """Append a block."""
        self.blocks.append((printable(title), body))

    def text(self) -> str:
        """Return the page as plain text."""
        return "\n\n".join(f"{title}\n{_text(body)}" if title else _text(body) for title, body in self.blocks)

    def html(self) -> str:
        """Return the page as HTML."""
        parts = []
        for title, body in self.blocks:
            if title:
                parts.append(f"<h4>{html.escape(title)}</h4>")
            parts.append(_html(body))
        # These classes keep a notebook's MathJax away from labels with dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text(body: Body) -> str:
    """Format a paragraph, a dictionary of facts or a table as plain text."""
    if isinstance(body, str):
        return textwrap.fill(body, _WIDTH)
    if isinstance(body, dict):
        indent = max(map(len, body)) + 4
        return "\n".join(
            textwrap.fill(
                fact, _WIDTH, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent
            )
            for name, fact in body.items()
        )
    with pd.option_context("display.unicode.east_asian_width", True):
        widths = [len(str(name)) + 1 for name in body.columns]  # so that two spaces part all columns
        table = body.set_axis(shortened(body.index, LONGEST_LABEL)).to_string(col_space=widths)
    return textwrap.indent(table, "  ")


def _html(body: Body) -> str:
    """Format a paragraph, a dictionary of facts or a table as escaped HTML."""
    if isinstance(body, str):
        return f"<p>{html.escape(printable(body))}</p>"
    if isinstance(body, dict):
        facts = pd.Series(body).map(printable).to_frame().to_html(header=False, border=0)
        return facts.replace("<td>", '<td style="text-align:left">')
    return body.set_axis([printable(label) for label in body.index]).to_html(border=0)
