"""Choose the starting points of descents: the fit at k = 0, plus scores taken from its residuals.

Start 0 has the leading singular vectors of the residuals. The others project the log ratios on random
directions, some of which single out a few lines, since the best optimum may spend a dimension on those.
"""

from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Side
from gslfast.model.problems import Problems
from gslfast.solvers.canonical import line_orders
from gslfast.solvers.noise import noise
from gslfast.solvers.small.starts import crosses

_DEEPEST_RATIO = 12.0
_DEPTHS_OF_ZEROS = np.array([0.0, 0.0, 4.0, 12.0])
_CROSS_EVERY = 3  # starts, in a table with zeros
_SIZES_OF_EQUAL_SCORES = np.array([0.5, 1.0, 2.0])


def adapted_to_terms(problems: Problems, points: Parameters) -> Parameters:
    """Adjust starts that ignore the terms, by matching the marginals and lowering absent levels.

    A start that has scores keeps its own intercepts if matching does not lower its loss.
    """
    points = problems.model.predictor.with_absent_levels(points, problems.p)
    adapted = matched(problems, points)
    if points.k:
        with np.errstate(over="ignore", invalid="ignore"):
            was_better = problems.loss(points) <= problems.loss(adapted)
        adapted[was_better] = points[was_better]
    return adapted


def matched(problems: Problems, points: Parameters) -> Parameters:
    """Set the intercepts so that Q has the row totals of P, and nearly its column totals."""
    log_q = np.where(problems.kept, problems.model.log_q(points), -np.inf)
    top, (rows, columns) = log_q.max(axis=2), problems.marginals
    q = np.exp(np.maximum(log_q - top[:, :, None], -600)) * problems.kept
    by_column = columns / np.einsum("txy,tx->ty", q, rows / np.einsum("txy->tx", q))
    by_row = rows / np.einsum("txy,ty->tx", q, by_column)
    return replace(points, a=points.a - top + np.log(by_row), b=points.b + np.log(by_column))


def numbered(problems: Problems, null: Parameters, seeds: np.ndarray, numbers: range) -> Parameters:
    """Build the starting points with these numbers for each table, from its fit `null` at k = 0."""
    model, (tables, n, m) = problems.model, problems.shape
    log_null = model.log_q(null)
    ratios = _log_ratios(problems, log_null)
    on_rows, on_columns = _draws(problems, seeds, numbers)
    if model.equal_scores:
        f = g = _equal_scores(problems, ratios, on_rows, numbers)
    else:
        if 0 in numbers:
            on_columns[:, 0] = _leading_singular_vectors(problems, log_null)
        f, g = _free_scores(problems, ratios, log_null, (on_rows, on_columns), numbers)

    owner = np.arange(tables).repeat(len(numbers))
    points = replace(null[owner], f=f.reshape(-1, n, model.k), g=g.reshape(-1, m, model.k))
    for term in model.terms:
        points = term.started(points, model.predictor)
    if model.predictor.equal_scores or model.predictor.groups is not None:
        points = model.design.parameters(model.design.points(points))
    return matched(problems[owner], points)


def _least_cells(problems: Problems) -> np.ndarray:
    """Return each table's smallest positive probability, with the shape (tables, 1, 1)."""
    return problems.p.min(axis=(1, 2), where=problems.p > 0, initial=1, keepdims=True)


def _log_ratios(problems: Problems, log_null: np.ndarray) -> np.ndarray:
    """Return the clipped log of P over the fit at k = 0. A zero counts as a tenth of the least cell."""
    ratios = np.log(np.maximum(problems.p, _least_cells(problems) / 10)) - log_null
    lowest, highest = -_DEEPEST_RATIO, np.where(problems.p > 0, _DEEPEST_RATIO, 0)
    if (offset := problems.model.predictor.offset) is not None:  # the scores may have to undo it
        width = np.ptp(problems.model.predictor.decomposed(offset[None])[2])
        lowest, highest = lowest - width, highest + width
    return np.clip(ratios, lowest, highest) * problems.kept


def _is_heavy_tailed(numbers: range) -> np.ndarray:
    """Say which of these starts use heavy-tailed random draws, which is two of every four."""
    return np.array(numbers) % 4 > 1


def _draws(problems: Problems, seeds: np.ndarray, numbers: range) -> tuple[np.ndarray, np.ndarray]:
    """Draw scores (tables, starts, lines, k) for the rows and for the columns.

    A line's draws follow its place in the canonical order, so that the table's own order does not matter.
    """
    _, n, m = problems.shape
    draws = noise(seeds, numbers, (n + m, problems.model.k))
    draws[:, _is_heavy_tailed(numbers)] **= 3
    on_rows, on_columns = (
        np.take_along_axis(part, order.argsort()[:, None, :, None], axis=2)
        for order, part in zip(line_orders(problems), (draws[:, :, :n], draws[:, :, n:]), strict=True)
    )
    return on_rows, on_columns


