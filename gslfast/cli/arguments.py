"""The flags. Each has the name of the option that it sets, and the options check their own values."""

import argparse
import re
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from gslfast import __version__
from gslfast.analysis.options import ALIGNMENTS, checked_ks
from gslfast.errors import InputError
from gslfast.options import checked_k
from gslfast.tables.options import ReadOptions

_FIT_FLAGS: dict[str, dict[str, Any]] = {
    "exclude": {
        "metavar": "diagonal|FILE",
        "help": "cells to leave out: the diagonal, or those marked 1 in a wide table of 0 and 1",
    },
    "equal_scores": {"action": "store_true", "help": "give rows and columns the same scores (square tables)"},
    "weights": {
        "choices": ("marginal", "uniform", "none"),
        "help": "of the scores' scale (default marginal)",
    },
    "smoothing": {"type": float, "metavar": "EPS", "help": "mix in this share of independence (default 0)"},
    "certify": {"choices": ("quick", "thorough"), "help": "how hard to seek a proof (default quick)"},
    "starts": {"type": int, "metavar": "N", "help": "exactly this many starts (default: the solver decides)"},
    "seed": {"type": int, "metavar": "N", "help": "of the starts, the folds and the bootstrap (default 0)"},
    "threads": {"type": int, "metavar": "N", "help": "default: the cores that the process may use"},
    "max_iterations": {"type": int, "metavar": "N", "help": "stop each start after this many iterations"},
    "max_seconds": {"type": float, "metavar": "S", "help": "stop each fit after this long, as Ctrl-C does"},
    "resume": {"metavar": "FIT.npz", "help": "continue from a saved fit of the same or a lower k"},
    "progress": {"action": argparse.BooleanOptionalAction, "help": "show progress (default: on a terminal)"},
}
_ANALYSIS_FLAGS: dict[str, dict[str, Any]] = {
    "bootstrap": {"type": int, "metavar": "N", "help": "standard errors and intervals from N replicates"},
    "level": {"type": float, "help": "of intervals and ellipses (default 0.95)"},
    "align": {"choices": ALIGNMENTS, "help": "how replicates are matched to the fit (default axes)"},
    "folds": {
        "type": int,
        "metavar": "N",
        "help": "of the held-out KL for several k (default 5; 0 for none)",
    },
    "new_rows": {"metavar": "FILE", "help": "score this table's rows against the fit"},
    "new_columns": {"metavar": "FILE", "help": "score this table's columns against the fit"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gslfast", description="Fit rank-k association models to tables of counts.")
    parser.add_argument("--version", action="version", version=f"gslfast {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    purpose = "fit a table and print a summary"
    fit = commands.add_parser(
        "fit",
        help=purpose,
        usage="%(prog)s TABLE [-k K] [options]",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    fit.add_argument(
        "table", metavar="TABLE", help="CSV, TSV, Excel, Parquet, .npy, .npz, Matrix Market or .h5ad"
    )
    fit.add_argument("-k", default="2", help="dimensions: one (default 2), a range (0-3) or a list (1,2,4)")
    fit.add_argument("--json", action="store_true", default=False, help="print one JSON object instead")
    fit.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write tables, figures and the fit here"
    )
    for title, flags in (("fitting", _FIT_FLAGS), ("analysis", _ANALYSIS_FLAGS), ("reading", _read_flags())):
        group = fit.add_argument_group(title)
        for name, settings in flags.items():
            group.add_argument(f"--{name.replace('_', '-')}", **settings)

    purpose = "create a project folder in which `snakemake -j 16` runs"
    commands.add_parser("init", help=purpose, description=purpose).add_argument(
        "folder", metavar="DIR", type=Path
    )
    return parser


def parse_ks(text: str) -> list[int]:
    """2, 0-3 (or 0:3, or 0..3, ends included), or a list of these with commas."""
    ks: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(-?\d{1,20})(?:(?:-|:|\.\.)(\d{1,20}))?\s*", part)
        if not match:
            raise InputError(
                f"k must be a whole number, a range such as 0-3 or a list such as 1,2,4, not {text!r}"
            )
        first, last = checked_k(int(match[1])), checked_k(int(match[2] or match[1]))
        if last < first:
            raise InputError(f"a range of k goes upwards, and {part} does not")
        ks += range(first, last + 1)
    return checked_ks(ks)


def _read_flags() -> dict[str, dict[str, Any]]:
    flags = {}
    for option in fields(ReadOptions):
        flag = {"help": option.metadata["help"].replace("%", "%%")}
        if option.metadata["type"] is bool:
            flag["action"] = argparse.BooleanOptionalAction
        else:
            flag["choices"] = option.metadata["choices"]
        flags[option.name] = flag
    return flags
