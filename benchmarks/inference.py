"""Measure how often intervals, tests and choices are right, and how well the default ridge predicts.

Survey tables are drawn from fits to the shipped examples. Clumped tables are 40 × 20 and of rank 2, with
about 20 counts a cell. Each is analysed with no options. The limits are the truth and the nominal rates.
The parts on real tables need GSLFAST_DATA. Nothing is timed, so the tables are shared among the cores.
"""

import argparse
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

import gslfast
from benchmarks.reporting import markdown, report
from gslfast.common.options import usable_cores
from gslfast.result.data import total
from gslfast.result.uncertainty import confidence_ellipses

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # `map`, or that of a pool of processes

EXAMPLES = Path(gslfast.__file__).parent / "data"
SURVEYS = [
    ("mental_health", 1, {}),
    ("caith", 2, {}),
    ("hair_eye", 1, {}),
    ("occupational_status", 1, {"exclude": "diagonal"}),
]
DISPERSIONS = (0, 0.1, 0.5)
KINDS = ["phi", "f", "g", "mu, nu", "ellipses"]
REAL_TABLES = [
    ("overdispersed/mite.csv", 2),
    ("models/hspider.csv", 2),
    ("large/bci.mtx.gz", 10),
    ("large/pbmc.mtx.gz", 10),
    ("large/kjv_bigram.mtx.gz", 10),
]
TABLES, REPLICATES = 200, 200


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


def _shares(samples: Iterable[dict[str, np.ndarray]]) -> dict[str, float]:
    """Pool the results of `covered` into a share for each kind of region."""
    pooled = defaultdict(list)
    for sample in samples:
        for kind, is_held in sample.items():
            pooled[kind] += list(is_held)
    return {kind: float(np.mean(is_held)) for kind, is_held in pooled.items()}


def _covered_in_survey(truth: gslfast.Fit, replicates: int, seed: int) -> dict[str, np.ndarray]:
    q = truth.joint()
    counts = np.random.default_rng(seed).multinomial(round(total(truth)), q.to_numpy().ravel())
    table = pd.DataFrame(counts.reshape(q.shape), q.index, q.columns)
    return covered(truth, gslfast.fit(table, truth.k, exclude=truth.options.exclude), replicates, seed)


def survey_coverage(truth: gslfast.Fit, samples: int, replicates: int, mapped: Map = map) -> dict[str, float]:
    """Return the share of 95% regions that hold the truth, in samples of the table's size from a fit."""
    return _shares(mapped(partial(_covered_in_survey, truth, replicates), range(samples)))


def _covered_in_clumps(dispersion: float, replicates: int, seed: int, **design: Any) -> dict[str, np.ndarray]:
    counts, means = clumped_table(seed, dispersion, **design)
    truth = gslfast.fit(means, 2, starts=1, dispersion=0)
    return covered(truth, gslfast.fit(counts, 2), replicates, seed)


def clumped_coverage(
    dispersion: float, seeds: range, replicates: int, mapped: Map = map, **design: Any
) -> dict[str, float]:
    """Return the share of 95% regions that hold the truth, in clumped tables."""
    return _shares(mapped(partial(_covered_in_clumps, dispersion, replicates, **design), seeds))


def chosen_k(seed: int, dispersion: float) -> int:
    """Return the k from 0 to 6 with the least held-out loss."""
    return int(gslfast.choose_k(clumped_table(seed, dispersion)[0], 6)["held_out_kl"].idxmin())


def ridge_regrets(seed: int, dispersion: float) -> list[float]:
    """Return the divergence from the truth at k = 6 with ridge="auto", and by default, over the least."""
    counts, means = clumped_table(seed, dispersion)
    p = means / means.sum()

    def divergence(fit: gslfast.Fit) -> float:
        return float((p * np.log(p / fit.joint().to_numpy())).sum())

    chosen = gslfast.fit(counts, 6, ridge="auto")
    _, least = best_ridge(
        lambda ridge: divergence(gslfast.fit(counts, 6, ridge=ridge, starts=1)), chosen.ridge
    )
    return [divergence(chosen) / least, divergence(gslfast.fit(counts, 6)) / least]


