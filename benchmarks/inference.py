"""Measure how often intervals, tests and choices are right, on tables whose truth is known.

Survey tables are drawn from fits to the shipped examples. Clumped tables are 40 × 20 and of rank 2, with
about 20 counts a cell. Each is analysed with no options. The limits are the truth and the nominal rates.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gslfast
from benchmarks.reporting import markdown, report
from gslfast.result.data import total
from gslfast.result.uncertainty import confidence_ellipses

EXAMPLES = Path(gslfast.__file__).parent / "data"
SURVEYS = [
    ("mental_health", 1, {}),
    ("caith", 2, {}),
    ("hair_eye", 1, {}),
    ("occupational_status", 1, {"exclude": "diagonal"}),
]
DISPERSIONS = (0, 0.1, 0.5)
KINDS = ["phi", "f", "g", "mu, nu", "ellipses"]
PARTS = ("surveys", "coverage", "choose_k", "auto", "tests")


def clumped_table(
    seed: int, dispersion: float, shape: tuple[int, int] = (40, 20), level: float = 2.3
) -> tuple[np.ndarray, np.ndarray]:
    """Draw negative-binomial counts of rank 2, and return them with their means. `level` is a log mean."""
    rng, (n, m) = np.random.default_rng([seed, round(1000 * dispersion)]), shape
    f, g = rng.normal(size=(n, 2)) * [0.8, 0.55], rng.normal(size=(m, 2)) * [0.8, 0.55]
    means = np.exp(rng.normal(0, 0.3, (n, 1)) + rng.normal(level, 0.5, m) + f @ g.T)
    rates = rng.gamma(1 / dispersion, dispersion * means) if dispersion else means
    return rng.poisson(rates).astype(float), means


def covered(truth: gslfast.Fit, fit: gslfast.Fit, replicates: int, seed: int) -> dict[str, np.ndarray]:
    """Bootstrap a fit, and return for each kind of region whether each one holds the truth."""
    if fit.status != "converged":
        return {"phi": np.zeros(truth.k, bool)}
    errors, held = gslfast.bootstrap(fit, replicates, seed=seed), defaultdict(list)
    held["phi"] += list(truth.phi.between(errors.phi["low"], errors.phi["high"]))
    signs = np.sign((fit.f * truth.f).sum())
    for name, kind in (("f", "f"), ("g", "g"), ("mu", "mu, nu"), ("nu", "mu, nu")):
        is_used = getattr(fit, name)[1].notna().to_numpy()
        true = (getattr(truth, name) * signs).to_numpy()
        low, high = (getattr(errors, name).xs(end, axis=1, level=1).to_numpy() for end in ("low", "high"))
        held[kind] += list(((low <= true) & (true <= high))[is_used].flat)
        if truth.k == 2 and name in ("f", "g"):
            offsets = (true - getattr(fit, name).to_numpy())[is_used, :, None]
            radii = np.linalg.pinv(confidence_ellipses(errors, name, [1, 2])[is_used]) @ offsets
            held["ellipses"] += list((radii**2).sum(axis=(1, 2)) <= 1)
    return {kind: np.array(each) for kind, each in held.items()}


def _shares(samples: list[dict[str, np.ndarray]]) -> dict[str, float]:
    kinds = [kind for kind in KINDS if any(kind in each for each in samples)]
    return {kind: np.concatenate([each[kind] for each in samples if kind in each]).mean() for kind in kinds}


def survey_coverage(truth: gslfast.Fit, samples: int, replicates: int) -> dict[str, float]:
    """Return the share of 95% regions that hold the truth, in samples of the table's size from a fit."""
    rng, q, found = np.random.default_rng(0), truth.joint(), []
    for seed in range(samples):
        counts = rng.multinomial(round(total(truth)), q.to_numpy().ravel()).reshape(q.shape)
        fit = gslfast.fit(pd.DataFrame(counts, q.index, q.columns), truth.k, exclude=truth.options.exclude)
        found.append(covered(truth, fit, replicates, seed))
    return _shares(found)


def clumped_coverage(dispersion: float, seeds: range, replicates: int, **design: Any) -> dict[str, float]:
    """Return the share of 95% regions that hold the truth, in clumped tables."""
    found = []
    for seed in seeds:
        counts, means = clumped_table(seed, dispersion, **design)
        truth = gslfast.fit(means, 2, starts=1, dispersion=0)
        found.append(covered(truth, gslfast.fit(counts, 2), replicates, seed))
    return _shares(found)


