"""Give the options as keywords that `help`, notebooks and editors can show."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypedDict, TypeVar

from gslfast.common.options import Options

Function = TypeVar("Function", bound=Callable[..., Any])


class OptionKeywords(TypedDict, total=False):
    """`Options` for type checkers, which run no code. A test keeps the two equal."""

    starts: int | None
    seed: int
    threads: int | None
    smoothing: float
    exclude: Any
    max_iterations: int | None
    max_seconds: float | None
    tolerance: float
    certify: Literal["quick", "thorough"]
    equal_scores: bool
    weights: Literal["marginal", "uniform", "none"]
    ridge: float | Literal["auto"] | None
    ridge_weights: Literal["unit", "counts"]
    likelihood: Literal["poisson", "negative_binomial"]
    dispersion: float | None
    offset: Any
    row_covariates: Any
    column_covariates: Any
    cell_covariates: Any
    row_features: Any
    column_features: Any
    effective_n: float | None
    margins: Literal["kept", "all"]


def shows_options(function: Function) -> Function:
    """Spell out a function's `**options` in its signature and its docstring."""
    signature, fields = inspect.signature(function), Options.model_fields
    *own, _ = signature.parameters.values()
    options = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation
        )
        for name, field in fields.items()
    ]
    function.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    entries = (
        f"{option}\n{textwrap.indent(fields[option.name].description or '', '    ')}" for option in options
    )
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options", "-------", *entries])
    return function
