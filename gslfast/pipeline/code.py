"""Digests of the code behind each stage. As a rule's parameter, a digest has Snakemake run the rule again."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from gslfast.families import load_family
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import fingerprint
from gslfast.solvers.plugins import load_solver
from gslfast.sources import code_digest

# No stored number depends on these. How it is stored is covered by the format's version.
_PLUMBING = (
    *(f"gslfast.{name}" for name in ("errors", "files", "importing", "sources", "text")),
    *(f"gslfast.pipeline.{name}" for name in ("columns", "parquet", "plan", "points", "store")),
)
# A `Fit` can print and draw itself, but no number depends on that either.
_PRESENTATION = (
    "gslfast.figures",
    *(f"gslfast.result.{name}" for name in ("summary", "uncertainty", "views")),
)
_FOR_FILES = ("gslfast.tables", "gslfast.fitting", "gslfast.result")
_NOT_IN = {"sample": ("gslfast.model",), "solve": ("gslfast.measures", "gslfast.result"), "diagnose": ()}


@cache
def batch_code(solver: str, families: tuple[str, ...]) -> dict[str, str]:
    """For each of the three stages, its own code and that of those before it. No families means files."""
    own = {
        "sample": [load_family(family).digest for family in families] + [version("numpy")],
        # NumPy does not promise the same random numbers in every version, nor Numba the same rounding.
        "solve": [load_solver(solver).digest, version("numba")],
        "diagnose": [],
    }
    code, before = {}, ""
    for stage, parts in own.items():
        without = (*_PRESENTATION, *_NOT_IN[stage], *(_FOR_FILES if families else ("gslfast.families",)))
        code[stage] = before = tagged(before, parts, stage_code(stage, *without))
    return code


def stage_code(stage: str, *without: str) -> str:
    return code_digest(f"gslfast.pipeline.stages.{stage}", without=(*_PLUMBING, *without))


def study_code(own_digest: str, uses_tables: bool) -> str:
    without = (*_PRESENTATION, *(() if uses_tables else _FOR_FILES))
    return tagged(own_digest, stage_code("study", *without), version("numpy"), version("numba"))


def report_code(plan: Plan) -> str:
    """The digest of the report's code, its templates, and the captions, which are docstrings."""
    templates = sorted(
        path for path in (Path(__file__).parents[1] / "report").glob("*.*") if path.suffix != ".py"
    )
    words = [(each.title, each.caption) for each in plan.studies.values()]
    words += [(each.title, each.caption) for each in plan.figures.values()]
    return tagged(stage_code("report"), [path.read_bytes() for path in templates], words)


def tagged(*parts: object) -> str:
    """A digest with a prefix, by which it is found among the parameters that Snakemake has recorded."""
    return f"code {fingerprint(*parts)}"
