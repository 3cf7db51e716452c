"""The error of a fit against the number of sampled pairs

Pairs are drawn from a member of E_k and fitted at that k. (a) D(truth‖Q), beside the asymptotic d ÷ 2N for a
model of d free parameters. (b) The relative error of the gauged f and g, beside the 1 ÷ √N of the delta
method, with its constant from each table's Fisher information. A line is the median and its band holds 80% of
the tables, unbounded fits included. The dashed lines are theory, with nothing fitted.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Cases, Count, Grid, Samples
from gslfast.studies.tools import calculus, drawing, geometry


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
            yield case.frame(
                samples=samples,
                status=fits.columns["status"],
                # A row that was never drawn has no scores, and gets probability 0.
                kl_to_truth=geometry.divergence(truth, np.nan_to_num(fits.parameters.log_q(), nan=-np.inf)),
                asymptotic_kl=(n * m - 1 - (n - 1 - k) * (m - 1 - k)) / (2 * samples),
                feature_error=feature_error(fits.parameters, exact),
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
    joint, features = drawing.panels(figure, "The distribution", "The features")
    measures = (
        (joint, "kl_to_truth", "asymptotic_kl"),
        (features, "feature_error", "asymptotic_feature_error"),
    )
    for axes, measured, asymptotic in measures:
        for label, group in drawing.by_case(frame).items():
            drawing.band(axes, group, "samples", measured, label=label)
            [theory] = axes.plot(
                group.groupby("samples")[asymptotic].median(), "--", color="black", linewidth=0.8
            )
        theory.set_label("asymptotic")
        axes.set(xscale="log", yscale="log", xlabel="sampled pairs N")
    joint.set(ylabel=r"$D(\mathrm{truth}\,\|\,Q)$ (nats)")
    features.set(ylabel="relative error of (f, g)")
    drawing.legend(joint)
