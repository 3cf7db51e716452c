"""What the figures of a fit show. Matplotlib is imported only when one is drawn."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gslfast.errors import InputError
from gslfast.result import cells
from gslfast.result.data import NEGLIGIBLE_PHI, FitData, heaviest
from gslfast.result.uncertainty import Bootstrap
from gslfast.text import printable, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_LONGEST_LABEL = 32
_LONGEST_TICK = 60  # beside an axis there is more room
_MOST_LINES = 50


def biplot(fit: FitData, bootstrap: Bootstrap | None, dimensions: Any, only: str | None) -> "Figure":
    from gslfast.figures.biplot import LabelledScores, draw_biplot, draw_score_lines

    chosen = _dimensions(fit, dimensions)
    if only not in (None, "rows", "columns"):
        raise InputError(f"only must be 'rows' or 'columns', not {only!r}")
    if bootstrap is not None and not bootstrap.fit.f.equals(fit.f):
        raise InputError("this bootstrap belongs to another fit")
    sides, longest = [], _LONGEST_TICK if len(chosen) == 1 else _LONGEST_LABEL
    for name, noun, marginal in (("f", "rows", fit.row_marginal), ("g", "columns", fit.column_marginal)):
        scores = getattr(fit, name)
        shown = np.flatnonzero(marginal > 0)
        title = noun if scores.index.name is None else shortened([scores.index.name], _LONGEST_LABEL)[0]
        if len(chosen) == 1 and len(shown) > _MOST_LINES:
            title = f"{title}: the {_MOST_LINES} heaviest of {len(shown):,}"
            shown = heaviest(marginal, _MOST_LINES)
        points = LabelledScores(
            title="rows and columns" if fit.options.equal_scores else title,
            labels=np.array(shortened(scores.index, longest), dtype=object)[shown],
            scores=scores[chosen].to_numpy()[shown],
            masses=marginal.to_numpy()[shown],
        )
        if bootstrap is not None and len(chosen) == 1:
            points.intervals = getattr(bootstrap, name)[chosen[0]][["low", "high"]].to_numpy()[shown]
        elif bootstrap is not None:
            points.ellipses = confidence_ellipses(bootstrap, name, chosen)[shown]
        sides.append(points)
    title = _title(fit, "Scores")
    if bootstrap is not None:
        title += (
            f", with {100 * bootstrap.level:g}% confidence {'intervals' if len(chosen) == 1 else 'ellipses'}"
        )
    axis_titles = [f"f and g in dimension {each} (φ = {fit.phi[each]:.3g})" for each in chosen]
    draw = draw_score_lines if len(chosen) == 1 else draw_biplot
    shown_sides = [sides[only == "columns"]] if only or fit.options.equal_scores else sides
    return draw(shown_sides, title, axis_titles)


def residual_map(fit: FitData, kind: str) -> "Figure":
    from gslfast.figures.residuals import draw_residuals

    rows, columns = heaviest(fit.row_marginal, _MOST_LINES), heaviest(fit.column_marginal, _MOST_LINES)
    residuals = cells.residuals(fit, kind, rows, columns)
    axis_titles = []
    for labels, shown, noun in ((fit.table.rows, rows, "rows"), (fit.table.columns, columns, "columns")):
        name = noun if labels.name is None else printable(labels.name)[:_LONGEST_LABEL]
        axis_titles.append(
            name + f": the {len(shown)} heaviest of {len(labels):,}" * (len(shown) < len(labels))
        )
    residuals.index, residuals.columns = (shortened(each, _LONGEST_LABEL) for each in residuals.axes)
    # Pearson and deviance residuals of counts are about standard normal, so small ones should look small.
    least_limit = 3.0 if fit.deviance is not None and kind != "raw" else 1e-9
    return draw_residuals(residuals, _title(fit, f"{kind.capitalize()} residuals"), axis_titles, least_limit)


def ridge_plot(fit: FitData) -> "Figure":
    from gslfast.figures.ridge_path import draw_ridge_path

    if fit.ridge_path is None:
        raise InputError("only a fit with ridge='auto', at k from 1, has a ridge path to draw")
    return draw_ridge_path(fit.ridge_path, fit.ridge, f"The choice of the ridge at k = {fit.k}")


def confidence_ellipses(bootstrap: Bootstrap, side: str, dimensions: list[int]) -> np.ndarray:
    """For each row of "f" or "g", the matrix that maps the unit circle to its confidence ellipse."""
    draws = bootstrap.draws[side][bootstrap.status == "converged"][:, :, np.subtract(dimensions, 1)]
    errors = (draws - getattr(bootstrap.fit, side)[dimensions].to_numpy()).transpose(1, 0, 2)
    known = np.maximum(np.isfinite(errors[:, :, 0]).sum(axis=1), 1)
    errors = np.nan_to_num(errors)
    # About the estimate, not the replicates' mean, so that bias widens the ellipse.
    variances, axes = np.linalg.eigh(errors.mT @ errors / known[:, None, None])
    return axes * np.sqrt(-2 * math.log1p(-bootstrap.level) * np.maximum(variances, 0))[:, None, :]


def _title(fit: FitData, subject: str) -> str:
    ridge = f", ridge {fit.ridge:.4g}" * bool(fit.ridge)
    return f"{subject} at k = {fit.k}{ridge}" + f" ({fit.status})" * (fit.status != "converged")


def _dimensions(fit: FitData, dimensions: Any) -> list[int]:
    if fit.k == 0:
        raise InputError("a fit at k = 0 has no scores to draw")
    if dimensions is None:
        return [1, 2] if fit.k > 1 and fit.phi[2] > NEGLIGIBLE_PHI else [1]
    chosen = np.atleast_1d(dimensions).tolist()
    if (
        not all(each in range(1, fit.k + 1) for each in chosen)
        or not 1 <= len(set(chosen)) == len(chosen) <= 2
    ):
        raise InputError(
            f"dimensions must be one or two different numbers from 1 to {fit.k}, not {dimensions!r}"
        )
    return [int(each) for each in chosen]
