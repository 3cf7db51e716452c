"""Choose what the figures of a fit show."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gslfast.common.errors import InputError
from gslfast.common.text import elided, shortened, suggestion
from gslfast.figures.biplot import FeatureScores, LabelledScores, draw_biplot, draw_score_lines
from gslfast.figures.residuals import draw_residuals
from gslfast.figures.ridge_path import draw_ridge_path
from gslfast.result import cells
from gslfast.result.data import NEGLIGIBLE_PHI, FitData, largest
from gslfast.result.uncertainty import Bootstrap, confidence_ellipses
from gslfast.tables.labels import is_unlabelled, label_positions
from gslfast.tables.variables import as_variable, is_factor

_LONGEST_LABEL = 32
_LONGEST_TICK = 60  # beside an axis there is more room
_MOST_LINES = 50  # of a side, in a figure that gives each its own line
_MOST_POINT_LABELS = 40  # of a side, on a map
_MOST_FEATURES = 20
_MOST_COLOURS = 18
# A side with more lines than this is labelled only if its leading lines stand out: if they contribute half of
# phi, or ten times their equal share. Marker genes do, and cells do not.
_MANY_LINES, _LEADING_LINES = 100, 30


def biplot(
    fit: FitData, bootstrap: Bootstrap | None, dimensions: Any, only: str | None, colour: Any
) -> Figure:
    """Draw the scores in one or two dimensions, with the labels of the lines that contribute most."""
    chosen = _dimensions(fit, dimensions)
    if only not in (None, "rows", "columns"):
        raise InputError(f"only must be 'rows' or 'columns', not {only!r}")
    if bootstrap is not None and not (isinstance(bootstrap, Bootstrap) and bootstrap.fit.f.equals(fit.f)):
        raise InputError("this bootstrap belongs to another fit")
    sides = ["row", "column"]
    if only or fit.options.equal_scores:
        sides = ["column" if only == "columns" else "row"]
    colours = {} if colour is None else _colours(fit, colour)
    points = [_labelled_scores(fit, side, chosen, bootstrap, colours.get(side)) for side in sides]

    title = _title(fit, "Scores")
    if bootstrap is not None:
        regions = "intervals" if len(chosen) == 1 else "ellipses"
        title += f", with {100 * bootstrap.level:g}% confidence {regions}"
    axis_titles = [f"score in dimension {each} (φ = {fit.phi[each]:.3g})" for each in chosen]
    draw = draw_score_lines if len(chosen) == 1 else draw_biplot
    return draw(points, _feature_scores(fit, chosen), title, axis_titles)


def residual_map(fit: FitData, kind: str) -> Figure:
    """Draw the residuals of the rows and columns with the largest totals."""
    rows, columns = largest(fit.row_marginal, _MOST_LINES), largest(fit.column_marginal, _MOST_LINES)
    residuals = cells.residuals(fit, kind, rows, columns)
    axis_titles = []
    for labels, shown, side in ((fit.table.rows, rows, "row"), (fit.table.columns, columns, "column")):
        axis_title = _side_name(labels, side)
        if len(shown) < len(labels):
            axis_title += f": the {len(shown)} heaviest of {len(labels):,}"
        axis_titles.append(axis_title)
    residuals.index = shortened(residuals.index, _LONGEST_LABEL)
    residuals.columns = shortened(residuals.columns, _LONGEST_LABEL)
    # Pearson and deviance residuals of counts are about standard normal, so small ones should look small.
    least_limit = 3.0 if fit.deviance is not None and kind != "raw" else 1e-9
    return draw_residuals(residuals, _title(fit, f"{kind.capitalize()} residuals"), axis_titles, least_limit)


def ridge_plot(fit: FitData) -> Figure:
    """Draw the held-out loss at each value that ridge="auto" tried."""
    if fit.ridge_path is None:
        raise InputError("only a fit with ridge='auto', at k from 1, has a ridge path to draw")
    return draw_ridge_path(fit.ridge_path, fit.ridge, f"The choice of the ridge at k = {fit.k}")


def _labelled_scores(
    fit: FitData, side: Any, dimensions: list[int], bootstrap: Bootstrap | None, colour_by: pd.Series | None
) -> LabelledScores:
    """Gather what is drawn of the rows or the columns, without the empty ones."""
    name, marginal = ("f", fit.row_marginal) if side == "row" else ("g", fit.column_marginal)
    scores, is_line = getattr(fit, name)[dimensions], len(dimensions) == 1
    used = np.flatnonzero(marginal > 0)
    shares = fit.contributions(side)[dimensions].fillna(0).to_numpy()[used] @ fit.phi[dimensions].to_numpy()
    named = _lines_to_name(shares, _MOST_LINES if is_line else _MOST_POINT_LABELS)

    title = "rows and columns" if fit.options.equal_scores else _side_name(scores.index, side)
    if is_line and 0 < len(named) < len(used):
        title += f": the {len(named)} of {len(used):,} that contribute most"
    labels = np.array(shortened(scores.index, _LONGEST_TICK if is_line else _LONGEST_LABEL), dtype=object)
    points = LabelledScores(title, labels[used], scores.to_numpy()[used], named)
    if colour_by is not None:
        points.colour_by = colour_by.iloc[used]
    if bootstrap is not None and is_line:
        points.intervals = getattr(bootstrap, name)[dimensions[0]][["low", "high"]].to_numpy()[used]
    elif bootstrap is not None:
        points.ellipses = confidence_ellipses(bootstrap, name, dimensions)[used]
    return points


def _lines_to_name(shares: np.ndarray, most: int) -> np.ndarray:
    """Return the positions of the lines that contribute most, or none if among many none stands out."""
    order = np.argsort(-shares, kind="stable")
    enough = min(0.5, 10 * _LEADING_LINES / len(shares)) * shares.sum()
    if len(shares) > _MANY_LINES and shares[order[:_LEADING_LINES]].sum() <= enough:
        return order[:0]
    return order[:most]


def _feature_scores(fit: FitData, dimensions: list[int]) -> FeatureScores | None:
    """Relate each feature to the scores of its side, under the marginal. Return None without features.

    A map shows a factor by the mean scores of its levels. A single dimension shows their correlations.
    """
    correlations, centroids = {}, {}
    for features, scores, marginal in (
        (fit.options.row_features, fit.f, fit.row_marginal),
        (fit.options.column_features, fit.g, fit.column_marginal),
    ):
        if features is None:
            continue
        weights, values = marginal.to_numpy(), scores[dimensions].fillna(0).to_numpy()
        for name, column in features.items():
            if not is_factor(column.dtype):
                correlations[name] = _correlations(column.to_numpy(), values, weights)
                continue
            for level in column[weights > 0].unique():
                label, has_level = f"{name}[{level}]", (column == level).to_numpy()
                if len(dimensions) == 1:
                    correlations[label] = _correlations(has_level, values, weights)
                else:
                    centroids[label] = np.average(values, axis=0, weights=weights * has_level)
    if not (correlations or centroids):
        return None
    return FeatureScores(_longest(correlations, dimensions), _longest(centroids, dimensions))


def _correlations(variable: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted correlation of a variable with each dimension, or 0 where either is constant."""
    covariances = np.cov(variable, scores.T, aweights=weights, ddof=0)
    deviations = np.sqrt(np.diag(covariances))
    return covariances[0, 1:] / np.maximum(deviations[0] * deviations[1:], np.finfo(float).tiny)


