"""Newton descents from given starts, and what each one's ending means."""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.kernels.general import descent as kernel
from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.solved import Ending
from gslfast.model.terms import Terms
from gslfast.solvers.clock import Clock
from gslfast.solvers.descent import Ends

DEFAULT_ITERATIONS = 2_560
_FIRST_STAGE = 40  # iterations. Each later stage is as long as all before it.
_SETTLED = 2e-7  # the gain in a stage, below which a descent to infinity is over
_EXACT = 1e-14  # the running objective cannot tell a smaller kl from 0
_VANISHED = np.log(1e-10)  # a zero cell fitted below this may be on its way to 0
_RUNAWAY = 60.0  # and an excluded cell with a larger |log Q| on its way to 0 or infinity
_TOO_DEEP = 1e4  # beyond this |log Q|, a way to infinity is too flat to tell from a minimum
_ENDINGS = np.array([Ending.CUT_SHORT, Ending.MINIMUM, Ending.SADDLE, Ending.STALLED])


@dataclass
class Newton:
    problems: Problems
    clock: Clock

    def __post_init__(self) -> None:
        problems, p = self.problems, self.problems.p
        self.model, self.penalty = problems.model, problems.penalty if problems.model.k else None
        self.design = self.model.design(*p.shape[1:])
        self._counts = self.design.counts(p, problems.kept, self.penalty.curvatures if self.penalty else None)
        self._masses = self.design.masses(*problems.marginals)
        self._floor = 1 + entropy(p)
        self._workspace = *self.design.workspace(), np.zeros((kernel.SCRATCH_ROWS, self.design.size))
        terms = self.model.terms or Terms.none(*p.shape[1:])
        # The limit of a level without counts is known, and does the scores no harm.
        empty = (p == 0) & ~terms.absent_cells(p)
        self._open_zeros, self._open_excluded = empty & problems.kept, empty & ~problems.kept
        self._offset = 0.0 if terms.offset is None else terms.offset

    def descend(self, tables: np.ndarray, starts: Parameters, limit: int | None, near: bool = False) -> Ends:
        """From each start on its table. Starts that are `near` an optimum begin with full Newton steps."""
        limit, design = limit or DEFAULT_ITERATIONS, self.design
        points, progress = design.points(starts), np.zeros((len(tables), kernel.PROGRESS))
        progress[:, kernel.EXACT : kernel.LAST_GAIN] = (1, 0, 1e-4, 1e-4) if near else (0, 1, 1e-2, 1e-2)
        running, spent = np.arange(len(tables)), 0
        while len(running) and spent < limit and not (spent and self.clock.expired):
            own, moved, more = tables[running], points[running], min(limit - spent, max(spent, _FIRST_STAGE))
            if (spent or self.penalty) and self.model.k:
                moved = design.points(self._balanced(own, design.parameters(moved)))
            part = progress[running]
            arguments = design.structure, self._counts, self._masses, own, moved, part, *self._workspace
            kernel.descend(*arguments, more, self.clock.halt)
            spent += more
            late = np.flatnonzero(part[:, kernel.ENDING] == kernel.RUNNING)
            if len(late) and more >= _FIRST_STAGE and not self.clock.expired:
                escaping = self._escaping(own[late], self.model.log_q(design.parameters(moved[late])))
                least = np.where(escaping, _SETTLED if spent < DEFAULT_ITERATIONS else np.inf, 1e-15)
                part[late[part[late, kernel.GAIN] < least], kernel.ENDING] = kernel.STALLED
            points[running], progress[running] = moved, part
            running = running[part[:, kernel.ENDING] == kernel.RUNNING]
        with np.errstate(over="ignore", invalid="ignore"):
            return self._ends(tables, design.parameters(points), progress)

    def objective(self, tables: np.ndarray, points: Parameters) -> np.ndarray:
        """At any parameters, also those that the model does not allow."""
        log_q, kept = self.model.log_q(points), self.problems.kept[tables]
        with np.errstate(over="ignore", invalid="ignore"):
            total = (np.exp(np.where(kept, log_q, -np.inf)) - self.problems.p[tables] * log_q).sum(
                axis=(1, 2)
            )
        return total - self._floor[tables] + (self.penalty[tables].balanced(points)[1] if self.penalty else 0)

    def _balanced(self, tables: np.ndarray, points: Parameters) -> Parameters:
        """The same Q in the gauge of least scores, which a descent would reach only by a long valley."""
        if self.penalty is None:
            least = self.problems[tables].gauged(points)
            least = least if self.design.layers else _about_medians(least)
        else:
            least = self.penalty[tables].balanced(points)[0]
        unused = ~points.f.any(axis=1, keepdims=True)
        least.g = np.where(unused & ~least.g.any(axis=1, keepdims=True), points.g, least.g)
        return least

    def _ends(self, tables: np.ndarray, points: Parameters, progress: np.ndarray) -> Ends:
        objective = np.maximum(progress[:, kernel.OBJECTIVE] - self._floor[tables], 0)
        ending, log_q = _ENDINGS[progress[:, kernel.ENDING].astype(int)], self.model.log_q(points)
        # An exact fit is a global minimum, whatever rounding does to its singular Hessian.
        exact = (objective < _EXACT) & (ending != Ending.CUT_SHORT)
        ending[exact] = Ending.MINIMUM
        pinned: dict[tuple[int, float], bool] = {}
        for end in np.flatnonzero(self._escaping(tables, log_q) & (ending != Ending.CUT_SHORT)):
            if (place := (tables[end], round(objective[end], 11))) not in pinned:
                stationary = progress[end, kernel.ENDING] != kernel.STALLED
                pinned[place] = stationary and self._is_pinned(tables[end], points[end : end + 1], log_q[end])
            if not pinned[place] and ending[end] != Ending.SADDLE:
                ending[end] = Ending.UNBOUNDED
        failed = ~(np.isfinite(objective) & points.is_finite)
        ending[failed], objective[failed] = Ending.FAILED, np.inf
        q = np.exp(np.where(self.problems.kept[tables], log_q, -np.inf)).reshape(len(tables), -1)
        signature = np.einsum("tc,c->t", q, np.sin(np.arange(q.shape[1]) ** 2.0))
        if self.model.terms is None:
            points = Parameters(points.a, points.b, points.f, points.g)
        return Ends(points, objective, ending, signature, progress[:, kernel.ITERATIONS].astype(np.int64))

    def _escaping(self, tables: np.ndarray, log_q: np.ndarray) -> np.ndarray:
        away = self._open_zeros[tables] & (log_q < _VANISHED)
        if self.model.k and self.penalty is None:
            away |= self._open_excluded[tables] & (np.abs(log_q - self._offset) > _RUNAWAY)
        return np.asarray(away.any(axis=(1, 2)))

    def _is_pinned(self, table: int, point: Parameters, log_q: np.ndarray) -> bool:
        """Whether every move that changes a vanished cell changes another kept cell too, to first order."""
        design, zeros = self.design, self._open_zeros[table]
        if np.abs(log_q - self._offset)[zeros | self._open_excluded[table]].max() > _TOO_DEEP:
            return False
        cells = (self.problems.p[table] > 0) | zeros
        if self.penalty is not None:  # it holds the scores, but not the covariates' effects
            design, point = self.problems.with_k(0).model.design(*cells.shape), point.trimmed(0)
        elif self.model.k:
            point = self.model.gauge(point, np.ones(point.a.shape), np.ones(point.b.shape), "uniform")[0]
        return design.rank(cells & ~(zeros & (log_q < _VANISHED)), point) == design.rank(cells, point)


def _about_medians(points: Parameters) -> Parameters:
    """A line that runs off drags the mean along. About the medians, the others' scores keep their digits."""
    middle_f, middle_g = (np.median(each, axis=1, keepdims=True) for each in (points.f, points.g))
    f, g = points.f - middle_f, points.g - middle_g
    a, b = points.a + (f * middle_g).sum(axis=2), points.b + (points.g * middle_f).sum(axis=2)
    return replace(points, a=a, b=b, f=f, g=g)
