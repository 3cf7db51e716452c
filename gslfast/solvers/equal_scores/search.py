"""The search over starts for equal scores."""

import numpy as np

from gslfast.errors import InputError
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.equal_scores import newton
from gslfast.solvers.noise import noise

MAX_PARAMETERS = 4_000  # n (k + 2): each step solves a dense system of that size
_ONE_ROUND_ABOVE = 300  # parameters
_BATCH_NUMBERS = 1_000_000  # in the Hessians of a batch of starts: the clock is read between its steps


class EqualScoresDescent(Descent):
    problem: Problems
    continues = "always"

    @property
    def rounds(self) -> list[int]:
        return [6] if self.problem.shape[1] * (self.problem.model.k + 2) > _ONE_ROUND_ABOVE else [16, 48]

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        starts = _starts(self.problem[tables], self.problem.model.k, self.seeds[tables], numbers)
        ends = self._descend(
            tables.repeat(len(numbers)), starts.reshape(-1, *starts.shape[2:]), self.options.max_iterations
        )
        return ends, np.arange(len(ends.ending)).reshape(len(tables), -1)

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        points = points.padded(self.problem.model.k)
        return self._descend(
            tables, np.dstack([points.a, points.b, (points.f + points.g) / 2]), max_iterations
        )

    def roughness(self, tables: np.ndarray) -> np.ndarray:
        return np.where(self.problem.has_zeros[tables], 10.0, 1.0)

    def _descend(self, tables: np.ndarray, points: np.ndarray, max_iterations: int | None) -> Ends:
        _, n, width = points.shape
        if n * width > MAX_PARAMETERS:
            raise InputError(
                f"equal_scores takes up to {MAX_PARAMETERS:,} parameters, and {n:,} categories at "
                f"k = {width - 2} have {n * width:,}"
            )
        size = max(1, _BATCH_NUMBERS // (n * width) ** 2)
        first, *later = (
            newton.descend(
                self.problem[tables[at : at + size]], points[at : at + size], max_iterations, self.clock
            )
            for at in range(0, len(tables), size)
        )
        return first.followed_by(*later)


def _starts(problems: Problems, k: int, seeds: np.ndarray, numbers: range) -> np.ndarray:
    """Points (tables, starts, n, k + 2). Start 0 has the leading eigenvectors of the symmetric log ratio."""
    p, n = problems.p, problems.p.shape[1]
    rows, columns = p.sum(axis=2), p.sum(axis=1)
    points = np.empty((len(p), len(numbers), n, k + 2))
    points[..., 0], points[..., 1] = np.log(rows)[:, None], np.log(columns)[:, None]
    points[..., 2:] = 0.6 * noise(seeds, numbers, (n, k)) / np.sqrt(max(k, 1))
    if 0 in numbers:
        ratio = np.log(0.95 * p / rows[:, :, None] / columns[:, None, :] + 0.05) * problems.kept
        mass = (rows + columns)[:, :, None] / 2
        centring = np.eye(n) - mass.mT
        interaction = centring @ (ratio + ratio.mT) @ centring.mT / 2
        values, vectors = np.linalg.eigh(np.sqrt(mass) * interaction * np.sqrt(mass.mT))
        # A dimension that starts at 0 would stay there.
        leading = (vectors * np.sqrt(np.maximum(values, 1e-4))[:, None, :])[:, :, ::-1][:, :, :k]
        points[:, 0, :, 2:] = np.clip(leading / np.sqrt(mass), -2, 2)
    return points
