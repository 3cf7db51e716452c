"""Define the flags. Each has the name of the option that it sets, and the options check their own values."""

import argparse
import os
import re
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

from pydantic import BaseModel

from gslfast import __version__
from gslfast.analysis.options import AnalysisOptions, checked_ks
from gslfast.common.errors import InputError
from gslfast.common.options import TERM_OPTIONS, Options, checked_k
from gslfast.common.text import as_number
from gslfast.tables.options import ReadOptions, SheetOptions, split_names

_RUN_FLAGS: dict[str, dict[str, Any]] = {
    "resume": {"metavar": "FIT.npz", "help": "continue from a saved fit of the same or a lower k"},
    "progress": {"action": argparse.BooleanOptionalAction, "help": "show progress (default: on a terminal)"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise a usage error as an `InputError` that points to `--help`, instead of exiting."""
        raise InputError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of `gslfast`, with its commands fit, fit-layers and init."""
    parser = _Parser(prog="gslfast", description="Fit rank-k association models to tables of counts.")
    parser.add_argument("--version", action="version", version=f"gslfast {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    fit = _add_fit_command(commands, "fit", "TABLE", "fit a table and print a summary")
    fit.add_argument(
        "table",
        metavar="TABLE",
        help="a file of text, Excel, Parquet, Stata, NumPy, Matrix Market, AnnData, 10x, loom or BIOM",
    )
    fit.add_argument("-k", default="2", help="dimensions: one (default 2), a range (0-3) or a list (1,2,4)")
    _add_flags(
        fit,
        fitting=_flags(Options) | _RUN_FLAGS,
        analysis=_flags(AnalysisOptions),
        reading=_flags(ReadOptions),
    )

    layers = _add_fit_command(
        commands, "fit-layers", "TABLE ...", "compare the association in several tables"
    )
    layers.add_argument(
        "tables",
        nargs="+",
        metavar="TABLE",
        help="a file for each layer, or one long file with --variables LAYER,ROW,COLUMN,COUNT",
    )
    layers.add_argument("-k", type=as_number, help="dimensions; by default the association is unrestricted")
    layers.add_argument(
        "--association",
        choices=("common", "unidiff", "scores", "separate"),
        default="unidiff",
        help="how the layers' associations are tied (default unidiff)",
    )
    _add_flags(layers, fitting=_flags(Options), reading=_flags(ReadOptions))

    purpose = "create a project folder in which `snakemake -j 16` runs"
    init = commands.add_parser("init", help=purpose, description=purpose)
    init.add_argument("folder", metavar="DIR", type=Path)
    return parser


def given(arguments: dict[str, Any], options: type[BaseModel]) -> dict[str, Any]:
    """Return the values of those flags that were given and are fields of a class of options."""
    return {name: arguments[name] for name in options.model_fields if name in arguments}


def parse_ks(text: str) -> list[int]:
    """Read values of k, such as 2 or 1,2,4. A range is 0-3, 0:3 or 0..3, and includes both ends."""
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


def _add_fit_command(commands: Any, name: str, files: str, purpose: str) -> argparse.ArgumentParser:
    """Add a subcommand that fits tables, with the flags `--json` and `--output`, and return it."""
    usage = f"%(prog)s {files} [-k K] [options]"
    command = commands.add_parser(
        name, help=purpose, usage=usage, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    command.add_argument("--json", action="store_true", default=False, help="print one JSON object instead")
    command.add_argument("-o", "--output", type=Path, metavar="DIR", help="write tables and figures here")
    return command


def _add_flags(command: argparse.ArgumentParser, **groups: dict[str, dict[str, Any]]) -> None:
    """Add each titled group of flags to a command, and then the flags for sheets of covariates."""
    for title, flags in groups.items():
        group = command.add_argument_group(title)
        for name, settings in flags.items():
            group.add_argument(f"--{name.replace('_', '-')}", **settings)
    _add_sheet_flags(command)


def _add_sheet_flags(command: argparse.ArgumentParser) -> None:
    """Add --covariates-sheet and the like, one for each option of `read_covariates`."""
    group = command.add_argument_group(
        "sheets", "Each applies to the file of covariates, features or offsets that was named just before it."
    )
    for name, field in SheetOptions.model_fields.items():
        if name != "path":
            group.add_argument(
                f"--covariates-{name.replace('_', '-')}",
                action=_SetSheetOption,
                const=name,
                metavar="NAMES" if tuple in _kinds(field.annotation) else name.upper(),
                help=field.description,
            )


def _flags(options: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """Return the arguments of `add_argument` for each field of the options, as its type calls for."""
    flags = {}
    for name, field in options.model_fields.items():
        kinds = _kinds(field.annotation)
        description = str(field.description)
        if field.default is not None and field.default is not False:
            description += f" (default {field.default})"
        flag: dict[str, Any] = {"help": description.replace("%", "%%")}
        if kinds == [bool]:
            flag["action"] = argparse.BooleanOptionalAction
        elif all(isinstance(kind, str) for kind in kinds):
            flag["choices"] = kinds
        elif int in kinds or float in kinds:  # other text is left for the option to take or refuse
            words = [kind for kind in kinds if isinstance(kind, str)]
            flag |= {"type": as_number, "metavar": "|".join(["N", *words])}
        elif tuple in kinds:
            flag |= {"action": _Join, "metavar": "NAMES"}
        elif dict in kinds:
            flag |= {"action": _AddCondition, "metavar": "COLUMN=VALUE"}
        elif name in TERM_OPTIONS:
            flag |= {"action": _AddTerm, "metavar": "FILE" if name == "offset" else "FILE|NAMES"}
        elif kinds != [str] or name.startswith("new_"):
            flag["metavar"] = "FILE"
        flags[name] = flag
    return flags


def _kinds(annotation: Any) -> list[Any]:
    """List the types and the literal values that an annotation allows, apart from None."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation is NoneType:
        return []
    if origin is Annotated:
        return _kinds(parts[0])
    if origin in (Union, UnionType):
        return [kind for part in parts for kind in _kinds(part)]
    if origin is Literal:
        return list(parts)
    return [origin or annotation]


class _AddTerm(argparse.Action):
    """Add a file, or names with commas, to a term's sources, and note it for the sheet flags that follow."""

    def __call__(self, _: Any, flags: argparse.Namespace, value: Any, option: str | None = None) -> None:
        """Add a file or comma-separated names to a term's sources, or set the offset."""
        flags.last_term = self.dest
        if self.dest == "offset":
            flags.offset = value
            return
        sources = [value] if os.path.exists(value) else split_names(value)
        setattr(flags, self.dest, [*getattr(flags, self.dest, []), *sources])


class _SetSheetOption(argparse.Action):
    """Set an option of `read_covariates` for the file that was named last, which becomes a mapping."""

    def __call__(self, _: Any, flags: argparse.Namespace, value: Any, option: str | None = None) -> None:
        """Set a reading option on the term's file that was named last, refusing if there is none."""
        sources = getattr(flags, getattr(flags, "last_term", ""), None)
        if not sources:
            raise InputError(f"{option} must follow its file, as in --row-covariates FILE {option} {value}")
        last = sources if flags.last_term == "offset" else sources[-1]
        sheet = last if isinstance(last, dict) else {"path": last}
        if self.const in ("columns", "factors") and sheet.get(self.const):
            value = f"{sheet[self.const]},{value}"
        if self.const == "quotes" and value in ("true", "false"):
            value = value == "true"
        sheet[self.const] = value
        if flags.last_term == "offset":
            flags.offset = sheet
        else:
            sources[-1] = sheet


class _AddCondition(argparse.Action):
    """Add COLUMN=VALUE to `where`. A column that is given again may have either value."""

    def __call__(self, _: Any, flags: argparse.Namespace, value: Any, option: str | None = None) -> None:
        """Parse COLUMN=VALUE, and add the value to those that are wanted for the column."""
        column, equals, wanted = value.partition("=")
        if not equals:
            raise InputError(f"{option} takes COLUMN=VALUE, as in {option} unit=Number, not {value!r}")
        conditions = vars(flags).setdefault(self.dest, {})
        conditions.setdefault(column, []).append(wanted)


class _Join(argparse.Action):
    """Add names to those that the same flag gave earlier."""

    def __call__(self, _: Any, flags: argparse.Namespace, value: Any, option: str | None = None) -> None:
        """Append the value, after a comma, to what the same flag gave earlier."""
        earlier = getattr(flags, self.dest, None)
        setattr(flags, self.dest, f"{earlier},{value}" if earlier else value)
