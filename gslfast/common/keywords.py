"""Give the options as keywords that `help`, notebooks and editors can show."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypedDict, TypeVar

from gslfast.common.options import Options

Function = TypeVar("Function", bound=Callable[..., Any])


class OptionKeywords(TypedDict, total=False):
    """Lists the fields of `Options` for type checkers, which run no code. A test keeps the two equal."""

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
    """Decorate a function so that its signature and docstring list every option in place of `**options`."""
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    lines = [inspect.getdoc(function) or "", "", "Options", "-------"]
    for name, field in Options.model_fields.items():
        parameter = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation
        )
        parameters.append(parameter)
        lines += [str(parameter), textwrap.indent(field.description or "", "    ")]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = "\n".join(lines)
    return function