def best_ridge(loss: Callable[[float], float], first: float) -> tuple[float, float]:
    """Walk through the powers of two from near `first` until both neighbours lose more.

    Return that ridge and its loss.
    """
    loss, ridge = cache(loss), 2.0 ** round(np.log2(first))
    while (better := min(ridge, ridge / 2, ridge * 2, key=loss)) != ridge:
        ridge = better
    return ridge, loss(ridge)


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


def mite_verdicts(folder: Path, seed: int) -> list[bool]:
    """Return whether the permutation test, and whether AIC, takes a random variable of the sites for real."""
    mite = gslfast.read_table(folder / "overdispersed/mite.csv")
    noise = pd.Series(np.random.default_rng(seed).normal(size=len(mite.rows)), mite.rows, name="noise")
    as_covariate = gslfast.fit(mite, 0, row_covariates=noise)
    as_feature = gslfast.fit(mite, 1, row_features=noise)
    null_aic = gslfast.fit(mite, 0).aic
    verdicts = []
    for fit in (as_covariate, as_feature):
        verdicts += [gslfast.permutation_test(fit, "noise", seed=seed).p_value <= 0.05, fit.aic < null_aic]
    return verdicts


def default_ridge_row(folder: Path, case: tuple[str, int]) -> list[object]:
    """Hold out a fifth of a real table's counts, and compare the default ridge with the best power of two."""
    path, k = folder / case[0], case[1]
    values = scipy.io.mmread(path) if path.suffix == ".gz" else pd.read_csv(path, index_col=0).to_numpy()
    counts = sparse.coo_array(values)
    held = np.random.default_rng(0).binomial(counts.data.astype(int), 0.2)
    training = sparse.csr_array((counts.data - held, counts.coords), counts.shape)

    def gain(fit: gslfast.Fit) -> float:
        """Return the gain over independence, in nats a held-out count of the lines that have scores."""
        rows, columns = counts.coords
        products = np.einsum("cd,cd->c", fit.f.to_numpy()[rows], fit.g.to_numpy()[columns])
        log_ratios = products - fit.alpha.to_numpy()[rows] - fit.beta.to_numpy()[columns]
        is_scored = np.isfinite(log_ratios)
        return float(np.average(log_ratios[is_scored], weights=held[is_scored]))

    def loss(ridge: float) -> float:
        return -gain(gslfast.fit(training, k, ridge=ridge, starts=1, tolerance=1e-7))

    default = gslfast.fit(training, k)
    best, least = best_ridge(loss, default.ridge)
    share = gain(default) / -least
    return [
        path.name.partition(".")[0],
        k,
        default.status,
        f"{default.ridge:.2g}",
        f"{best:g}",
        f"{share:.1%}",
    ]


def _percentages(shares: dict[str, float]) -> list[str]:
    return [f"{shares[kind]:.1%}" if kind in shares else "" for kind in KINDS]


def surveys(seeds: range, mapped: Map) -> Iterator[str]:
    """Tabulate the coverage in samples from fits to the shipped tables."""
    rows = []
    for name, k, options in SURVEYS:
        truth = gslfast.fit(EXAMPLES / f"{name}.csv", k, **options)
        rows.append([name, k, *_percentages(survey_coverage(truth, len(seeds), REPLICATES, mapped))])
    return markdown([f"95% regions, in {len(seeds)} samples of", "k", *KINDS], rows)


def coverage(seeds: range, mapped: Map) -> Iterator[str]:
    """Tabulate the coverage in clumped tables."""
    rows = [[each, *_percentages(clumped_coverage(each, seeds, REPLICATES, mapped))] for each in DISPERSIONS]
    return markdown([f"95% regions, in {len(seeds)} tables of dispersion", *KINDS], rows)


