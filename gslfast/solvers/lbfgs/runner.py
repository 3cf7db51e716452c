"""Call the L-BFGS kernel for one cycle of many descents: steps in one precision, from an empty history."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gslfast.common.records import PerTable
from gslfast.kernels.lanes import WIDE_LANES, aligned_zeros
from gslfast.kernels.lbfgs import descent as kernel
from gslfast.kernels.lbfgs.cells import Scratch, Tables
from gslfast.kernels.lbfgs.passes import DISMISSED, SIGNALS
from gslfast.kernels.lbfgs.workspace import HISTORY, Lines, Slots, Workspace
from gslfast.solvers.lbfgs.tiling import Tiling
from gslfast.solvers.monitor import Monitor

_LEAST_MEMORY, _MOST_MEMORY = 4, 8  # steps to remember
_HISTORY_NUMBERS = 4e7  # the memory for steps above the least
# Python handles Ctrl-C, and shows progress, only between calls. This is about a tenth of a second.
_WORK_PER_CALL = 1.5e9

Curvatures = tuple[np.ndarray, np.ndarray]


class Precision(NamedTuple):
    """How exactly a cycle evaluates the objective."""

    dtype: Any
    is_sampled: bool = False  # whether a sample of the empty tiles stands for them all
    keeps_covariances: bool = True  # without them, the preconditioner costs little more than a gradient


FLOAT64 = Precision(np.float64)
FLOAT32 = Precision(np.float32)
SAMPLED = Precision(np.float32, is_sampled=True)


@dataclass
class Paths(PerTable):
    """Descents under way. The leading axis is the descent."""

    table: np.ndarray
    points: np.ndarray
    objective: np.ndarray
    penalty: np.ndarray
    iterations: np.ndarray
    ending: np.ndarray  # the kernel's, of the last cycle
    cycle_gains: np.ndarray  # (descents, 2): what the first and the second half of the last cycle gained
    trace: np.ndarray  # of arrays (iterations + 1, 3), or None: the seconds, the objective and the penalty

    @classmethod
    def starting_at(cls, table: np.ndarray, points: np.ndarray) -> "Paths":
        """Begin a descent on each of these tables, at its point."""
        count = len(table)
        return cls(
            table=np.array(table, np.int64),
            points=points,
            objective=np.full(count, np.inf),
            penalty=np.zeros(count),
            iterations=np.zeros(count, np.int64),
            ending=np.full(count, kernel.RUNNING),
            cycle_gains=np.zeros((count, 2)),
            trace=np.full(count, None),
        )


class Runner:
    """Runs cycles of L-BFGS on the tables of one tiling, and keeps what those cycles share."""

    def __init__(self, tiling: Tiling, curvatures: Curvatures | None, monitor: Monitor) -> None:
        """`curvatures` has the ridge's second derivative by the scores of each row and of each column."""
        self.tiling = tiling
        self.layout = tiling.layout
        self.monitor = monitor
        self.curvatures = None if curvatures is None else self.layout.oriented(curvatures)
        self.null: np.ndarray | None = None  # each table's fit at k = 0, as a point
        self._lines: dict[Any, Lines] = {}
        self._rough_blocks: Workspace | None = None

    @property
    def gauge_weights(self) -> tuple[np.ndarray, ...]:
        """Return the weights of the lines in the gauge of least penalty, or their marginals without one."""
        if self.curvatures is None:
            return self.layout.masses
        largest = np.maximum(*(side.max(axis=1, keepdims=True) for side in self.curvatures))
        sides = zip(self.curvatures, self.layout.masses, strict=True)
        return tuple(np.divide(own, largest, out=mass.copy(), where=largest > 0) for own, mass in sides)

    def iteration_work(self, k: int) -> int:
        """Return roughly what an iteration at k dimensions costs, in thirds of a multiplication."""
        n, m = self.layout.shape
        covariates = sum(side.basis.rank - 1 for side in self.layout.sides)
        return (n * m + 50 * (n + m)) * (k + covariates + 5)

    def run(
        self, paths: Paths, precision: Precision, steps: Any, least_gain: Any = 0.0, tolerance: float = np.inf
    ) -> None:
        """Move each path on by up to so many steps, or until it has settled or stalled.

        A path has settled once its steps gain less than `least_gain`, as a share of the cells' total weight,
        and its residuals are within the tolerance.
        """
        count, dtype = len(paths.table), precision.dtype
        steps = np.array(np.broadcast_to(steps, count), np.int64)
        queue = kernel.Queue(
            table=paths.table,
            points=aligned_zeros(paths.points.shape, dtype),
            steps=steps,
            least_gain=least_gain * self.tiling.total_weight[paths.table],
            outcomes=np.zeros((count, kernel.OUTCOMES)),
            trace=np.zeros((count, steps.max(initial=0) + 1, 2)),
        )
        queue.points[:] = paths.points
        call = self._call_for(queue.points, precision, tolerance)
        seconds = self._run_queue(call, queue, paths)
        self._record(paths, queue, seconds)
        # One large table's blocks are costly, and those of float32 serve for the last steps in float64.
        if count == 1 and dtype is np.float32 and not self.tiling.problem.is_dense:
            self._rough_blocks = call.work._replace(points=queue.points)

    def _call_for(self, points: np.ndarray, precision: Precision, tolerance: float) -> "_Call":
        """Gather the kernel's arguments for descents from these points."""
        slots = self.layout.slots(points, precision.keeps_covariances)
        work = _workspace(points, slots)
        rough, self._rough_blocks = self._rough_blocks, None
        has_blocks = rough is not None and precision.dtype is np.float64 and _can_pass_on(rough, work, points)
        if rough is not None and has_blocks:
            work.blocks[:] = rough.blocks
            work.reach[:] = rough.reach
            work.variances[:] = rough.variances
        settings = kernel.Settings(
            tolerance=float(tolerance),
            epsilon=float(np.finfo(precision.dtype).eps),
            always_balances=self.curvatures is not None or tolerance < np.inf,
            has_blocks=has_blocks,
            goes_on=False,
        )
        tables = self.tiling.tables(precision.dtype, precision.is_sampled)
        scratch = self.tiling.scratch(precision.dtype, max(slots.pairs.shape[1], points.shape[2]))
        return _Call(tables, self._lines_for(points, tolerance), slots, settings, work, scratch)

    def _run_queue(self, call: "_Call", queue: kernel.Queue, paths: Paths) -> np.ndarray:
        """Run a queue in calls of bounded length, and return the time (starts, steps) of each step."""
        clock = self.monitor.clock
        steps_per_call = max(1, int(_WORK_PER_CALL // self.iteration_work(self.layout.k(queue.points))))
        starts_per_call = max(1, steps_per_call // queue.trace.shape[1])
        seconds = np.zeros(queue.trace.shape[:2])
        for first in range(0, len(queue.table), starts_per_call):
            starts, done = slice(first, first + starts_per_call), 0
            part = kernel.Queue(*(each[starts] for each in queue))
            outcome, constant = part.outcomes[0], self.tiling.loss_constant[part.table[0]]
            # Only a start that has a call to itself can be left running with steps to go.
            while True:
                began = self.monitor.seconds()
                steps = np.minimum(part.steps - done, steps_per_call)
                call.descend(part._replace(steps=steps, trace=part.trace[:, done:]), done > 0, clock.halt)
                taken = int(outcome[kernel.ITERATIONS])
                pace = (self.monitor.seconds() - began) / max(taken - done, 1) / len(steps)
                seconds[starts, done:] = began + pace * np.arange(queue.trace.shape[1] - done)
                done = taken
                objective = float(outcome[kernel.OBJECTIVE] + constant)
                self.monitor.show(int(paths.iterations[first]) + done, objective)
                if outcome[kernel.ENDING] != kernel.RUNNING or done >= part.steps[0] or clock.expired:
                    break
        return seconds

    def _record(self, paths: Paths, queue: kernel.Queue, seconds: np.ndarray) -> None:
        """Update the paths from their finished queue."""
        taken, trace = queue.outcomes[:, kernel.ITERATIONS].astype(np.int64), queue.trace
        trace[:, :, 0] += self.tiling.loss_constant[paths.table, None]
        first, middle, last = (trace[np.arange(len(taken)), step, 0] for step in (0, taken // 2, taken))
        with np.errstate(invalid="ignore"):  # a point too far out for float32 has an infinite objective
            paths.cycle_gains = np.column_stack([first - middle, middle - last])
        paths.objective, paths.penalty = last, queue.outcomes[:, kernel.PENALTY]
        paths.ending = queue.outcomes[:, kernel.ENDING].astype(np.int64)
        paths.iterations = paths.iterations + taken

        # Only the free slots are taken over, so that float32 does not round the covariates.
        sound = np.isfinite(last)
        scores, strips = self.layout.scores(queue.points), self.layout.strips
        paths.points[sound, :strips, scores.start :] = queue.points[sound, :strips, scores.start :]
        paths.points[sound, strips:, : scores.stop] = queue.points[sound, strips:, : scores.stop]

        if self.tiling.problem.shape[0] == 1:
            for path, earlier in enumerate(paths.trace):
                cycle = np.column_stack([seconds[path], trace[path]])[: taken[path] + 1]
                paths.trace[path] = cycle if earlier is None else np.vstack([earlier[:-1], cycle])

    def _lines_for(self, points: np.ndarray, tolerance: float) -> Lines:
        """Return what the kernel knows of the lines. Only the residuals need the fit at k = 0."""
        dtype, tables = points.dtype.type, self.tiling.problem.shape[0]
        if dtype not in self._lines:
            fields, regression, features = (
                self.layout.bundled(of_rows, of_columns, dtype) for of_rows, of_columns in self._line_values
            )
            self._lines[dtype] = Lines(fields, regression, features, null=np.zeros(0))
        null = np.zeros((tables, *points.shape[1:]), dtype)
        if self.null is not None and tolerance < np.inf:
            scores = self.layout.scores(points)
            null[:, :, : scores.start] = self.null[:, :, : scores.start]
            null[:, :, scores.stop :] = self.null[:, :, scores.start :]
        return self._lines[dtype]._replace(null=null)

    @cached_property
    def _line_values(self) -> tuple[list[np.ndarray], ...]:
        """Return the first three arrays of `Lines`, each as a list of the rows' and the columns' values."""
        layout = self.layout
        ridges = self.curvatures or [np.zeros_like(mass) for mass in layout.masses]
        fields, regressions, features = [], [], []
        for side, mass, ridge, weight in zip(
            layout.sides, layout.masses, ridges, self.gauge_weights, strict=True
        ):
            fields.append(np.dstack([mass, ridge, weight]))
            weighted = side.basis.vectors.T * weight[:, None, :]
            regressions.append((np.linalg.pinv(weighted @ side.basis.vectors, hermitian=True) @ weighted).mT)
            features.append(orthonormal_features(side.score_basis, mass))
        return fields, regressions, features


def orthonormal_features(basis: Any, mass: np.ndarray) -> np.ndarray:
    """Return the rows' or the columns' features, made orthonormal under each table's marginal `mass`."""
    if basis is None:
        return np.zeros((*mass.shape, 0))
    squares, axes = np.linalg.eigh(basis.vectors.T * mass[:, None, :] @ basis.vectors)
    return basis.vectors @ (axes / np.sqrt(np.maximum(squares, 1e-15 * squares[:, -1:]))[:, None, :])


def _workspace(points: np.ndarray, slots: Slots) -> Workspace:
    """Allocate the memory of a descent from one of these points."""
    _, bundles, width, _ = points.shape
    dtype = points.dtype.type
    memory = 1 + int(np.clip(_HISTORY_NUMBERS // points[0].size, _LEAST_MEMORY, _MOST_MEMORY))
    return Workspace(
        points=aligned_zeros((HISTORY + 2 * memory, bundles, width, WIDE_LANES), dtype),
        blocks=aligned_zeros((bundles, slots.pairs.shape[1], WIDE_LANES), dtype),
        reach=aligned_zeros((bundles, WIDE_LANES), dtype),
        variances=np.zeros((2, width)),
        history=np.zeros((2, memory)),
        state=np.zeros(kernel.STATE_FIELDS),
        signals=np.zeros(SIGNALS, np.int64),
    )


def _can_pass_on(rough: Workspace, work: Workspace, points: np.ndarray) -> bool:
    """Say whether a workspace of float32 has blocks of the right kind, and holds this very point."""
    if rough.blocks.shape != work.blocks.shape or not rough.variances.any():
        return False
    return np.array_equal(rough.points, points.astype(np.float32))


class _Call(NamedTuple):
    """The kernel's arguments that stay the same throughout a cycle."""

    tables: Tables
    lines: Lines
    slots: Slots
    settings: kernel.Settings
    work: Workspace
    scratch: Scratch

    def descend(self, queue: kernel.Queue, goes_on: bool, halt: np.ndarray) -> None:
        """Call the kernel on this thread, and on as many others as the scratch memory is for."""
        settings, threads = self.settings._replace(goes_on=goes_on), len(self.scratch.by_row)
        arguments: tuple = self.tables, self.lines, self.slots, queue, settings, self.work, self.scratch
        if threads == 1:
            kernel.descend(*arguments, 0, halt)
            return
        self.work.signals[DISMISSED] = 0
        with ThreadPoolExecutor(threads - 1) as pool:
            try:
                for thread in range(1, threads):
                    pool.submit(partial(kernel.descend, *arguments), thread, halt)
                kernel.descend(*arguments, 0, halt)
            finally:
                self.work.signals[DISMISSED] = 1
