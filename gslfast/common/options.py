"""Declare the options of a fit, from which its keywords, flags, config keys and columns all follow."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Literal

import loky
import numpy as np
from pydantic import BeforeValidator, PrivateAttr, ValidationInfo

from gslfast.common.checking import CheckedOptions, option
from gslfast.common.errors import InputError

MAX_DISPERSION = 1e6
MAX_K = 10_000
MAX_STARTS = 100_000
MAX_THREADS = 4_096
BUILT_IN_CELL_COVARIATES = ("uniform", "distance", "diagonal", "symmetric")
# The type of an option that adds a term to the model. A flag or a config may give each as a path.
TermValues = Annotated[Any, "term"]
_ROUGH_ITERATIONS = 15  # the means settle long before the scores do
_IN_OTHER_TOOLS = {
    "diagonal": "exclude",
    "symmetric": "equal_scores",
    "weighting": "weights",
    "weight_decay": "ridge",
    "penalty": "ridge",
    "family": "likelihood",
    "fam": "likelihood",
    "batch": "row_covariates",
    "exposure": "offset",
    "random_state": "seed",
    "n_jobs": "threads",
    "n_init": "starts",
    "max_time": "max_seconds",
    "tol": "tolerance",
}


def between(least: int, most: int) -> Any:
    """Make a field's check that its value is None or a whole number in this range."""

    def check(value: Any, info: ValidationInfo) -> int | None:
        """Return the value if it is None or a whole number in the range, and otherwise refuse it."""
        return value if value is None else whole_number(str(info.field_name), value, least, most)

    return BeforeValidator(check)


def must_be(wanted: str, is_right: Callable[[Any], Any]) -> Any:
    """Make a field's check from the test `is_right`, with a message that says what is `wanted`."""

    def check(value: Any, info: ValidationInfo) -> Any:
        """Refuse a value that fails `is_right`, and otherwise return it, with NumPy scalars unwrapped."""
        if not is_right(value):
            raise InputError(f"{info.field_name} must be {wanted}, not {value!r}")
        return value.item() if isinstance(value, np.generic) else value

    return BeforeValidator(check)


def one_of(*choices: str) -> Any:
    """Make a field's check that its value is one of these words."""
    return must_be(f"one of {', '.join(choices)}", lambda value: isinstance(value, str) and value in choices)


def _is_smoothing(value: Any) -> bool:
    """Say whether a value is a number from 0 up to, but not including, 1."""
    return is_number(value) and 0 <= value < 1


def _is_exclusion(value: Any) -> bool:
    """Say whether a value is 'diagonal' or no string at all. A mask is checked later, against the table."""
    return not isinstance(value, str) or value == "diagonal"


def _is_time_limit(value: Any) -> bool:
    """Say whether a value is None or a positive number, which may be infinite."""
    return value is None or (is_number(value) and value > 0)


def _is_tolerance(value: Any) -> bool:
    """Say whether a value is a number from 1e-13 to 0.01."""
    return is_number(value) and 1e-13 <= value <= 0.01


def _is_boolean(value: Any) -> bool:
    """Say whether a value is a boolean of Python or of NumPy."""
    return isinstance(value, bool | np.bool_)


def _is_sample_size(value: Any) -> bool:
    """Say whether a value is None or a finite, positive number."""
    return value is None or (is_number(value) and 0 < value <= 1e308)


def _is_ridge(value: Any) -> bool:
    """Say whether a value is None, 'auto' or a finite number that is not negative."""
    if isinstance(value, str):
        return value == "auto"
    return value is None or (is_number(value) and 0 <= value <= 1e308)


def _is_dispersion(value: Any) -> bool:
    """Say whether a value is None or a number from 0 to `MAX_DISPERSION`."""
    return value is None or (is_number(value) and 0 <= value <= MAX_DISPERSION)


