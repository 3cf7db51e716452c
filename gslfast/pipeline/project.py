"""Find the workflow as it ships, and create project folders that use it."""

import os
from pathlib import Path

from gslfast.common.errors import InputError
from gslfast.common.files import write_text

_PACKAGE = Path(__file__).parent.parent
# A wheel holds a copy of the files that a checkout has at its top.
_ROOT = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent
DEFAULT_CONFIG = _ROOT / "config.yaml"

_SNAKEFILE = """# The gslfast pipeline. Edit config.yaml, then run `snakemake -j 16`.

import gslfast


include: gslfast.snakefile()


rule everything:
    default_target: True
    input:
        rules.all.input,
"""


def snakefile() -> str:
    """Return the path of the workflow, for Snakemake's `module` or `include`."""
    return str(_ROOT / "Snakefile")


def create_project(folder: str | os.PathLike[str]) -> list[Path]:
    """Write a Snakefile, the default config with its schema, and the profiles. No file is ever replaced."""
    copied = [DEFAULT_CONFIG, _ROOT / "config.schema.json", *sorted(_ROOT.glob("profiles/*/*.yaml"))]
    files = {Path(folder, "Snakefile"): _SNAKEFILE}
    files |= {Path(folder, path.relative_to(_ROOT)): path.read_text(encoding="utf-8") for path in copied}
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise InputError(f"nothing was written, since this exists already: {', '.join(taken)}")
    try:
        for path, text in files.items():
            write_text(path, text)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return list(files)
