"""The search over starts for equal scores."""

import numpy as np

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import Descents, Parameters, Problems, Solutions
from gslfast.solvers.equal_scores import newton
from gslfast.solvers.optima import conclude

MAX_PARAMETERS = 4_000  # n (k + 2): each step solves a dense system of that size
_ROUND_ENDS = (6, 18, 48)
_ONE_ROUND_ABOVE = 300  # parameters
_BATCH_NUMBERS = 1_000_000  # in the Hessians of a batch of starts: the clock is read between its steps


def degrees_of_freedom(kept: np.ndarray, k: int) -> np.ndarray:
    """Scores have at most as many free parameters as there are symmetric interactions among kept cells."""
    n = kept.shape[1]
    k = min(k, n - 1)
    symmetric = np.triu(kept | kept.mT).sum(axis=(1, 2)) - n
    scores = np.minimum(k * (n - 1) - k * (k - 1) // 2, np.maximum(symmetric, 0))
    return np.maximum(kept.sum(axis=(1, 2)) - (2 * n - 1) - scores, 0)


def solve(
    problems: Problems, k: int, options: Options, clock: Clock, resume: Parameters | None = None
) -> Solutions:
    """As `small.search.solve`, with f = g and no certificate."""
    tables, n, _ = problems.p.shape
    if n * (k + 2) > MAX_PARAMETERS:
        raise InputError(
            f"equal_scores takes up to {MAX_PARAMETERS:,} parameters, and {n:,} categories at k = {k} have "
            f"{n * (k + 2):,}"
        )
    rounds = _ROUND_ENDS[: 1 if n * (k + 2) > _ONE_ROUND_ABOVE else None]
    first, *later = rounds if options.starts is None else [options.starts]
    starts = _starts(problems, k, options.seed, range(first))
    if resume is not None:
        starts[:, 0, :, 2:] *= 0.1  # any further dimensions start small
        resumed = np.dstack([resume.a, resume.b, (resume.f + resume.g) / 2])
        starts[:, 0, :, : resumed.shape[2]] = resumed
    ends = _descend(problems, starts, options, clock)
    solutions, open_tables = conclude(ends, clock, problems.has_zeros), np.arange(tables)
    for last in later:
        so_far = solutions[open_tables]
        disagree = so_far.hits < np.maximum(so_far.starts // 2, _ROUND_ENDS[0])
        if clock.expired or not disagree.any():
            break
        open_tables, ends = open_tables[disagree], ends[disagree]
        starts = _starts(problems[open_tables], k, options.seed, range(ends.kl.shape[1], last))
        ends = ends.map(
            lambda *each: np.concatenate(each, axis=1),
            _descend(problems[open_tables], starts, options, clock),
        )
        solutions[open_tables] = conclude(ends, clock, problems.has_zeros[open_tables])
    if tables == 1:
        solutions.history.ends = ends
    return solutions


def _starts(problems: Problems, k: int, seed: int, numbers: range) -> np.ndarray:
    """Points (tables, starts, n, k + 2). Start 0 has the leading eigenvectors of the symmetric log ratio."""
    p, n = problems.p, problems.p.shape[1]
    rows, columns = p.sum(axis=2), p.sum(axis=1)
    noise = np.stack([np.random.default_rng([seed, number]).standard_normal((n, k)) for number in numbers])
    points = np.empty((len(p), len(numbers), n, k + 2))
    points[..., 0], points[..., 1] = np.log(rows)[:, None], np.log(columns)[:, None]
    points[..., 2:] = 0.6 * noise / np.sqrt(max(k, 1))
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


def _descend(problems: Problems, starts: np.ndarray, options: Options, clock: Clock) -> Descents:
    """The ends, with axes (tables, starts)."""
    tables, count, n, width = starts.shape
    table, points = np.repeat(np.arange(tables), count), starts.reshape(-1, n, width)
    size = max(1, _BATCH_NUMBERS // (n * width) ** 2)
    batches = [
        newton.descend(problems[table[at : at + size]], points[at : at + size], options.max_iterations, clock)
        for at in range(0, len(table), size)
    ]
    ends = batches[0].map(lambda *each: np.concatenate(each), *batches[1:])
    return ends.map(lambda each: each.reshape(tables, count, *each.shape[1:]))
