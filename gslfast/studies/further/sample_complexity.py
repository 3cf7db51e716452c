"""The error of a fit against the number of sampled pairs

Pairs are drawn from a member of E_k and fitted at that k. The errors settle on the dashed lines, which are
theory with nothing fitted. (a) D(truth‖Q), beside d ÷ 2N for a model of d free parameters. (b) The relative
error of the gauged f and g, beside the 1 ÷ √N of the delta method. A line is the median and its band holds
80% of the converged fits. (c) The fits that are left out of both: an unbounded fit has no error to speak of,
since it depends on where the descent was ended.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.studies import Count, Grid, Samples
from gslfast.studies.lab import Lab
from gslfast.studies.settings import Cases
from gslfast.studies.tools import calculus, drawing, geometry

SECONDS = 1


class Settings(Cases):
    """Each of `samples` is a number of pairs to draw from the same planted tables."""

    replicates: Count = 300
    samples: Grid[Samples] = [1_000, 3_000, 10_000, 30_000, 100_000, 1_000_000, 10_000_000]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit samples of each size from members of E_k, and measure their errors beside the asymptotic ones."""
    for case in lab.cases(settings):
        rows, columns = case.shape
        degrees_of_freedom = (rows - 1 - case.k) * (columns - 1 - case.k)
        free_parameters = rows * columns - 1 - degrees_of_freedom
        truth = case.sample("planted", rank=case.k)
        true_q = case.fit(truth).parameters
        error_constant = asymptotic_error_constant(truth, true_q)
        for samples in settings.samples:
            fits = case.fit(case.sample("planted", rank=case.k, samples=samples))
            is_converged = fits.columns["status"] == "converged"
            # A row that was never drawn has no scores, and gets probability 0.
            log_q = np.nan_to_num(fits.parameters.log_q(), nan=-np.inf)
            yield case.frame(
                samples=samples,
                status=fits.columns["status"],
                kl_to_truth=np.where(is_converged, geometry.divergence(truth, log_q), np.nan),
                asymptotic_kl=free_parameters / (2 * samples),
                feature_error=np.where(is_converged, score_error(fits.parameters, true_q), np.nan),
                asymptotic_feature_error=error_constant / np.sqrt(samples),
            )


def score_error(q: Parameters, true_q: Parameters) -> np.ndarray:
    """Compute the relative error of each table's scores (f, g), once their signs match the true ones."""
    q = geometry.with_signs_of(q, true_q)
    return geometry.relative_error(geometry.stacked_scores(q), geometry.stacked_scores(true_q))


def asymptotic_error_constant(truth: np.ndarray, true_q: Parameters, step: float = 1e-6) -> np.ndarray:
    """Compute by the delta method the limit of √N times the root mean square of the scores' relative error.

    A cell's influence is the change in the scores when `step` of the probability is moved to that cell.
    """
    tables, rows, columns = truth.shape
    point = calculus.pack(true_q)
    _, hessian = calculus.derivatives(truth, point, true_q.k)
    inverse_hessian = np.linalg.pinv(hessian, rcond=1e-10, hermitian=True)
    variance = np.zeros(tables)
    for x, y in np.ndindex(rows, columns):
        perturbed = (1 - step) * truth
        perturbed[:, x, y] += step
        gradient = calculus.gradient(perturbed, true_q)
        newton_step = (inverse_hessian @ gradient[:, :, None])[:, :, 0]
        refitted = calculus.unpack(point - newton_step, rows, true_q.k)
        influence = score_error(geometry.in_standard_gauge(refitted, perturbed), true_q) / step
        variance += truth[:, x, y] * influence**2
    return np.sqrt(variance)


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the errors of Q and of the scores against N, and the share of fits that have no error to show."""
    titles = "The distribution", "The features", "Left out"
    kl_axes, score_axes, left_out_axes = drawing.add_panels(figure, *titles, height=3)
    frame = frame.assign(is_left_out=~np.isfinite(frame.kl_to_truth))
    measured = frame[~frame.is_left_out]

    _plot_errors(kl_axes, measured, "kl_to_truth", "asymptotic_kl")
    kl_axes.set(ylabel="D(truth‖Q) (nats)")
    drawing.add_legend(kl_axes, below=True)
    _plot_errors(score_axes, measured, "feature_error", "asymptotic_feature_error")
    score_axes.set(ylabel="relative error of (f, g)")

    for group in drawing.group_by_case(frame).values():
        left_out_axes.plot(100 * group.groupby("samples").is_left_out.mean(), **drawing.MARKED_LINE)
    left_out_axes.set(xscale="log", xlabel="sampled pairs N", ylabel="fits (%)")


def _plot_errors(axes: drawing.Axes, frame: pd.DataFrame, measured: str, asymptotic: str) -> None:
    """Plot against N the column `measured` as a band, and the column `asymptotic` as a dashed line."""
    for label, group in drawing.group_by_case(frame).items():
        drawing.plot_median_band(axes, group, "samples", measured, label=label)
        axes.plot(group.groupby("samples")[asymptotic].median(), **drawing.THEORY_LINE)
    axes.plot([], [], label="asymptotic", **drawing.THEORY_LINE)
    axes.set(xscale="log", yscale="log", xlabel="sampled pairs N")
