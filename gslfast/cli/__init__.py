"""Run the command line. Bad input gets one message on stderr and exit status 2."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gslfast.cli.arguments import build_parser
from gslfast.common.errors import InputError, InputWarning
from gslfast.common.importing import import_quickly
from gslfast.common.text import printable
from gslfast.pipeline.project import create_project


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the terminal's encoding
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = printer = _WarningPrinter()
            _run(vars(build_parser().parse_args(arguments)), printer.printed)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `gslfast fit ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, OSError) as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    return 0


def _run(arguments: dict[str, Any], warned: list[str]) -> None:
    """Import only the chosen command's module, since `--help` and `init` need no Numba, and run it."""
    if arguments["command"] == "fit":
        import_quickly("gslfast.cli.fit").run(arguments, warned)
    elif arguments["command"] == "fit-layers":
        import_quickly("gslfast.cli.layers").run(arguments, warned)
    else:
        _init(arguments["folder"])


def _init(folder: Path) -> None:
    """Create a project in a folder, and print what to do next."""
    create_project(folder)
    print(f"Created a project in {folder.resolve()}")
    print("Edit its config.yaml, then run `snakemake -j 16` in that folder.")


def _say(kind: str, message: object) -> None:
    """Print `gslfast: KIND: MESSAGE` to standard error."""
    print(f"gslfast: {kind}: {printable(message)}", file=sys.stderr)


class _WarningPrinter:
    """Prints each warning once, without the line of code that raised it."""

    def __init__(self) -> None:
        """Start with no warning printed."""
        self.printed: list[str] = []

    def __call__(self, message: Any, *_: Any, **__: Any) -> None:
        """Print a warning unless it was printed before. All those of missing glyphs become one."""
        text = str(message)
        if "missing from font" in text:
            text = "no installed font has all the labels' characters, so the figures show some as boxes"
        if text not in self.printed:
            self.printed.append(text)
            _say("warning", text)
