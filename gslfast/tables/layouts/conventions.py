"""What marks the tables of well-known programs, and which of their rows and columns are no counts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.tables.formats.grid import Grid, as_mask
from gslfast.tables.layouts.edges import LABEL_NAME
from gslfast.tables.messages import leave_out, named
from gslfast.tables.options import ReadOptions


class Convention(NamedTuple):
    """Patterns of whole labels, in either case."""

    mark: str = ""  # a name in the header
    columns: str = ""  # left out if the mark is there
    rows: str = ""  # left out wherever they stand


CONVENTIONS = {
    "featureCounts": Convention("(Entrez)?Geneid", "Chr|Start|End|Strand|Length"),
    "QIIME": Convention("#? ?((OTU|Feature|ASV)[ _]?ID|OTU)", "(Consensus ?)?Lineage|taxonomy|taxon"),
    "mothur": Convention("num(Otu|ASV)s", "label|num(Otu|ASV)s"),
    "htseq-count": Convention(rows="_*(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"),
    "STAR": Convention(rows="N_(unmapped|multimapping|noFeature|ambiguous)"),
    "a census": Convention(".*( / |!!)Estimate|Estimate!!.*", r".*\b(MOE|Margin of Error)\b.*"),
}


def without_extras(grid: Grid, options: ReadOptions) -> tuple[Grid, ReadOptions]:
    """The grid without what a program adds to its counts, and the options that this settles."""
    for program, (mark, columns, rows) in CONVENTIONS.items():
        names = grid.words.texts.take(grid.codes[0])
        warning = f"left out as no counts, in a table of {program}: {{}}"
        if mark and not options.variables and options.skip_columns != () and _matches(names, mark).any():
            extra = _matches(names, columns) & ~np.isin(grid.line(0), options.label_columns or ())
            if extra.any():
                leave_out(named("column", names.filter(extra).to_pylist()), warning)
                grid = grid.part(columns=~extra)
            if options.layout is None and not grid.text_columns()[1:].any() and not grid.repeats(0):
                options = options.changed(layout="wide")
        extra = np.flatnonzero(_matches(grid.words.texts, rows)) if rows else np.arange(0)
        extra = extra[grid.present(0)[extra]] if len(extra) else extra
        labels = grid.words.spell(extra)
        if "_" in "".join(labels) and len(extra) < grid.count_distinct(0) and options.skip_rows != ():
            leave_out(named("row", labels), warning)
            grid = grid.part(~np.isin(grid.codes[:, 0], extra))
            corner, are_numbers = grid.text(0, 0), grid.words.is_number[grid.codes[0, 1:]].all()
            if options.header is None and are_numbers and corner and not LABEL_NAME.fullmatch(corner):
                options = options.changed(header=False)
    return grid, options


def _matches(labels: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(labels, f"(?i)^({pattern})$"))
