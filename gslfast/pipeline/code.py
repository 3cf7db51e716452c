"""Which code each kind of stored fit depends on."""

from functools import cache
from importlib.metadata import version

from gslfast.families import load_family
from gslfast.pipeline.points import Point, fingerprint
from gslfast.sources import source_digest

# A `Fit` can print and draw itself, but no number depends on that.
PRESENTATION = (
    "gslfast.figures",
    *(f"gslfast.result.{each}" for each in ("summary", "uncertainty", "views")),
)


@cache
def sweep_code(family: str) -> str:
    return fingerprint(
        source_digest("gslfast.pipeline.steps.fit_sampled"), load_family(family).digest, _libraries()
    )


@cache
def table_code() -> str:
    return fingerprint(source_digest("gslfast.pipeline.steps.fit_file", without=PRESENTATION), _libraries())


def present_code(point: Point) -> str:
    return sweep_code(point.source["family"]) if point.is_sampled else table_code()


@cache
def _libraries() -> list[str]:
    """NumPy does not promise the same random numbers in every version, nor Numba the same rounding."""
    return [version("numpy"), version("numba")]