def choose_k(seeds: range, mapped: Map) -> Iterator[str]:
    """Tabulate how many clumped tables get each k."""
    rows = []
    for dispersion in DISPERSIONS:
        ks = list(mapped(partial(chosen_k, dispersion=dispersion), seeds))
        rows.append([dispersion, *np.bincount(ks, minlength=7)])
    return markdown(["dispersion", *(f"k = {k}" for k in range(7))], rows)


def auto(seeds: range, mapped: Map) -> Iterator[str]:
    """Tabulate the median of `ridge_regrets`."""
    rows = []
    for dispersion in DISPERSIONS:
        regrets = list(mapped(partial(ridge_regrets, dispersion=dispersion), seeds))
        rows.append([dispersion, *(f"{ratio:.2f}×" for ratio in np.median(regrets, axis=0))])
    return markdown(["dispersion", 'divergence with "auto", over the best ridge\'s', "by default"], rows)


def tests(seeds: range, mapped: Map) -> Iterator[str]:
    """Tabulate how often a random variable passes for a real one in clumped tables."""
    rows = []
    for dispersion in DISPERSIONS:
        verdicts = list(mapped(partial(noise_verdicts, dispersion=dispersion), seeds))
        rows.append([dispersion, *(f"{rate:.1%}" for rate in np.mean(verdicts, axis=0))])
    return markdown(["dispersion", "noise passes the permutation test at 5%", "AIC prefers it"], rows)


def mite(seeds: range, mapped: Map) -> Iterator[str]:
    """Tabulate how often a random variable of the sites passes for a real one in `mite`."""
    folder = Path(os.environ["GSLFAST_DATA"])
    rates = np.mean(list(mapped(partial(mite_verdicts, folder), seeds)), axis=0).reshape(2, 2)
    water = gslfast.read_covariates(folder / "overdispersed/mite_environment.csv", columns=["WatrCont"])
    rows = []
    for (option, k), (passes, is_preferred) in zip(
        (("row_covariates", 0), ("row_features", 1)), rates, strict=True
    ):
        fit = gslfast.fit(folder / "overdispersed/mite.csv", k, **{option: water})
        p_value = gslfast.permutation_test(fit, "WatrCont").p_value
        rows.append([option, k, f"{passes:.1%}", f"{is_preferred:.1%}", p_value])
    return markdown(["mite", "k", "noise passes the test at 5%", "AIC prefers it", "p of WatrCont"], rows)


def default_ridge(seeds: range, mapped: Map) -> Iterator[str]:
    """Tabulate the default ridge's share of the best held-out gain. A quick run takes the small tables."""
    cases = REAL_TABLES if len(seeds) >= TABLES else REAL_TABLES[:3]
    rows = mapped(partial(default_ridge_row, Path(os.environ["GSLFAST_DATA"])), cases)
    return markdown(["table", "k", "status", "default ridge", "best power of two", "share of its gain"], rows)


PARTS = {part.__name__: part for part in (surveys, coverage, choose_k, auto, tests, mite, default_ridge)}


def lines(names: Iterable[str], seeds: range, mapped: Map) -> Iterator[str]:
    """Run these parts, and yield their Markdown tables."""
    for name in names:
        if name in ("mite", "default_ridge") and not os.environ.get("GSLFAST_DATA"):
            yield f"The part {name} is skipped: GSLFAST_DATA is not set."
        else:
            yield from PARTS[name](seeds, mapped)
        yield ""


def _ignore_input_warnings() -> None:
    warnings.simplefilter("ignore", gslfast.InputWarning)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="run these parts")
    arguments = parser.parse_args()
    seeds = range(5 if arguments.quick else TABLES)
    _ignore_input_warnings()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which already fill the cores
    with ProcessPoolExecutor(usable_cores(), get_context("spawn"), _ignore_input_warnings) as pool:
        report("inference", lines(arguments.only, seeds, pool.map))


if __name__ == "__main__":
    main()
