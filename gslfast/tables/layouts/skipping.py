"""Leaving out lines, and the labels that `skip_rows` and `skip_columns` name."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.tables.formats.grid import Grid, flags
from gslfast.tables.messages import account, leave_out, named, shown
from gslfast.tables.options import ReadOptions


def skipped(labels: Sequence[object], noun: str, options: ReadOptions) -> np.ndarray:
    """A mask of the labels that the user leaves out. In a pattern, * is any text and ? any one character."""
    option, found = f"skip_{noun}s", np.zeros(len(labels), bool)
    if not (patterns := getattr(options, option)):
        return found
    texts = pa.array(list(map(str, labels)), pa.string())
    found |= flags(pc.is_in(texts, pa.array(patterns)))
    account.get().matched |= {(option, text) for text in texts.filter(found).to_pylist()}
    for pattern in filter(re.compile("[*?]").search, patterns):
        like = re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%").replace("?", "_")
        if (fits := flags(pc.match_like(texts, like))).any():
            account.get().matched.add((option, pattern))
            found |= fits
    if found.any():
        leave_out(named(noun, texts.filter(found).to_pylist()))
    return found


def leave_lines_out(grid: Grid, lines: np.ndarray, warning: str) -> None:
    texts = {grid.where(line): " ".join(grid.words.spell(grid.filled(line))) for line in lines[:10]}
    if quoted := ", ".join(f"{place} ({shown(text)})" for place, text in texts.items()):
        leave_out(quoted + f" and {len(lines) - 10:,} more" * (len(lines) > 10), warning)
