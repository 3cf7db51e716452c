"""Give the search its starts, descents and proofs for dense tables under any terms and either likelihood."""

from functools import cached_property

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.model.solved import Ending
from gslfast.solvers.certificate.ridge import ridge_bounds
from gslfast.solvers.closed_forms import independence
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.general import starts
from gslfast.solvers.general.newton import Newton
from gslfast.solvers.noise import extended

_TRIAL_ITERATIONS = 160  # for every start; only the best one is then followed further
_EQUAL_SCORES_TRIAL_ITERATIONS = 640  # their valleys are longer
_CELLS_AT_ONCE = 2**20


class GeneralDescent(Descent):
    """Newton's method on the parameters of a `Design`."""

    problem: Problems
    precision = (2e-11, 1e-6)

    @property
    def rounds(self) -> list[int]:
        if self._is_convex:
            return [1]
        design = self._newton.design
        cost = design.size * (design.local + design.shared) ** 2
        if cost < 3e6:
            return [16, 36, 72, 128]
        return [16, 48] if cost < 1e8 else [6]

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        model, (_, n, m), limit = self.problem.model, self.problem.shape, self.options.max_iterations
        if not model.k:
            ends = self.descend(tables, independence(self.problem[tables]), limit)
            return ends, np.arange(len(tables))[:, None].repeat(len(numbers), axis=1)
        if limit is None:
            limit = _EQUAL_SCORES_TRIAL_ITERATIONS if model.predictor.equal_scores else _TRIAL_ITERATIONS
        starts_at_once = max(1, _CELLS_AT_ONCE // (n * m))
        tables_at_once, parts = max(1, starts_at_once // len(numbers)), []
        for first_table in range(0, len(tables), tables_at_once):
            own = tables[first_table : first_table + tables_at_once]
            problems = self.problem[own]
            null = self._null.parameters[own] if model.has_effects else independence(problems)
            for first in range(0, len(numbers), starts_at_once):
                batch = numbers[first : first + starts_at_once]
                points = starts.numbered(problems, null, self.seeds[own], batch)
                parts.append(self._newton.descend(own.repeat(len(batch)), points, limit))
        ends = parts[0].followed_by(*parts[1:]) if len(parts) > 1 else parts[0]
        return ends, np.arange(len(ends.ending)).reshape(len(tables), -1)

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        model = self.problem.model
        ignores_terms = model.has_effects and not points.blocks
        if ignores_terms and not model.k and max_iterations is None and len(tables) == len(self.seeds) == 1:
            return self._null.map(np.copy)
        if ignores_terms:
            points = starts.adapted_to_terms(self.problem[tables], points)
        wider = extended(points, model.k, self.seeds[tables])
        if model.predictor.equal_scores:  # a new dimension changes Q, so it starts small
            wider.g = np.where(wider.f.any(axis=1, keepdims=True), wider.g, 1e-3 * wider.g)
        is_fresh = ignores_terms or (points.k == 0 and not points.blocks)
        near = not is_fresh and (points.k == model.k or model.predictor.equal_scores)
        return self._newton.descend(tables, wider, max_iterations, near)

    def prove(
        self, tables: np.ndarray, points: Parameters, objective: np.ndarray, thorough: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Certify exact fits, minima of convex problems, and KL fits that meet the bound of their ridge."""
        model, newton = self.problem.model, self._newton
        objective, bound = newton.objective(tables, points), np.zeros(len(tables))
        if self._is_convex and not self.clock.expired:
            ends = newton.descend(tables, points.padded(model.k), 3, near=True)
            least = np.maximum(ends.objective - 1e-12 * newton.unit[tables], 0)
            bound = np.where(ends.ending == Ending.MINIMUM, least, 0)
        if model.ridge_weights and model.k and model.likelihood.is_poisson and model.predictor.groups is None:
            bound = np.maximum(bound, ridge_bounds(self.problem[tables], points)[1])
        return objective - bound <= OPTIMALITY_TOLERANCE * newton.unit[tables], bound

    @property
    def _is_convex(self) -> bool:
        """Say whether the problem is convex, as it is at k = 0 or when k does not limit the rank."""
        k, predictor = self.problem.model.k, self.problem.model.predictor
        if predictor.factor_count(k) or (k and predictor.equal_scores):
            return False
        return k == 0 or k >= min(predictor.rows.dimensions, predictor.columns.dimensions)

    @cached_property
    def _newton(self) -> Newton:
        """The Newton solver of this problem, which is built on first use."""
        return Newton(self.problem, self.clock)

    @cached_property
    def _null(self) -> Ends:
        """Return the fit at k = 0, which for a single table is cached on its model."""
        null, cache = self.problem.with_k(0), self.problem.model.cache
        is_single = len(self.seeds) == 1
        key = [each.tobytes() for each in (null.p, null.kept, null.scaled_dispersion)] if is_single else None
        known_key, known = cache.get("null", (None, None))
        if is_single and known_key == key:
            return known
        newton = Newton(null, self.clock) if self.problem.model.k else self._newton
        ends = newton.descend(
            np.arange(len(self.seeds)), starts.adapted_to_terms(null, independence(null)), None
        )
        if is_single and not self.clock.expired:
            cache["null"] = key, ends
        return ends
