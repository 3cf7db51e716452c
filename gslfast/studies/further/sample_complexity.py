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
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Cases, Count, Grid, Samples
from gslfast.studies.tools import calculus, drawing, geometry

SECONDS = 1


class Settings(Cases):
    replicates: Count = 300
    samples: Grid[Samples] = [1_000, 3_000, 10_000, 30_000, 100_000, 1_000_000, 10_000_000]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        (n, m), k = case.shape, case.k
        truth = case.sample("planted", rank=k)
        exact = case.fit(truth).parameters
        constant = error_constant(truth, exact)
        for samples in settings.samples:
            fits = case.fit(case.sample("planted", rank=k, samples=samples))
            converged = fits.columns["status"] == "converged"
            # A row that was never drawn has no scores, and gets probability 0.
            log_q = np.nan_to_num(fits.parameters.log_q(), nan=-np.inf)
            yield case.frame(
                samples=samples,
                status=fits.columns["status"],
                kl_to_truth=np.where(converged, geometry.divergence(truth, log_q), np.nan),
                asymptotic_kl=(n * m - 1 - (n - 1 - k) * (m - 1 - k)) / (2 * samples),
                feature_error=np.where(converged, feature_error(fits.parameters, exact), np.nan),
                asymptotic_feature_error=constant / np.sqrt(samples),
            )


def feature_error(q: Parameters, exact: Parameters) -> np.ndarray:
    q = geometry.signed_like(q, exact)
    return geometry.relative_error(np.hstack([q.f, q.g]), np.hstack([exact.f, exact.g]))


def error_constant(truth: np.ndarray, exact: Parameters, step: float = 1e-6) -> np.ndarray:
    """The limit of √N times the features' root mean square error, from the influence of each cell."""
    (_, n, m), k, point = truth.shape, exact.f.shape[2], calculus.pack(exact)
    inverse_information = np.linalg.pinv(
        calculus.derivatives(truth, point, k)[1], rcond=1e-10, hermitian=True
    )
    variance = np.zeros(len(truth))
    for x, y in np.ndindex(n, m):
        nudged = (1 - step) * truth
        nudged[:, x, y] += step
        moved = point - (inverse_information @ calculus.gradient(nudged, exact)[:, :, None])[:, :, 0]
        influence = feature_error(geometry.gauged(calculus.unpack(moved, n, k), nudged), exact) / step
        variance += truth[:, x, y] * influence**2
    return np.sqrt(variance)


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    joint, features, left_out = drawing.panels(
        figure, "The distribution", "The features", "Left out", height=3
    )
    frame = frame.assign(is_left_out=~np.isfinite(frame.kl_to_truth))
    for group in drawing.by_case(frame).values():
        left_out.plot(100 * group.groupby("samples").is_left_out.mean(), marker="o", markersize=3)
    left_out.set(xscale="log", xlabel="sampled pairs N", ylabel="fits (%)")
    frame = frame[~frame.is_left_out]
    measures = (
        (joint, "kl_to_truth", "asymptotic_kl"),
        (features, "feature_error", "asymptotic_feature_error"),
    )
    for axes, measured, asymptotic in measures:
        for label, group in drawing.by_case(frame).items():
            drawing.band(axes, group, "samples", measured, label=label)
            theory = group.groupby("samples")[asymptotic].median()
            axes.plot(theory, "--", color="black", linewidth=0.8)
        axes.plot([], [], "--", color="black", linewidth=0.8, label="asymptotic")
        axes.set(xscale="log", yscale="log", xlabel="sampled pairs N")
    joint.set(ylabel="D(truth‖Q) (nats)")
    features.set(ylabel="relative error of (f, g)")
    drawing.legend(joint, below=True)
