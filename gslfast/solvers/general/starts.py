"""Where descents begin: at the fit without scores, with scores from what that fit leaves.

Start 0 has the leading singular vectors of the residuals. The others project the log ratios on random
directions, some of which single out a few lines, since the best optimum may spend a dimension on those.
"""

from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.terms import Basis, Terms
from gslfast.solvers.canonical import line_orders
from gslfast.solvers.noise import noise
from gslfast.solvers.small.starts import crosses

_DEEPEST_RATIO = 12.0
_DEPTHS_OF_ZEROS = np.array([0.0, 0.0, 4.0, 12.0])
_CROSS_EVERY = 3  # starts, in a table with zeros
_SIZES_OF_EQUAL_SCORES = np.array([0.5, 1.0, 2.0])


def without_scores(problems: Problems, points: Parameters) -> Parameters:
    """Points that know nothing of the terms, moved to the size of the offset and to any absent levels."""
    terms = problems.model.terms
    assert terms is not None
    return matched(problems, terms.with_absent_levels(points, problems.p))


def matched(problems: Problems, points: Parameters) -> Parameters:
    """With intercepts that give Q the column totals of P, nearly, and its row totals."""
    log_q = np.where(problems.kept, problems.model.log_q(points), -np.inf)
    top = log_q.max(axis=2)
    q, (rows, columns) = np.exp(np.maximum(log_q - top[:, :, None], -600)) * problems.kept, problems.marginals
    by_column = columns / np.einsum("txy,tx->ty", q, rows / np.einsum("txy->tx", q))
    by_row = rows / np.einsum("txy,ty->tx", q, by_column)
    return replace(points, a=points.a - top + np.log(by_row), b=points.b + np.log(by_column))


def numbered(problems: Problems, null: Parameters, seeds: np.ndarray, numbers: range) -> Parameters:
    """These starts of each table, in turn. `null` is each one's fit at k = 0."""
    model, (tables, n, m) = problems.model, problems.shape
    terms, k, number = model.terms or Terms.none(n, m), model.k, np.array(numbers)
    sides = list(
        zip((terms.rows.basis, terms.columns.basis), terms.score_bases(model.equal_scores), strict=True)
    )
    log_null = model.log_q(null)
    least = problems.p.min(axis=(1, 2), where=problems.p > 0, initial=1, keepdims=True)
    ratios = np.log(np.maximum(problems.p, least / 10)) - log_null
    ratios = np.clip(ratios, -_DEEPEST_RATIO, (problems.p > 0) * _DEEPEST_RATIO) * problems.kept

    # A line's draws follow its place in the canonical order, so that the table's own order does not matter.
    draws, on = noise(seeds, numbers, (n + m, k)), []
    draws[:, number % 4 > 1] **= 3
    for order, part in zip(line_orders(problems), (draws[:, :, :n], draws[:, :, n:]), strict=True):
        on.append(np.take_along_axis(part, order.argsort()[:, None, :, None], axis=2))
    if model.equal_scores:
        f = g = (
            on[0]
            * (_SIZES_OF_EQUAL_SCORES[number % 3] / np.where(number % 4 > 1, 2, 1) / k**0.5)[:, None, None]
        )
        if 0 in numbers:
            f[:, 0] = _leading_eigenvectors(problems, ratios)
    else:
        if 0 in numbers:
            on[1][:, 0] = _leading_singular_vectors(problems, log_null, sides)
        left, right = (np.linalg.qr(_allowed(each, *side))[0] for each, side in zip(on, sides, strict=True))
        zeros = (problems.p == 0) & problems.kept & (log_null > np.log(least) - 30)
        deep = ratios[:, None] - _DEPTHS_OF_ZEROS[number // 4 % 4, None, None] * zeros[:, None]
        odd = (number % 2 == 1)[:, None, None]
        f = np.where(odd, left, _allowed(deep @ right, *sides[0]))
        g = np.where(odd, _allowed(deep.mT @ left, *sides[1]), right)
        due, sparse = number % _CROSS_EVERY == _CROSS_EVERY - 1, zeros.any(axis=(1, 2))
        if due.any() and sparse.any():
            for scores, cross, side in zip(
                (f, g), crosses(ratios[sparse], number[due] // _CROSS_EVERY), sides, strict=True
            ):
                scores[np.flatnonzero(sparse)[:, None], due.nonzero()[0], :, 0] = _allowed(cross, *side).mT
        sizes = [np.sqrt((each**2).mean(axis=2, keepdims=True)) + 1e-3 for each in (f, g)]
        f, g = f * np.sqrt(sizes[1] / sizes[0]), g * np.sqrt(sizes[0] / sizes[1])

    owner, design = np.arange(tables).repeat(len(numbers)), model.design(n, m)
    points = replace(null[owner], f=f.reshape(-1, n, k), g=g.reshape(-1, m, k))
    if terms.layers is not None or model.equal_scores:
        points = design.parameters(design.points(points))
    return matched(problems[owner], points)


def _allowed(scores: np.ndarray, covariates: Basis, features: Basis | None) -> np.ndarray:
    """The part that is linear in the features, and that the covariates leave."""
    scores = scores if features is None else features.projected(scores)
    return scores - covariates.projected(scores)


def _leading_singular_vectors(problems: Problems, log_null: np.ndarray, sides: list[tuple]) -> np.ndarray:
    """g of correspondence analysis, constrained by the features."""
    rows, columns = (np.sqrt(each)[:, :, None] for each in problems.marginals)
    residuals = (problems.p - np.exp(np.where(problems.kept, log_null, -np.inf))) / rows / columns.mT
    for root, (_, features) in zip((rows, columns), sides, strict=True):
        if features is not None:
            span = np.linalg.qr(root * features.vectors)[0]
            residuals = span @ (span.mT @ residuals)
        residuals = residuals.mT
    return np.linalg.svd(residuals, full_matrices=False)[2][:, : problems.model.k].mT / columns


def _leading_eigenvectors(problems: Problems, ratios: np.ndarray) -> np.ndarray:
    mass = np.add(*problems.marginals)[:, :, None] / 2
    centring = np.eye(mass.shape[1]) - mass.mT
    interaction = centring @ np.maximum(ratios + ratios.mT, -6) @ centring.mT / 2
    values, vectors = np.linalg.eigh(np.sqrt(mass) * interaction * np.sqrt(mass.mT))
    # A dimension that starts at 0 would stay there.
    leading = (vectors * np.sqrt(np.maximum(values, 1e-4))[:, None, :])[:, :, ::-1][:, :, : problems.model.k]
    return np.clip(leading / np.sqrt(mass), -2, 2)
