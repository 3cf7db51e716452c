"""Give the search its starts, descents and proofs for tables too large for Newton's method."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from gslfast.kernels.lbfgs.descent import SETTLED
from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, SparseProblem
from gslfast.model.solved import Ending
from gslfast.solvers.certificate import certify, is_worth_trying
from gslfast.solvers.closed_forms import independence, is_independence
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.lbfgs.finishing import EXACT, Finisher
from gslfast.solvers.lbfgs.merging import Merged
from gslfast.solvers.lbfgs.ridge_bound import polish, ridge_bound
from gslfast.solvers.lbfgs.runner import FLOAT64, Paths, Runner
from gslfast.solvers.lbfgs.starts import starting_scores
from gslfast.solvers.lbfgs.tiling import Tiling
from gslfast.solvers.monitor import Monitor
from gslfast.solvers.noise import noise

MAX_ITERATIONS = 20_000

# The starts of the first round, and all starts together, may take this much `Runner.iteration_work`.
# A table gets one start if it cannot afford two in the first round and four in all.
_FIRST_ROUND_WORK, _TOTAL_WORK = 8e6, 8.4e7
_FIRST_ROUND_STARTS, _MOST_STARTS = 16, 64
_STARTS_AT_ONCE, _NUMBERS_AT_ONCE = 32, 2e7
# Every start gets a trial, which is longer where steps are cheap. Only the best is followed further.
_SHORTEST_TRIAL, _LONGEST_TRIAL, _WORK_PER_TRIAL = 120, 400, 4e8
_TRIAL_GAIN = 1e-5  # a trial is over once its steps gain this share of the loss at k = 0, for each dimension
_BASIN_GAINS, _BASIN_ROUNDING = 100, 1e-6  # how far apart the objectives of starts in one basin may be
_BASIN_RADIUS = 0.01  # and their f·g, as a share of its mean square for each dimension
_AGREEING_SHARE = 1e-4  # starts agree if they differ by less than this share of all that the scores gain
_SPARE_DIMENSIONS, _SPARE_STEPS = 5, 6
_NULL_STEPS, _NULL_GAIN = 200, 1e-11
_UNUSED_PHI = 1e-6
_CLOSE_GAP = 1e-6  # a ridge fit this near its bound may reach it once it is polished


class LbfgsDescent(Descent):
    """Preconditioned L-BFGS on a stack of dense tables, or on one sparse table."""

    precision = (1e-10, 1e-3)
    continues_from_below = False
    starts_after_resume = False

    @property
    def rounds(self) -> list[int]:
        """Plan the numbers of starts after which the search may stop: fewer, the more an iteration costs."""
        work = self._runner.iteration_work(self.problem.model.k)
        first = int(np.clip(_FIRST_ROUND_WORK // work, 2, _FIRST_ROUND_STARTS))
        most = int(min(_TOTAL_WORK // work, _MOST_STARTS))
        if most < 2 * first:
            return [1]
        doublings = int(math.log2(most / first))
        rounds = [first * 2**doubling for doubling in range(doublings)] + [most]
        # A proof of start 0 spares all the others.
        return [1, *rounds] if self._may_be_proved else rounds

    def do_starts_agree(
        self, tables: np.ndarray, objective: np.ndarray, optima: np.ndarray, hits: np.ndarray
    ) -> np.ndarray:
        """Ask for three quarters as many starts near the best objective as the first round has.

        Starts that are still on their way count too, since only the best one is followed to its end.
        """
        best = objective.min(axis=1)
        margin = _AGREEING_SHARE * np.maximum(self._null.objective[tables] - best, 0) + EXACT
        first_round = min(count for count in self.rounds if count > 1) if self.rounds != [1] else 2
        return (objective <= (best + margin)[:, None]).sum(axis=1) >= math.ceil(0.75 * first_round)

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        """Descend from these starts of each table, and return the ends and the index of each start's end."""
        if not self.problem.model.k:
            ends = self.descend(tables, independence(self.problem[tables]), self.options.max_iterations)
            return ends, np.arange(len(tables))[:, None].repeat(len(numbers), axis=1)
        numbers_in_point = sum(self._runner.layout.shape) * (self.problem.model.k + 2)
        at_once = int(np.clip(_NUMBERS_AT_ONCE // numbers_in_point, 1, _STARTS_AT_ONCE))
        parts, reached = list[Ends](), []
        with self._runner.monitor:
            for first in range(0, len(numbers), at_once):
                if parts and self.clock.expired:
                    break
                ends, which = self._explore_batch(tables, numbers[first : first + at_once])
                reached.append(which + sum(len(part.ending) for part in parts))
                parts.append(ends)
        return parts[0].followed_by(*parts[1:]), np.hstack(reached)

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        """Descend from each point on its table, until it ends or has taken `max_iterations` steps."""
        if self.problem.model.ridge_weights and points.k:  # a `Fit` has another gauge than the least penalty
            points, _ = self.problem.penalty[tables].balanced(points)
        with self._runner.monitor:
            paths = Paths.starting_at(tables, self._widened(tables, self._merged.gather(points)))
            ending = self._finisher.finish(paths, max_iterations or MAX_ITERATIONS, is_random=False)
            return self._ends(paths, ending)

    def prove(
        self, tables: np.ndarray, points: Parameters, objective: np.ndarray, thorough: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each point, which has this objective, is proved best, and a bound on the optimum."""
        problem, layout, bound = self.problem, self._runner.layout, np.zeros(len(tables))
        if not self._may_be_proved:
            return objective <= OPTIMALITY_TOLERANCE * self._runner.tiling.total_weight[tables], bound
        if isinstance(problem, SparseProblem):
            paths = Paths.starting_at(tables, layout.points(tables, self._merged.gather(points)))
            bound[0] = ridge_bound(self._finisher, paths, np.random.default_rng(self.options.seed))
            return objective - bound <= OPTIMALITY_TOLERANCE, bound
        problem = problem[tables]
        certified = objective <= OPTIMALITY_TOLERANCE
        due = ~certified
        if not (thorough or problem.model.ridge_weights or points.k == 0):
            due &= is_worth_trying(problem, objective)
        if due.any():
            proof = certify(problem[due], points[due], thorough=thorough, clock=self.clock)
            certified[due], bound[due] = proof
        is_close = ~certified & (objective - bound < _CLOSE_GAP)
        if problem.model.ridge_weights and points.k and is_close.any():
            paths = Paths.starting_at(tables[is_close], layout.points(tables[is_close], points[is_close]))
            polish(self._runner, paths)
            polished = layout.parameters(paths.table, paths.points)
            bound[is_close] = np.fmax(bound[is_close], certify(problem[is_close], polished)[1])
            certified |= objective - bound <= OPTIMALITY_TOLERANCE
        return certified, bound

    def _explore_batch(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        """Run each start for a short trial, and finish the best start of each basin if it has settled."""
        paths, limit = self._numbered_starts(tables, numbers), self.options.max_iterations
        reached = np.arange(len(paths.table)).reshape(len(tables), -1)
        if (self.options.starts or self.rounds[-1]) == 1:
            ending = self._finisher.finish(paths, limit or MAX_ITERATIONS, is_random=True)
            return self._ends(paths, ending), reached

        affordable = _WORK_PER_TRIAL // self._runner.iteration_work(self.problem.model.k)
        trial = limit or int(np.clip(affordable, _SHORTEST_TRIAL, _LONGEST_TRIAL))
        null_objective = np.maximum(self._null.objective[paths.table], 0)
        least_gain = _TRIAL_GAIN * null_objective / min(self.problem.model.shape)
        self._finisher.run_roughly(paths, trial, least_gain / self._runner.tiling.total_weight[paths.table])
        leaders, reached = np.unique(self._leaders(paths, len(tables), least_gain), return_inverse=True)
        paths = paths[leaders]
        limits = np.where(paths.ending == SETTLED, limit or 2 * trial, paths.iterations)
        return self._ends(paths, self._finisher.finish(paths, limits, is_random=True)), reached

    def _numbered_starts(self, tables: np.ndarray, numbers: range) -> Paths:
        """Begin these starts of each table. The only start of a large table first tries spare dimensions.

        Otherwise a dimension that only looked strong holds its place, and the descent sits on a plateau until
        that has turned into a better one.
        """
        problem, layout, k = self._merged.problem[tables], self._runner.layout, self.problem.model.k
        is_only_start = numbers == range(1) and self.rounds == [1]
        width = k
        if is_only_start:
            most = min(side.dimensions for side in layout.sides)
            width = max(k, min(k + _SPARE_DIMENSIONS, most))
        null = layout.parameters(tables, self._null.points[tables])
        f, g = starting_scores(problem, null, self.seeds[tables], numbers, width)
        owner = np.arange(len(tables)).repeat(len(numbers))
        starts = replace(null[owner], f=f.reshape(len(owner), -1, width), g=g.reshape(len(owner), -1, width))
        paths = Paths.starting_at(tables[owner], layout.points(tables[owner], starts))
        if not is_only_start:
            return paths
        self._finisher.run_roughly(paths, _SPARE_STEPS, np.zeros(len(owner)), keeps_covariances=False)
        spare = slice(layout.first_score + k, layout.first_score + width)
        return Paths.starting_at(tables, np.delete(self._finisher.on_principal_axes(paths), spare, axis=2))

    def _leaders(self, paths: Paths, tables: int, least_gain: np.ndarray) -> np.ndarray:
        """Return, for each (table, start), the path with the least objective among those in its basin."""
        layout, k = self._runner.layout, self.problem.model.k
        starts = len(paths.table) // tables
        products = np.ones((tables, starts * k, starts * k))
        sides = layout.unbundled_scores(paths.points)
        for scores, mass in zip(sides, layout.masses, strict=True):
            weights = mass[paths.table, None]
            weighted = ((scores - weights @ scores).mT * np.sqrt(weights)).reshape(tables, starts * k, -1)
            products *= weighted @ weighted.mT
        inner = products.reshape(tables, starts, k, starts, k).sum(axis=(2, 4))  # of two starts' centred f·g
        squares = inner.diagonal(axis1=1, axis2=2)
        distance = squares[:, :, None] + squares[:, None, :] - 2 * inner

        objective = paths.objective.reshape(tables, starts)
        margin = _BASIN_GAINS * least_gain.reshape(tables, starts, 1) + _BASIN_ROUNDING
        has_settled = (paths.ending == SETTLED).reshape(tables, starts)
        is_near = (distance <= _BASIN_RADIUS / k * squares[:, None, :]) & has_settled[:, None, :]
        is_near &= np.abs(objective[:, :, None] - objective[:, None, :]) <= margin
        leaders = np.where(is_near, objective[:, None, :], np.inf).argmin(axis=2)
        leaders = np.where(is_near.any(axis=2), leaders, np.arange(starts))
        return leaders + starts * np.arange(tables)[:, None]

    def _widened(self, tables: np.ndarray, points: Parameters) -> np.ndarray:
        """Return points with the same Q in all k dimensions.

        An unused dimension is random on one side, so that the first step turns it towards the residuals.
        """
        layout, model = self._runner.layout, self._merged.problem.model
        if not points.k and not points.blocks:
            points = layout.parameters(tables, self._null.points[tables])
        elif model.has_effects and not points.blocks:
            points = self._with_absent_levels(tables, points)
        points = points.padded(self.problem.model.k)
        rows, columns = self._merged.problem.marginals
        sides = (model.predictor.rows, points.f), (model.predictor.columns, points.g)
        f, g = (
            scores if side.score_basis is None else side.score_basis.projected(scores)
            for side, scores in sides
        )
        phi = np.sqrt((rows[tables, None] @ f**2) * (columns[tables, None] @ g**2))
        is_unused = phi < (_UNUSED_PHI if model.ridge_weights else 1e-30)
        draws = 0.1 * noise(~self.seeds[tables], range(1), g.shape[1:])[:, 0]
        if model.predictor.columns.score_basis is not None:
            draws = model.predictor.columns.score_basis.projected(draws)
        widened = replace(points, f=np.where(is_unused, 0, f), g=np.where(is_unused, draws, g))
        return layout.points(tables, widened)

    def _ends(self, paths: Paths, ending: np.ndarray) -> Ends:
        """Convert finished paths to `Ends`. One that was stopped above the fit at k = 0 becomes that fit."""
        layout, null = self._runner.layout, self._null
        is_poor = (ending != Ending.MINIMUM) & ~(paths.objective <= null.objective[paths.table] + EXACT)
        parameters = layout.parameters(paths.table, paths.points)
        if is_poor.any():
            poor = paths.table[is_poor]
            parameters[is_poor] = layout.parameters(poor, null.points[poor]).padded(parameters.k)
            paths.objective[is_poor], paths.penalty[is_poor] = null.objective[poor], 0
            ending[is_poor & (ending == Ending.FAILED)] = Ending.STALLED
        signature = np.where(ending == Ending.MINIMUM, self._signatures(paths.table, parameters), 0)
        objective = np.maximum(paths.objective, 0)
        for trace, end, penalty in zip(paths.trace, objective, paths.penalty, strict=True):
            if trace is not None:
                trace[-1, 1:] = end, penalty
        of_whole_table = self._merged.spread(parameters)
        return Ends(of_whole_table, objective, ending, signature, paths.iterations, paths.trace)

    def _signatures(self, tables: np.ndarray, parameters: Parameters) -> np.ndarray:
        """Return a number for each fit that tells optima apart: a fixed, irregular sum of its centred f·g."""
        sums = []
        row_mass, column_mass = self._merged.problem.marginals
        for scores, mass, wave in (parameters.f, row_mass, np.sin), (parameters.g, column_mass, np.cos):
            weights = mass[tables, None]
            irregular = wave(np.arange(1, mass.shape[1] + 1) ** 2.0)
            sums.append(irregular * np.sqrt(weights) @ (scores - weights @ scores))
        return (sums[0] * sums[1]).sum(axis=(1, 2))

    def _with_absent_levels(self, tables: np.ndarray, parameters: Parameters) -> Parameters:
        """Put the effect of a covariate's level near −∞ for each line that has no count at that level."""
        problem = self._merged.problem
        if problem.model.smoothing or not problem.model.terms:
            return parameters
        return problem.model.predictor.with_absent_levels(parameters, problem[tables].p)

    @property
    def _may_be_proved(self) -> bool:
        """Say whether there is a proof for a fit that is not exact. A sparse table needs a ridge."""
        model = self.problem.model
        has_bounds = model.likelihood.is_poisson and not model.terms
        return has_bounds and (self.problem.is_dense or bool(model.ridge_weights and model.k))

    @cached_property
    def _merged(self) -> Merged:
        """Return the problem with its proportional lines merged, which is the one that the kernels fit."""
        return Merged.of(self.problem)

    @cached_property
    def _runner(self) -> Runner:
        """Return the object that calls the kernels on the merged problem."""
        tiling = Tiling(self._merged.problem, self.options.thread_count)
        return Runner(tiling, self._merged.curvatures, Monitor(self.clock, self.progress))

    @cached_property
    def _null(self) -> Paths:
        """Return each table's fit at k = 0, or a point near it."""
        problem, runner = self._merged.problem, self._runner
        tables = np.arange(problem.shape[0])
        start = self._with_absent_levels(tables, independence(problem))
        null = Paths.starting_at(tables, runner.layout.points(tables, start))
        if is_independence(problem.with_k(0)):
            null.objective = runner.tiling.loss_constant
        else:
            finisher = Finisher(runner, self.seeds, self.options.tolerance, null.objective)
            finisher.run_roughly(null, _NULL_STEPS, np.full(len(tables), _NULL_GAIN))
            runner.run(null, FLOAT64, 0)
        return null

    @cached_property
    def _finisher(self) -> Finisher:
        """Return the object that takes paths to their ends, once the fit at k = 0 is known."""
        self._runner.null = self._null.points
        return Finisher(self._runner, self.seeds, self.options.tolerance, self._null.objective)