class Options(CheckedOptions):
    """Hold and check every option of a fit but the table and k. None leaves the choice to the solver."""

    _synonyms: ClassVar[dict[str, str]] = _IN_OTHER_TOOLS

    starts: Annotated[int | None, between(1, MAX_STARTS)] = option(
        None, "run exactly this many starts; by default it is decided for each table"
    )
    seed: Annotated[int, between(0, 2**63 - 1)] = option(0, "with the table's content, decides the starts")
    threads: Annotated[int | None, between(1, MAX_THREADS)] = option(
        None, "by default the cores that the process may use; never changes a result"
    )
    smoothing: Annotated[float, must_be("at least 0 and below 1", _is_smoothing)] = option(
        0.0, "the share of the independent table that is mixed in, below 1", changes="objective"
    )
    exclude: Annotated[Any, must_be("a boolean mask or 'diagonal'", _is_exclusion)] = option(
        None, "'diagonal', or a mask that is true in the cells to leave out", changes="model"
    )
    max_iterations: Annotated[int | None, between(1, 2**62)] = option(None, "for each start")
    max_seconds: Annotated[float | None, must_be("a positive number", _is_time_limit)] = option(
        None, "stop after this long, compiling aside, with the best fit so far"
    )
    tolerance: Annotated[float, must_be("a number from 1e-13 to 0.01", _is_tolerance)] = option(
        1e-9, "of the residuals of a converged fit; a larger one ends a long fit sooner"
    )
    certify: Annotated[Literal["quick", "thorough"], one_of("quick", "thorough")] = option(
        "quick", "how hard to try to prove the fit best"
    )
    equal_scores: Annotated[bool, must_be("true or false", _is_boolean)] = option(
        False, "give rows and columns the same scores, in a square table", changes="model"
    )
    weights: Annotated[Literal["marginal", "uniform", "none"], one_of("marginal", "uniform", "none")] = (
        option("marginal", "the weights under which the scores are centred and scaled")
    )
    ridge: Annotated[
        float | Literal["auto"] | None, must_be("'auto' or a finite number from 0 up", _is_ridge)
    ] = option(
        None,
        "the penalty on the scores' squares; by default only where they would diverge, "
        "and with 'auto' the one that predicts held-out counts best",
        changes="objective",
    )
    ridge_weights: Annotated[Literal["unit", "counts"], one_of("unit", "counts")] = option(
        "unit", "penalise all rows and columns alike, or each by its total", changes="objective"
    )
    likelihood: Annotated[Literal["poisson", "negative_binomial"], one_of("poisson", "negative_binomial")] = (
        option(
            "poisson",
            "'poisson' is the KL fit; 'negative_binomial' weighs the cells by their variance",
            changes="model",
        )
    )
    dispersion: Annotated[float | None, must_be("a number from 0 to 1e6", _is_dispersion)] = option(
        None,
        "a count's variance is mean + dispersion * mean^2; by default it is estimated",
        changes="objective",
    )
    offset: TermValues = option(
        None, "a number for each cell that is added to log Q, such as log exposure", changes="model"
    )
    row_covariates: TermValues = option(
        None, "variables of the rows, with an effect on each column", changes="model"
    )
    column_covariates: TermValues = option(
        None, "variables of the columns, with an effect on each row", changes="model"
    )
    cell_covariates: TermValues = option(
        None,
        "numbers or factors for the cells, with coefficients; or uniform, distance, diagonal or symmetric",
        changes="model",
    )
    row_features: TermValues = option(
        None, "variables of the rows, in which their scores are linear", changes="model"
    )
    column_features: TermValues = option(
        None, "variables of the columns, in which their scores are linear", changes="model"
    )
    effective_n: Annotated[float | None, must_be("a positive number", _is_sample_size)] = option(
        None, "for weighted counts, the size of the whole table in tests and errors"
    )
    margins: Annotated[Literal["kept", "all"], one_of("kept", "all")] = option(
        "kept", "the cells behind phi's weights and BIC's N; 'all' counts excluded ones, as logmult does"
    )
    _terms: Any = PrivateAttr(None)
    _is_rough: bool = PrivateAttr(False)

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mask has no one truth value

    @property
    def given(self) -> dict[str, Any]:
        """Return the options that were given, without the defaults of the others."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def changed(self, **changes: Any) -> "Options":
        """Return a checked copy with these changes. It keeps the terms unless an option of a term changes."""
        options = Options(**self.given | changes)
        if changes.keys().isdisjoint(TERM_OPTIONS):
            options._terms = self._terms
        return options

    def for_stack(self) -> "Options":
        """Return a copy with the defaults of `fit_many`, sweeps and studies, which solve the paper's problem.

        The ridge, and under the Poisson likelihood the dispersion, are 0 unless they were given.
        """
        names = {"ridge", "dispersion"} if self.likelihood == "poisson" else {"ridge"}
        return self.changed(**{name: 0.0 for name in names if name not in self.model_fields_set})

    def for_rough_fit(self) -> "Options":
        """Return a copy for a fit that only measures the counts' noise: one short start, and no proof."""
        options = self.changed(starts=1, max_iterations=_ROUGH_ITERATIONS)
        options._is_rough = True
        return options

    def resolved(self, terms: Any, **changes: Any) -> "Options":
        """Return a copy that holds `terms`, already matched to a table, and has these unchecked changes."""
        options = self.model_copy(update=changes)
        options._terms = terms
        return options

    @property
    def is_rough(self) -> bool:
        """Say whether these options came from `for_rough_fit`."""
        return self._is_rough

    @property
    def asks_for_terms(self) -> bool:
        """Say whether any option adds a term to the model, such as an offset, covariates or features."""
        return any(getattr(self, name) is not None for name in TERM_OPTIONS)

    @property
    def has_terms(self) -> bool:
        """Say whether the options' terms have been matched to a table, by `resolved`."""
        return self._terms is not None

    @property
    def terms(self) -> tuple[Any, ...]:
        """Return the terms that `model.terms.resolving.with_terms` made of these options."""
        if self._terms is None and self.asks_for_terms:
            raise RuntimeError("the terms have not been matched to a table")
        return self._terms or ()

    @property
    def thread_count(self) -> int:
        """Return `threads`, or else the number of cores that this process may use."""
        return self.threads or usable_cores()


TERM_OPTIONS = tuple(name for name, field in Options.model_fields.items() if "term" in field.metadata)


def usable_cores() -> int:
    """Count the cores that the process may run on, within its container's CPU quota."""
    return loky.cpu_count()


def checked_k(k: Any) -> int:
    """Return k as an int, or raise InputError unless it is a whole number from 0 to `MAX_K`."""
    return whole_number("k", k, 0, MAX_K)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """Return `value` as an int, or raise InputError unless it is a whole number from `least` to `most`."""
    is_whole = is_number(value) and (isinstance(value, Integral) or (math.isfinite(value) and value % 1 == 0))
    if not is_whole:
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        found = f"negative: {value}" if value < 0 else value
        raise InputError(f"{name} must be at least {least}, but is {found}")
    if value > most:
        raise InputError(f"{name} must be at most {most:,}, but is {value}")
    return int(value)


def is_number(value: Any) -> bool:
    """Say whether a value is a real number and not a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool)
