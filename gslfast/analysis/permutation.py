"""Test whether a covariate or feature matters, by permuting it among the rows.

Counts in one row are seldom independent, whatever their dispersion, so only whole rows can be exchanged. The
statistic is that of a score test: how much the variable explains of the residuals of the fit without it. So
one fit serves all the permutations. A variable of the columns is tested on the transposed table.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import svds

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.options import TERM_OPTIONS, whole_number
from gslfast.common.text import suggestion
from gslfast.fitting import fit as fit_table
from gslfast.model.basis import Basis
from gslfast.model.likelihood import POISSON
from gslfast.result import cells
from gslfast.result.data import largest, observations_per_count
from gslfast.result.fit import Fit
from gslfast.result.uncertainty import PermutationTest
from gslfast.tables.variables import Variables

MAX_PERMUTATIONS = 1_000_000

_OPTIONS = ("row_covariates", "row_features", "column_covariates", "column_features")
_MOST_CELLS, _LEAST_COLUMNS = 25_000_000, 200  # a larger table is tested on its heaviest columns
_NUMBERS_AT_ONCE = 2_000_000
_NEGLIGIBLE = 1e-9


def permutation_test(
    fit: Fit, name: str, permutations: int = 999, *, seed: int | None = None
) -> PermutationTest:
    """Test one covariate or feature of a fit, given the others, by permuting it among the rows or columns.

    A factor is tested as a whole. The result has `statistic`, a pseudo-F, and `p_value`, which is at least
    1 / (permutations + 1). `seed` is by default the fit's.
    """
    if not isinstance(fit, Fit) or fit.is_layer:
        raise InputError("permutation_test takes the result of gslfast.fit")
    permutations = whole_number("permutations", permutations, 1, MAX_PERMUTATIONS)
    rng = np.random.default_rng(
        fit.options.seed if seed is None else whole_number("seed", seed, 0, 2**63 - 1)
    )
    option = _option_with(fit, name)
    side = option.partition("_")[0]
    used = (fit.row_marginal if side == "row" else fit.column_marginal).to_numpy() > 0

    frames = [getattr(fit.options, f"{side}_{kind}") for kind in ("covariates", "features")]
    others = np.hstack([_design(frame, len(used), without=name) for frame in frames])
    held = _unit_vectors(others[used])
    variable = _design(getattr(fit.options, option)[[name]], len(used))[used]
    tested = _new_directions(_unit_vectors(variable)[:, 1:], held)
    tested = tested[:, tested.any(axis=0)]
    residual_df = used.sum() - held.shape[1] - tested.shape[1]
    if not tested.size:
        raise InputError(f"{name!r} cannot be tested, since it is constant or the other variables hold it")
    if residual_df < 1:
        raise InputError(f"the table has too few {side}s to test {name!r} beside the other variables")

    residuals = _null_residuals(fit, option, others, used, held)
    explained = _explained(tested[None], residuals)
    batch = max(1, _NUMBERS_AT_ONCE // (max(residuals.shape) * tested.shape[1]))
    for done in range(0, permutations, batch):
        orders = [rng.permutation(len(tested)) for _ in range(min(batch, permutations - done))]
        # The tested variable's residuals on the others are exchangeable, though the variable is not.
        explained = np.append(explained, _explained(_new_directions(tested[orders], held), residuals))

    left = np.maximum((residuals**2).sum() - explained, np.finfo(float).tiny)
    statistics = explained / tested.shape[1] / (left / residual_df)
    as_large = np.count_nonzero(explained >= explained[0] * (1 - _NEGLIGIBLE))
    return PermutationTest(
        name=name,
        statistic=float(statistics[0]),
        p_value=float(as_large / len(statistics)),
        null_statistics=statistics[1:],
    )


def _option_with(fit: Fit, name: str) -> str:
    """Return the option that holds the variable of this name."""
    names = {
        option: list(frame) for option in _OPTIONS if (frame := getattr(fit.options, option)) is not None
    }
    holders = [option for option in names if name in names[option]]
    if len(holders) > 1:
        raise InputError(f"{name!r} is in both {holders[0]} and {holders[1]}; rename one of them")
    if holders:
        return holders[0]
    if not names:
        raise InputError(
            "permutation_test needs a fit with covariates or features of the rows or the columns"
        )
    known = [each for own in names.values() for each in own]
    raise InputError(
        f"the fit has no covariate or feature {name!r} of its rows or columns; {suggestion(name, known)}"
    )


def _design(frame: pd.DataFrame | None, lines: int, without: str | None = None) -> np.ndarray:
    """Return the design matrix of these variables, with dummies for factors, omitting `without`."""
    if frame is None:
        return np.zeros((lines, 0))
    return Variables(frame.drop(columns=without or [], errors="ignore")).design()


def _unit_vectors(columns: np.ndarray) -> np.ndarray:
    """Return orthonormal vectors that span the constant, which comes first, and these columns."""
    return Basis.of(columns).vectors / np.sqrt(len(columns))


def _new_directions(columns: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Return orthonormal vectors, or zeros, that span the part of (..., lines, d) outside `held`."""
    vectors, lengths, _ = np.linalg.svd(columns - held @ (held.T @ columns), full_matrices=False)
    return vectors * (lengths > 1e-7)[..., None, :]