def chosen_k(seed: int, dispersion: float) -> int:
    """Return the k from 0 to 6 with the least held-out loss."""
    return int(gslfast.choose_k(clumped_table(seed, dispersion)[0], 6)["held_out_kl"].idxmin())


def ridge_regrets(seed: int, dispersion: float) -> list[float]:
    """Return the divergence from the truth at k = 6 with ridge="auto", and by default, over the least."""
    counts, means = clumped_table(seed, dispersion)
    p = means / means.sum()

    def divergence(ridge: Any, **options: Any) -> float:
        return float((p * np.log(p / gslfast.fit(counts, 6, ridge=ridge, **options).joint())).sum(axis=None))

    least = min(divergence(2.0**power, starts=1) for power in range(1, 10))
    return [divergence("auto") / least, divergence(None) / least]


def noise_verdicts(seed: int, dispersion: float) -> list[bool]:
    """Return whether the permutation test, and whether AIC, takes a random variable for a real one.

    The variable goes with a real covariate, so the test must allow for that.
    """
    counts, means = clumped_table(seed, dispersion)
    real = gslfast.fit(means, 1, starts=1, dispersion=0).mu[1]
    sheet = pd.DataFrame({"real": real, "noise": real + np.random.default_rng(seed).normal(size=len(real))})
    without, fit = (gslfast.fit(counts, 1, row_covariates=each) for each in (sheet[["real"]], sheet))
    is_preferred = fit.aic is not None and without.aic is not None and fit.aic < without.aic
    return [gslfast.permutation_test(fit, "noise", 199).p_value <= 0.05, is_preferred]


def _percentages(shares: dict[str, float]) -> list[str]:
    return [f"{shares[kind]:.1%}" if kind in shares else "" for kind in KINDS]


def lines(part: str, seeds: range, replicates: int) -> Iterator[str]:
    """Run one part on this many tables, and yield its Markdown table."""
    title = f"dispersion: {len(seeds)} tables each"
    if part == "surveys":
        fits = {name: gslfast.fit(EXAMPLES / f"{name}.csv", k, **options) for name, k, options in SURVEYS}
        rows: Any = (
            [name, fit.k, *_percentages(survey_coverage(fit, len(seeds), replicates))]
            for name, fit in fits.items()
        )
        yield from markdown([f"95% regions, in {len(seeds)} samples of", "k", *KINDS], rows)
    elif part == "coverage":
        rows = ([each, *_percentages(clumped_coverage(each, seeds, replicates))] for each in DISPERSIONS)
        yield from markdown([title, *KINDS], rows)
    elif part == "choose_k":
        rows = (
            [each, *np.bincount([chosen_k(seed, each) for seed in seeds], minlength=7)]
            for each in DISPERSIONS
        )
        yield from markdown([title, *(f"k = {k}" for k in range(7))], rows)
    elif part == "auto":
        medians = (np.median([ridge_regrets(seed, each) for seed in seeds], axis=0) for each in DISPERSIONS)
        rows = (
            [each, *(f"{ratio:.2f}×" for ratio in own)]
            for each, own in zip(DISPERSIONS, medians, strict=True)
        )
        yield from markdown([title, 'divergence with "auto", over the best ridge\'s', "by default"], rows)
    else:
        rates = (np.mean([noise_verdicts(seed, each) for seed in seeds], axis=0) for each in DISPERSIONS)
        rows = (
            [each, *(f"{rate:.1%}" for rate in own)] for each, own in zip(DISPERSIONS, rates, strict=True)
        )
        yield from markdown([title, "noise passes the permutation test at 5%", "AIC prefers it"], rows)
    yield ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", choices=PARTS, help="run one part")
    arguments = parser.parse_args()
    tables, replicates = (5, 100) if arguments.quick else (200, 200)
    parts = [arguments.only] if arguments.only else PARTS
    with warnings.catch_warnings(action="ignore", category=gslfast.InputWarning):
        report("inference", (line for part in parts for line in lines(part, range(tables), replicates)))


if __name__ == "__main__":
    main()