def _longest(vectors: dict[str, np.ndarray], dimensions: list[int]) -> pd.DataFrame:
    """Return the 20 longest of these vectors as a data frame, with a row for each shortened name."""
    frame = pd.DataFrame(list(vectors.values()), shortened(vectors, _LONGEST_LABEL), dimensions, float)
    return frame.iloc[largest((frame**2).sum(axis=1), _MOST_FEATURES)]


def _colours(fit: FitData, colour: Any) -> dict[str, pd.Series]:
    """Return the values that colour one side, in its order, under that side's name.

    They are for the rows, unless only the columns have such a variable or such labels.
    """
    if isinstance(colour, str):
        colour, side = _named_variable(fit, colour)
    else:
        if np.ndim(colour) != 1:
            raise InputError("colour must be a name, a Series or a list with a value for each row")
        colour = pd.Series(colour, name=getattr(colour, "name", None) or "colour")
        given = colour.index.astype(str)
        rows, columns = (labels.astype(str).isin(given).all() for labels in (fit.f.index, fit.g.index))
        side = "column" if columns and not rows and not is_unlabelled(colour.index) else "row"
        labels = fit.table.rows if side == "row" else fit.table.columns
        colour = colour.iloc[label_positions(colour.index, labels, side, "colour")]
    if colour.dtype.kind == "b":
        colour = colour.astype("category")
    values = pd.Series(as_variable(colour, "colour"), name=elided(colour.name, _LONGEST_LABEL))
    if not is_factor(values.dtype):
        return {side: values.where(np.isfinite(values))}
    levels = values.cat.categories
    commonest = levels[largest(values.value_counts(sort=False), _MOST_COLOURS)]
    return {
        side: values.cat.set_categories(commonest).cat.rename_categories(shortened(commonest, _LONGEST_LABEL))
    }


def _named_variable(fit: FitData, name: str) -> tuple[pd.Series, str]:
    """Find a covariate, feature or annotation by its name, and return it with its side."""
    known: list[str] = []
    for side in ("row", "column"):
        frames = [getattr(fit.options, f"{side}_{kind}") for kind in ("covariates", "features")]
        for frame in [*frames, getattr(fit.table, f"{side}_annotations")]:
            if frame is not None and name in frame:
                return frame[name], side
            if frame is not None:
                known += map(str, frame.columns)
    advice = suggestion(name, dict.fromkeys(known)) if known else "give its values as a Series"
    raise InputError(
        f"colour names {name!r}, but the fit has no such covariate, feature or annotation; {advice}"
    )


def _side_name(labels: pd.Index, side: str) -> str:
    """Return the name of these labels for a figure, or else "rows" or "columns"."""
    return f"{side}s" if labels.name is None else elided(labels.name, _LONGEST_LABEL)


def _title(fit: FitData, subject: str) -> str:
    """Write a figure's title from its subject, k, any ridge, and the status unless it is converged."""
    title = f"{subject} at k = {fit.k}"
    if fit.ridge:
        title += f", ridge {fit.ridge:.3g}"
    if fit.status != "converged":
        title += f" ({fit.status})"
    return title


def _dimensions(fit: FitData, dimensions: Any) -> list[int]:
    """Check the dimensions to draw. By default they are the first two that the fit uses."""
    if fit.k == 0:
        raise InputError("a fit at k = 0 has no scores to draw")
    if dimensions is None:
        return [1, 2] if fit.k > 1 and fit.phi[2] > NEGLIGIBLE_PHI else [1]
    chosen = np.atleast_1d(dimensions).tolist()
    exist = all(each in range(1, fit.k + 1) for each in chosen)
    if not exist or len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen):
        raise InputError(
            f"dimensions must be one or two different numbers from 1 to {fit.k}, not {dimensions!r}"
        )
    return [int(each) for each in chosen]