def _explained(directions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the residuals' sum of squares along each set of orthonormal directions (sets, lines, d)."""
    sets, lines, _ = directions.shape
    components = directions.mT.reshape(-1, lines) @ residuals
    return (components.reshape(sets, -1) ** 2).sum(axis=1)


def _null_residuals(
    fit: Fit, option: str, others: np.ndarray, used: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Return the residuals that the variable in `option` might explain, with a row for each used line.

    They are weighted as the model would weigh the variable's effects. `held` spans the `others`.
    """
    side, _, kind = option.partition("_")
    across = "column" if side == "row" else "row"
    null = _null_fit(fit, side, across, others)
    marginal = (fit.column_marginal if side == "row" else fit.row_marginal).to_numpy()
    most = max(_MOST_CELLS // len(held), _LEAST_COLUMNS)
    columns = largest(marginal, min(most, int(np.count_nonzero(marginal))))
    block = (np.flatnonzero(used), columns) if side == "row" else (columns, np.flatnonzero(used))
    residuals = _pearson_residuals(null, *block)
    residuals = residuals if side == "row" else residuals.T
    residuals -= held @ (held.T @ residuals)
    lengths = np.linalg.norm(residuals, axis=0)
    residuals /= np.maximum(lengths, max(_NEGLIGIBLE * lengths.max(), np.finfo(float).tiny))

    opposite_features = getattr(fit.options, f"{across}_features")
    if kind == "features" and opposite_features is not None:  # it can act only through those
        return residuals @ _unit_vectors(_design(opposite_features, len(marginal))[columns])[:, 1:]
    if getattr(fit.options, f"{side}_features") is None:
        _damp_leading_dimensions(
            residuals, min(fit.k, (min(len(residuals) - held.shape[1], len(columns)) - 1) // 2)
        )
    return residuals


def _null_fit(fit: Fit, side: str, across: str, others: np.ndarray) -> Fit:
    """Fit k = 0, with all the side's other variables as covariates, and the model's further terms."""
    opposite = getattr(fit.options, f"{across}_covariates")
    names = ("exclude", "dispersion", "effective_n", "threads", *TERM_OPTIONS)
    options: dict[str, Any] = {name: getattr(fit.options, name) for name in names}
    options |= {"row_features": None, "column_features": None}
    options[f"{side}_covariates"] = others if others.size else None
    options[f"{across}_covariates"] = None if opposite is None else _design(opposite, len(opposite))
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the fit itself has given them
        return fit_table(fit.table, 0, **options)


def _pearson_residuals(fit: Fit, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a block of residuals over their deviations at the fit's dispersion, with 0 in excluded cells."""
    means = np.exp(cells.log_fitted(fit, rows, columns))
    variances = POISSON.variance(means, (fit.dispersion or 0.0) * observations_per_count(fit))
    residuals = (cells.counts(fit, rows, columns) - means) / np.sqrt(np.maximum(variances, 1e-100))
    return np.nan_to_num(residuals, copy=False)


def _damp_leading_dimensions(residuals: np.ndarray, k: int) -> None:
    """Shrink the k strongest dimensions of the residuals, in place, to the strength of the next.

    Free scores would take those up. Left as they are, a permutation's chance agreement with them would drown
    the variable's effect.
    """
    if k > 0 and residuals.any():
        left, strengths, right = svds(residuals, k + 1, rng=0)
        residuals -= left * (strengths - strengths.min()) @ right
