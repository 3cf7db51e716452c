"""Recognise the tables of well-known programs, and leave out what they hold beside their counts."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.common.errors import InputError
from gslfast.tables.formats.grid import Grid, as_mask
from gslfast.tables.layouts.edges import LABEL_NAME
from gslfast.tables.messages import leave_out, named
from gslfast.tables.options import ReadOptions


class Convention(NamedTuple):
    """Describe a program's table by patterns of whole labels, which match in either case."""

    header_mark: str = ""  # a name in the header that shows the program
    extra_columns: str = ""  # left out if that mark is there
    extra_rows: str = ""  # left out wherever they stand


CONVENTIONS = {
    "featureCounts": Convention("(Entrez)?Geneid", "Chr|Start|End|Strand|Length"),
    "QIIME": Convention("#? ?((OTU|Feature|ASV)[ _]?ID|OTU)", "(Consensus ?)?Lineage|taxonomy|taxon"),
    "mothur": Convention("num(Otu|ASV)s", "label|num(Otu|ASV)s"),
    "htseq-count": Convention(
        extra_rows="_*(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    ),
    "STAR": Convention(extra_rows="N_(unmapped|multimapping|noFeature|ambiguous)"),
    "a census": Convention(".*( / |!!)Estimate|Estimate!!.*", r".*\b(MOE|Margin of Error)\b.*"),
}
_SPSS_TITLE = re.compile(r"\S \* \w")  # such as "Drink * Shift Crosstabulation", in any language


def without_extras(grid: Grid, options: ReadOptions) -> tuple[Grid, ReadOptions]:
    """Drop the lines that a known program adds to its counts, and return the options that follow."""
    _check_not_star_strands(grid, options)
    for program, convention in CONVENTIONS.items():
        warning = f"left out as no counts, in a table of {program}: {{}}"
        if convention.header_mark and not options.variables and options.skip_columns != ():
            grid, options = _without_extra_columns(grid, convention, options, warning)
        if convention.extra_rows and options.skip_rows != ():
            grid, options = _without_extra_rows(grid, convention, options, warning)
    return grid, options


def spss_advice(grid: Grid) -> str:
    """Return advice if a text file has the title of an SPSS crosstab, and otherwise an empty string."""
    if grid.source != "text":
        return ""
    top = grid.part(slice(100), slice(30))
    for line in range(top.height):
        if _SPSS_TITLE.search(" ".join(top.line(line))) and not top.words.is_number[top.codes[line]].any():
            return (
                f"by the title in {grid.place(line)} this is a crosstab that SPSS exported as text; "
                "export it to Excel and give `cell_range` the counts with their labels, or save the cases "
                "as CSV and give `variables`"
            )
    return ""


def _check_not_star_strands(grid: Grid, options: ReadOptions) -> None:
    """Refuse STAR's three counts of the same reads, which agree in the reads that were not mapped."""
    labels = grid.words.spell(grid.codes[:10, 0])
    lines = [line for line, label in enumerate(labels) if label in ("N_unmapped", "N_multimapping")]
    if not lines or options.skip_columns is not None or options.variables:
        return
    unmapped = grid.codes[lines, 1:]
    has_reads = np.nansum(grid.words.rough_numbers(unmapped), axis=0) > 0
    is_like_next = (unmapped[:, :-1] == unmapped[:, 1:]).all(axis=0) & has_reads[1:]
    if (is_like_next[:-1] & is_like_next[1:]).any():
        raise InputError(
            "STAR counts the same reads three times: unstranded, on the forward strand and on the reverse "
            "strand. A table needs one column for each sample, that of the library's strand; join those, "
            "or give `skip_columns` the others"
        )


def _without_extra_columns(
    grid: Grid, convention: Convention, options: ReadOptions, warning: str
) -> tuple[Grid, ReadOptions]:
    """Drop a program's extra columns if the header shows that program; what is left is then wide."""
    names = grid.words.texts.take(grid.codes[0])
    if not _match(names, convention.header_mark).any():
        return grid, options
    is_extra = _match(names, convention.extra_columns) & ~np.isin(grid.line(0), options.label_columns or ())
    if is_extra.any():
        leave_out(named("column", names.filter(is_extra).to_pylist()), warning)
        grid = grid.part(columns=~is_extra)
    if options.layout is None and not grid.text_columns()[1:].any() and not grid.repeats(0):
        options = options.changed(layout="wide")
    return grid, options


def _without_extra_rows(
    grid: Grid, convention: Convention, options: ReadOptions, warning: str
) -> tuple[Grid, ReadOptions]:
    """Drop a program's summary rows, and take a first line of numbers for counts if there were any."""
    codes = np.flatnonzero(_match(grid.words.texts, convention.extra_rows))
    if len(codes):
        codes = codes[grid.present(0)[codes]]
    labels = grid.words.spell(codes)
    # Alone, "ambiguous" is an ordinary category.
    if not any("_" in label for label in labels) or len(codes) == grid.count_distinct(0):
        return grid, options
    leave_out(named("row", labels), warning)
    grid = grid.part(~np.isin(grid.codes[:, 0], codes))
    corner = grid.text(0, 0)
    starts_with_counts = grid.words.is_number[grid.codes[0, 1:]].all()
    if options.header is None and starts_with_counts and corner and not LABEL_NAME.fullmatch(corner):
        options = options.changed(header=False)
    return grid, options


def _match(labels: pa.Array, pattern: str) -> np.ndarray:
    """Mark the labels that match a pattern in full, in either case."""
    return as_mask(pc.match_substring_regex(labels, f"(?i)^({pattern})$"))