def _equal_scores(problems: Problems, ratios: np.ndarray, draws: np.ndarray, numbers: range) -> np.ndarray:
    """Make starting scores for f = g: scaled random draws or, for start 0, leading eigenvectors."""
    sizes = _SIZES_OF_EQUAL_SCORES[np.array(numbers) % 3] / np.where(_is_heavy_tailed(numbers), 2, 1)
    scores = draws * (sizes / problems.model.k**0.5)[:, None, None]
    if 0 in numbers:
        scores[:, 0] = _leading_eigenvectors(problems, ratios)
    return scores


def _free_scores(
    problems: Problems,
    ratios: np.ndarray,
    log_null: np.ndarray,
    draws: tuple[np.ndarray, np.ndarray],
    numbers: range,
) -> tuple[np.ndarray, np.ndarray]:
    """Take the drawn directions for one side's scores, and project the log ratios on them for the other's."""
    rows, columns = problems.model.predictor.rows, problems.model.predictor.columns
    number = np.array(numbers)
    left, right = np.linalg.qr(_allowed(draws[0], rows))[0], np.linalg.qr(_allowed(draws[1], columns))[0]
    zeros = (problems.p == 0) & problems.kept & (log_null > np.log(_least_cells(problems)) - 30)
    deep = ratios[:, None] - _DEPTHS_OF_ZEROS[number // 4 % 4, None, None] * zeros[:, None]
    draws_rows = (number % 2 == 1)[:, None, None]
    f = np.where(draws_rows, left, _allowed(deep @ right, rows))
    g = np.where(draws_rows, _allowed(deep.mT @ left, columns), right)

    crossed = np.flatnonzero(number % _CROSS_EVERY == _CROSS_EVERY - 1)
    sparse = np.flatnonzero(zeros.any(axis=(1, 2)))
    if len(crossed) and len(sparse):
        down, across = crosses(ratios[sparse], number[crossed] // _CROSS_EVERY)
        f[sparse[:, None], crossed, :, 0] = _allowed(down, rows).mT
        g[sparse[:, None], crossed, :, 0] = _allowed(across, columns).mT
    size_f, size_g = (np.sqrt((scores**2).mean(axis=2, keepdims=True)) + 1e-3 for scores in (f, g))
    return f * np.sqrt(size_g / size_f), g * np.sqrt(size_f / size_g)


def _allowed(scores: np.ndarray, side: Side) -> np.ndarray:
    """Project scores onto the side's feature span, if any, and remove their mean and covariates."""
    if side.score_basis is not None:
        scores = side.score_basis.projected(scores)
    return scores - side.basis.projected(scores)


def _leading_singular_vectors(problems: Problems, log_null: np.ndarray) -> np.ndarray:
    """Return the g of correspondence analysis, constrained to the spans of the scores."""
    model, likelihood = problems.model, problems.model.likelihood
    q, dispersion = (
        np.exp(np.where(problems.kept, log_null, -np.inf)),
        problems.scaled_dispersion[:, None, None],
    )
    weights = likelihood.weight(problems.p, dispersion)
    rows, columns = np.sqrt(weights.sum(axis=2))[:, :, None], np.sqrt(weights.sum(axis=1))[:, :, None]
    residuals = -likelihood.residual(problems.p, q, dispersion) / rows / columns.mT
    for root, side in ((rows, model.predictor.rows), (columns, model.predictor.columns)):
        if side.score_basis is not None:
            span = np.linalg.qr(root * side.score_basis.vectors)[0]
            residuals = span @ (span.mT @ residuals)
        residuals = residuals.mT
    return np.linalg.svd(residuals, full_matrices=False)[2][:, : model.k].mT / columns


def _leading_eigenvectors(problems: Problems, ratios: np.ndarray) -> np.ndarray:
    """Return the equal scores that come nearest to the symmetric part of the log ratios."""
    mass = np.add(*problems.marginals)[:, :, None] / 2
    centring = np.eye(mass.shape[1]) - mass.mT
    interaction = centring @ np.maximum(ratios + ratios.mT, -6) @ centring.mT / 2
    values, vectors = np.linalg.eigh(np.sqrt(mass) * interaction * np.sqrt(mass.mT))
    scores = vectors * np.sqrt(np.maximum(values, 1e-4))[:, None, :]  # a dimension at 0 would stay there
    leading = np.flip(scores, axis=2)[:, :, : problems.model.k]
    return np.clip(leading / np.sqrt(mass), -2, 2)
