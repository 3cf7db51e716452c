"""The descent for dense tables with terms or equal scores."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.model.solved import Ending
from gslfast.solvers import closed_forms
from gslfast.solvers.certificate.ridge import ridge_bounds
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.general import starts
from gslfast.solvers.general.newton import Newton
from gslfast.solvers.noise import extended

# For every start; only the best one is then followed further. Equal scores have longer valleys, and get more.
_TRIAL_ITERATIONS = 160
_CELLS_AT_ONCE = 2**20


class GeneralDescent(Descent):
    problem: Problems
    precision = (2e-11, 1e-6)

    @property
    def rounds(self) -> list[int]:
        design = self._newton.design
        cost = design.size * design.shared**2
        return (
            [1] if self._is_convex else [16, 36, 72, 128] if cost < 3e6 else [16, 48] if cost < 1e8 else [6]
        )

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        if not self.problem.model.k:
            ends = self.descend(
                tables, closed_forms.independence(self.problem[tables]), self.options.max_iterations
            )
            return ends, np.arange(len(tables))[:, None].repeat(len(numbers), axis=1)
        _, n, m = self.problem.shape
        trial_iterations = _TRIAL_ITERATIONS * (4 if self.problem.model.has_equal_scores else 1)
        limit = self.options.max_iterations or trial_iterations
        at_once = max(1, _CELLS_AT_ONCE // (n * m))
        height, parts = max(1, at_once // len(numbers)), []
        for top in range(0, len(tables), height):
            own = tables[top : top + height]
            for first in range(0, len(numbers), at_once):
                batch = numbers[first : first + at_once]
                points = starts.numbered(
                    self.problem[own],
                    self._null.parameters[own]
                    if self._has_effects
                    else closed_forms.independence(self.problem[own]),
                    self.seeds[own],
                    batch,
                )
                parts.append(self._newton.descend(own.repeat(len(batch)), points, limit))
        ends = parts[0].followed_by(*parts[1:]) if parts[1:] else parts[0]
        return ends, np.arange(len(ends.ending)).reshape(len(tables), -1)

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        model = self.problem.model
        fresh = model.terms is not None and points.B is None and points.A is None and points.c is None
        if fresh and not model.k and max_iterations is None and len(tables) == len(self.seeds) == 1:
            return self._null.map(np.copy)
        if fresh:
            points = starts.without_scores(self.problem[tables], points)
        wider = extended(points, model.k, self.seeds[tables])
        if model.has_equal_scores:  # a new dimension changes Q, so it starts small
            wider = replace(wider, g=np.where(wider.f.any(axis=1, keepdims=True), wider.g, 1e-3 * wider.g))
        near = not fresh and (points.k == model.k or model.has_equal_scores)
        return self._newton.descend(tables, wider, max_iterations, near)

    def prove(self, tables: np.ndarray, points: Parameters, thorough: bool) -> tuple[np.ndarray, np.ndarray]:
        """A minimum of a convex problem is the best fit, and so is an exact fit. A ridge has its bound."""
        objective, bound = self._newton.objective(tables, points), np.zeros(len(tables))
        if self._is_convex and not self.clock.expired:
            ends = self._newton.descend(tables, points.padded(self.problem.model.k), 3, near=True)
            bound = np.where(ends.ending == Ending.MINIMUM, np.maximum(ends.objective - 1e-12, 0), 0)
        if self.problem.model.ridge_weights and self.problem.model.k:
            bound = np.maximum(bound, ridge_bounds(self.problem[tables], points)[1])
        return objective - bound <= OPTIMALITY_TOLERANCE, bound

    @property
    def _is_convex(self) -> bool:
        """Whether k sets no limit on log Q. The problem is then convex in it, so any minimum is the best."""
        model, terms = self.problem.model, self.problem.model.terms
        if model.k == 0 or terms is None or model.has_equal_scores:
            return model.k == 0
        if terms.layers is not None:
            return terms.layers.association == "common" and model.k >= min(terms.layers.shape[1:]) - 1
        return model.k >= min(terms.rows.dimensions, terms.columns.dimensions)

    @cached_property
    def _newton(self) -> Newton:
        return Newton(self.problem, self.clock)

    @property
    def _has_effects(self) -> bool:
        return self.problem.with_k(0).model.is_general

    @cached_property
    def _null(self) -> Ends:
        """The fit at k = 0. The starts and the measures both need it, so a single table's is kept."""
        null, terms = self.problem.with_k(0), self.problem.model.terms
        assert terms is not None
        key = (null.p.tobytes(), null.kept.tobytes()) if len(self.seeds) == 1 else None
        if key is not None and (known := terms.cache.get("null", (None,)))[0] == key:
            return known[1]
        newton = Newton(null, self.clock) if self.problem.model.k else self._newton
        start = starts.without_scores(null, closed_forms.independence(null))
        ends = newton.descend(np.arange(len(self.seeds)), start, None)
        if key is not None and not self.clock.expired:
            terms.cache["null"] = key, ends
        return ends
