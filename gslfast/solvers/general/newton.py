"""Run Newton descents from given starts, and say what each one's ending means."""

from dataclasses import replace

import numpy as np

from gslfast.kernels.general import descent as kernel
from gslfast.model.parameters import Parameters
from gslfast.model.problems import VANISHED, Problems
from gslfast.model.solved import Ending
from gslfast.solvers.clock import Clock
from gslfast.solvers.descent import Ends

DEFAULT_ITERATIONS = 2_560
_FIRST_STAGE = 40  # iterations. Each later stage is as long as all before it.
_SETTLED = 2e-7  # a diverging descent stops once a stage gains less than this
_NO_GAIN = 1e-15
_EXACT = 1e-14  # the running objective cannot tell a smaller loss from 0
_LOG_VANISHED = np.log(VANISHED)
_RUNAWAY = 60.0  # an excluded cell with a larger |log Q| may be on its way to 0 or infinity
_TOO_DEEP = 1e4  # beyond this |log Q|, a diverging fit is too flat to tell from a minimum
_ENDINGS = np.array([Ending.CUT_SHORT, Ending.MINIMUM, Ending.SADDLE, Ending.STALLED])  # by the kernel's


class Newton:
    """Damped Newton descents on the tables of one problem."""

    def __init__(self, problems: Problems, clock: Clock) -> None:
        """Arrange the problem's tables, penalty and workspace for the Newton kernel."""
        self.problems, self.clock, self.model = problems, clock, problems.model
        self.penalty = problems.penalty if self.model.k else None
        self.design = self.model.design
        p, dispersion = problems.p, problems.scaled_dispersion

        # The kernel's tolerances suppose that the cells' weights sum to 1, so its objective is in that unit.
        weights = self.model.likelihood.weight(p, dispersion[:, None, None])
        self.unit = np.ones(len(p)) if self.model.likelihood.is_poisson else weights.sum(axis=(1, 2))
        curvatures = None if self.penalty is None else self.penalty.curvatures
        self._counts = self.design.counts(p, problems.kept, curvatures, dispersion, self.unit)
        self._masses = self.design.masses(weights / self.unit[:, None, None])
        self._workspace = *self.design.workspace(), np.zeros((kernel.SCRATCH_ROWS, self.design.size))

        # Q tends to 0 in the cells of a level without counts. That is expected, and is no divergence.
        empty = (p == 0) & ~self.model.predictor.absent_cells(p)
        self._open_zeros, self._open_excluded = empty & problems.kept, empty & ~problems.kept
        self._offset = 0.0 if self.model.predictor.offset is None else self.model.predictor.offset

    def descend(self, tables: np.ndarray, starts: Parameters, limit: int | None, near: bool = False) -> Ends:
        """Descend from each start on its table. Starts that are `near` an optimum begin with exact steps."""
        limit, design = limit or DEFAULT_ITERATIONS, self.design
        points, progress = design.points(starts), _first_progress(len(tables), near)
        running, spent = np.arange(len(tables)), 0
        while len(running) and spent < limit and not (spent and self.clock.expired):
            own_tables, own_points, own_progress = tables[running], points[running], progress[running]
            if (spent or self.penalty) and self.model.k:
                own_points = design.points(self._balanced(own_tables, design.parameters(own_points)))
            iterations = min(limit - spent, max(spent, _FIRST_STAGE))
            tables_and_points = self._counts, self._masses, own_tables, own_points, own_progress
            kernel.descend(
                design.structure, *tables_and_points, *self._workspace, iterations, self.clock.halt
            )
            spent += iterations
            if iterations >= _FIRST_STAGE and not self.clock.expired:
                self._end_stalled(own_tables, own_points, own_progress, spent)
            points[running], progress[running] = own_points, own_progress
            running = running[own_progress[:, kernel.ENDING] == kernel.RUNNING]
        with np.errstate(over="ignore", invalid="ignore"):
            return self._ends(tables, design.parameters(points), progress)

    def objective(self, tables: np.ndarray, points: Parameters) -> np.ndarray:
        """Return the objective at any parameters, also those that the model does not allow."""
        with np.errstate(over="ignore", invalid="ignore"):
            loss = self.problems[tables].loss(points)
        return loss if self.penalty is None else loss + self.penalty[tables].balanced(points)[1]

    def _end_stalled(self, tables: np.ndarray, points: np.ndarray, progress: np.ndarray, spent: int) -> None:
        """Mark as stalled the running descents whose last stage gained too little."""
        running = np.flatnonzero(progress[:, kernel.ENDING] == kernel.RUNNING)
        if len(running):
            log_q = self.model.log_q(self.design.parameters(points[running]))
            least_if_escaping = _SETTLED if spent < DEFAULT_ITERATIONS else np.inf
            least = np.where(self._is_escaping(tables[running], log_q), least_if_escaping, _NO_GAIN)
            progress[running[progress[running, kernel.GAIN] < least], kernel.ENDING] = kernel.STALLED

    def _balanced(self, tables: np.ndarray, points: Parameters) -> Parameters:
        """Return the same Q in a gauge with small scores, which Newton's steps would reach only slowly."""
        if self.penalty is not None:
            least = self.penalty[tables].balanced(points)[0]
        elif self.model.predictor.groups is None:
            least = _about_medians(self.problems[tables].gauged(points))
        else:
            least = self.problems[tables].gauged(points)
        # A dimension that is not yet used keeps its g, or the descent could never take it up.
        unused = ~points.f.any(axis=1, keepdims=True) & ~least.g.any(axis=1, keepdims=True)
        return replace(least, g=np.where(unused, points.g, least.g))

    def _ends(self, tables: np.ndarray, points: Parameters, progress: np.ndarray) -> Ends:
        """Classify each descent's end as a minimum, unbounded, failed or other, and return them as `Ends`."""
        objective, log_q = np.maximum(progress[:, kernel.OBJECTIVE], 0), self.model.log_q(points)
        ending = _ENDINGS[progress[:, kernel.ENDING].astype(int)]
        # An exact fit is a global minimum, whatever rounding does to its singular Hessian.
        ending[(objective < _EXACT) & (ending != Ending.CUT_SHORT)] = Ending.MINIMUM
        is_pinned: dict[tuple[int, float], bool] = {}
        for end in np.flatnonzero(self._is_escaping(tables, log_q) & (ending != Ending.CUT_SHORT)):
            place = tables[end], round(objective[end], 11)
            if place not in is_pinned:
                is_stationary = progress[end, kernel.ENDING] != kernel.STALLED
                is_pinned[place] = is_stationary and self._is_pinned(tables[end], points[[end]], log_q[end])
            if not is_pinned[place] and ending[end] != Ending.SADDLE:
                ending[end] = Ending.UNBOUNDED
        if self.penalty is None:
            ending[self.model.predictor.dimensions_cancel(points)] = Ending.UNBOUNDED
        failed = ~(np.isfinite(objective) & points.is_finite)
        ending[failed], objective[failed] = Ending.FAILED, np.inf

        q = np.exp(np.where(self.problems.kept[tables], log_q, -np.inf)).reshape(len(tables), -1)
        weights = self.model.likelihood.weight(q, self.problems.scaled_dispersion[tables, None])
        signature = np.einsum("tc,c->t", weights, np.sin(np.arange(q.shape[1]) ** 2.0)) / self.unit[tables]
        iterations = progress[:, kernel.ITERATIONS].astype(np.int64)
        return Ends(points, objective * self.unit[tables], ending, signature, iterations)

    def _is_escaping(self, tables: np.ndarray, log_q: np.ndarray) -> np.ndarray:
        """Say for each point whether a cell without counts may be on its way to 0 or infinity."""
        away = self._open_zeros[tables] & (log_q < _LOG_VANISHED + np.log(self.unit[tables, None, None]))
        if self.model.k and self.penalty is None:
            away |= self._open_excluded[tables] & (np.abs(log_q - self._offset) > _RUNAWAY)
        return np.asarray(away.any(axis=(1, 2)))

    def _is_pinned(self, table: int, point: Parameters, log_q: np.ndarray) -> bool:
        """Say whether the other kept cells determine Q in the vanished ones, so that the fit is finite.

        The test is to first order, by the rank of the Jacobian.
        """
        design, zeros = self.design, self._open_zeros[table]
        if np.abs(log_q - self._offset)[zeros | self._open_excluded[table]].max() > _TOO_DEEP:
            return False
        if self.penalty is not None:  # it holds the scores, but not the other terms
            design, point = self.problems.with_k(0).model.design, point.trimmed(0)
        elif self.model.k:
            point = self.model.gauge(point, np.ones(point.a.shape), np.ones(point.b.shape), "uniform")[0]
        cells = (self.problems.p[table] > 0) | zeros
        vanished = zeros & (log_q < _LOG_VANISHED + np.log(self.unit[table]))
        return design.rank(cells & ~vanished, point) == design.rank(cells, point)


def _first_progress(count: int, near: bool) -> np.ndarray:
    """Make the kernel's initial state for `count` descents, with less damping if they start `near`."""
    progress = np.zeros((count, kernel.PROGRESS_COLUMNS))
    progress[:, kernel.IS_NEAR] = near
    progress[:, kernel.BLEND] = not near
    progress[:, [kernel.DAMPING, kernel.DAMPING + 1]] = 1e-4 if near else 1e-2
    return progress


def _about_medians(points: Parameters) -> Parameters:
    """Return the same Q with the scores centred on their medians, which diverging lines do not move."""
    middle_f = np.median(points.f, axis=1, keepdims=True)
    middle_g = np.median(points.g, axis=1, keepdims=True)
    f, g = points.f - middle_f, points.g - middle_g
    a = points.a + (f * middle_g).sum(axis=2)
    b = points.b + (points.g * middle_f).sum(axis=2)
    return replace(points, a=a, b=b, f=f, g=g)
