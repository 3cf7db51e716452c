"""Time against size, beside SciPy's L-BFGS-B and Adam in PyTorch: `python -m benchmarks.sizes [--quick]`."""

import argparse
import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import gslfast
from benchmarks.dense_peers import batched_adam, lbfgsb
from benchmarks.reporting import RESULTS, markdown, report, timed
from gslfast.families import sample
from gslfast.figures.style import paper_style, save_figure

K = 3
COUNTS_PER_CELL = 200
FAMILIES = {"planted": {"rank": K}, "dirichlet": {}}
# Each shape with its number of tables.
SIZES = {
    (8, 6): 2_000,
    (16, 16): 500,
    (32, 32): 100,
    (64, 64): 48,
    (128, 128): 16,
    (256, 256): 8,
    (512, 512): 4,
    (1_024, 1_024): 2,
    (2_000, 2_000): 1,
}
OWN, LBFGSB, ADAM = "gslfast, whole search", "L-BFGS-B, one start", "batched Adam, one start"
_MOST_TABLES_FOR_LBFGSB = 100  # it takes one at a time, so more would only take longer
_LEARNING_RATES = 0.01, 0.03, 0.1
_NEAR = 1e-3  # a fit is near the best if it falls short by less than this share of the gain


def draw(family: str, shape: tuple[int, int], tables: int) -> np.ndarray:
    """Draw tables of counts, with zeros raised to 1 so that every tool has an optimum to find."""
    samples = COUNTS_PER_CELL * shape[0] * shape[1]
    return np.maximum(sample(family, shape, tables, samples=samples, **FAMILIES[family]), 1)


def race(family: str, shape: tuple[int, int], tables: int) -> Iterator[dict[str, object]]:
    """Yield each tool's seconds a table, and the share of tables that it brings near the best fit."""
    stack = draw(family, shape, tables)
    gslfast.fit_many(stack, K, threads=1)  # loads the kernels
    fits, seconds = timed(partial(gslfast.fit_many, stack, K, threads=1))
    results = {OWN: (fits.kl.to_numpy(), seconds)}
    results[LBFGSB] = timed(lambda: np.array([lbfgsb(each, K) for each in stack[:_MOST_TABLES_FOR_LBFGSB]]))
    information = fits.mutual_information.to_numpy()
    if importlib.util.find_spec("torch"):
        results[ADAM] = _adam_at_its_best(stack, information)

    best = fits.kl.to_numpy(copy=True)
    for kl, _ in results.values():
        best[: len(kl)] = np.fmin(best[: len(kl)], kl)
    target = best + _NEAR * (information - best)
    for tool, (kl, seconds) in results.items():
        yield {
            "family": family,
            "rows": shape[0],
            "columns": shape[1],
            "tool": tool,
            "seconds": seconds / len(kl),
            "near": np.mean(kl <= target[: len(kl)]),
        }


def _adam_at_its_best(stack: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the kl and the seconds of the quickest learning rate that gains about as much as any."""
    import torch

    torch.set_num_threads(1)
    batched_adam(stack[:1, :8, :6], K, _LEARNING_RATES[-1])  # loads the optimiser
    runs = [timed(partial(batched_adam, stack, K, rate)) for rate in _LEARNING_RATES]
    gains = [np.mean(information - kl) for kl, _ in runs]
    good = [run for run, gain in zip(runs, gains, strict=True) if gain >= (1 - _NEAR) * np.nanmax(gains)]
    return min(good, key=lambda run: run[1])


def table_rows(results: pd.DataFrame) -> Iterator[list[str]]:
    """Yield a row for each family and size, with each peer's time as a multiple of gslfast's."""
    for (family, n, m), tools in results.groupby(["family", "rows", "columns"], sort=False):
        own, *peers = tools.itertuples()
        cells = [f"{peer.seconds / own.seconds:.2g}×; {peer.near:.0%}" for peer in peers]
        yield [f"{family} {n:,}×{m:,}", f"{1e3 * own.seconds:,.2f} ms; {own.near:.0%}", *cells]


def plot(results: pd.DataFrame) -> None:
    """Draw the time of a table against its side, with a panel for each family."""
    with paper_style():
        figure = Figure(figsize=(8, 3.8))
        panels = figure.subplots(1, len(FAMILIES), sharey=True)
        for panel, (family, of_family) in zip(panels, results.groupby("family", sort=False), strict=True):
            for tool, curve in of_family.groupby("tool", sort=False):
                panel.loglog(curve.rows, curve.seconds, "o-", markersize=4, label=tool)
            panel.set(title=f"{family} tables, k = {K}", xlabel="rows")
        panels[0].set_ylabel("seconds a table, on one thread")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        save_figure(figure, RESULTS / "sizes.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only up to 64 × 64")
    sizes = list(SIZES.items())[: 4 if parser.parse_args().quick else None]
    with threadpool_limits(1):
        results = pd.DataFrame(row for family in FAMILIES for size in sizes for row in race(family, *size))
    report("sizes", markdown(["tables", *results.tool.unique()], table_rows(results)))
    plot(results)


if __name__ == "__main__":
    main()
