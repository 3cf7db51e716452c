"""Describe the solvers that a config can name: gslfast's search, four others, or a user's own file.

`solver.py` runs them. It stands apart because checking a config needs no Numba, which takes 0.2 s to import.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gslfast.common.errors import InputError
from gslfast.common.grids import Keys
from gslfast.common.options import Options
from gslfast.common.text import suggestion
from gslfast.common.user_code import user_file
from gslfast.solvers.plugins import networks, spectral
from gslfast.solvers.plugins.user import entry_point

DEFAULT_SOLVER = "gsl"
# Each takes distributions without empty lines and k, and by name any of `counts`, the options and its keys.
BUILT_IN: dict[str, Callable[..., Any]] = {
    "softmax": networks.softmax,
    "adam": networks.adam,
    "correspondence": spectral.correspondence,
    "pmi_svd": spectral.pmi_svd,
}
NAMES = (DEFAULT_SOLVER, *BUILT_IN)
# These yield no steps, but take `starts` and `max_iterations`, so they are traced by solving again.
TRACED_BY_LIMITS = (DEFAULT_SOLVER, "softmax")
_SUPPLIED = ("counts", "total")  # arguments that a solver may ask for, and no config gives
_STACK_TABLES, _STACK_CELLS = 256, 2**16


@dataclass(frozen=True)
class Signature:
    """What a solver takes. `stack` gives the number of tables in each call of any `solve_many`."""

    name: str
    arguments: Keys
    stack: Callable[[int], int] | None = None  # from the cells of one table

    @property
    def keys(self) -> Keys:
        """Return the arguments that only this solver has."""
        return self.arguments.without(Options.model_fields)

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Refuse an option that changes the model, unless the solver has an argument of that name."""
        if self.name == DEFAULT_SOLVER:
            return
        for name, value in options.items():
            is_ignored = name in Options.that_change("model") and name not in self.arguments
            if is_ignored or (name, value) == ("ridge", "auto"):
                raise InputError(f"the solver {self.name} cannot fit with `{name}: {value}`")


def signature(source: str) -> Signature:
    """Inspect a built-in solver, given its name, or the user's own, given the path of its `.py` file."""
    if source == DEFAULT_SOLVER:
        return Signature(source, Keys(source, {}, {}))
    if source in BUILT_IN:
        return Signature(source, Keys.of(source, BUILT_IN[source], 2, networks.LIMITS).without(_SUPPLIED))
    if not source.endswith(".py"):
        hint = suggestion(source, [*NAMES, "the path of a .py file"])
        raise InputError(f"unknown solver {source!r}; {hint}")
    name = Path(source).stem
    if name in NAMES:
        raise InputError(f"a built-in solver is called {name} too; rename {source}")
    module = user_file(source).module
    function, takes_stack = entry_point(module, source)
    arguments = Keys.of(name, function, 3, getattr(module, "LIMITS", None)).without(["total"])
    if not takes_stack:
        return Signature(name, arguments)
    stack = getattr(module, "STACK", None)
    if stack is not None and not (type(stack) is int and 1 <= stack <= 100_000):
        raise InputError(f"{source}: STACK must be a whole number from 1 to 100,000, not {stack!r}")
    return Signature(name, arguments, lambda cells: stack or _usual_stack(cells))


def _usual_stack(cells: int) -> int:
    """Return how many tables of this size a `solve_many` gets at once, unless its file sets `STACK`."""
    return max(1, min(_STACK_TABLES, _STACK_CELLS // cells))
