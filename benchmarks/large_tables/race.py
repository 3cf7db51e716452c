"""kl against time for every tool, on the same threads and by the same scorer."""

import importlib
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gslfast
from benchmarks.large_tables.common import K, Model, Scorer, load, print_table
from benchmarks.large_tables.peers import PEERS, OutOfTimeError, Stopwatch
from benchmarks.reporting import RESULTS

BEST_KNOWN = {"kjv_cooc": 0.2237413, "pbmc": 0.561390}  # lowered by any tool that does better
Curve = list[tuple[float, float]]  # seconds and kl


def report(threads: int, quick: bool) -> None:
    frames, seconds = [], 1 if quick else 60
    for name, known in BEST_KNOWN.items():
        counts = load(name, quick)
        score = Scorer(counts)
        curves = {peer: curve for peer in PEERS if (curve := _peer(peer, counts, score, seconds, threads))}
        gslfast.fit(counts, K, threads=threads, max_iterations=1)  # loads the kernels
        fit, last = _timed_fit(counts, score, threads=threads)
        best = min(np.inf if quick else known, last[1], *(kl for curve in curves.values() for _, kl in curve))
        target = best + 0.001 * (score.information - best)
        curves = {"gslfast": [*_cut_short(counts, score, fit, target, threads), last], **curves}
        title = (
            f"{name}: {threads} threads, target {target:.7f}; gslfast ends {fit.status} in {last[0]:.2f} s"
        )
        _print(title, curves, target, seconds)
        for tool, curve in curves.items():
            frame = pd.DataFrame(curve, columns=["seconds", "kl"])
            frames.append(
                frame.assign(table=name, tool=tool, gap=(frame.kl - best) / (score.information - best))
            )
    RESULTS.mkdir(exist_ok=True)
    results = pd.concat(frames)
    results.to_csv(RESULTS / "large_tables.csv", index=False)
    plot(results)


def _peer(name: str, counts: Any, score: Scorer, seconds: float, threads: int) -> Curve:
    run, module = PEERS[name]
    try:
        importlib.import_module(module)
    except ImportError as error:
        print(f"Skipped {name}: {error}.")
        return []
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    with threadpool_limits(threads), np.errstate(all="ignore"):
        stopwatch = Stopwatch(seconds)
        with suppress(OutOfTimeError):
            run(counts, stopwatch)
        return [(at, score(model)) for at, model in stopwatch.kept]


def _timed_fit(counts: Any, score: Scorer, **options: Any) -> tuple[Any, tuple[float, float]]:
    began = time.perf_counter()
    fit = gslfast.fit(counts, K, **options)
    seconds = time.perf_counter() - began
    a, b = np.log(fit.row_marginal) - fit.alpha, np.log(fit.column_marginal) - fit.beta
    return fit, (seconds, score(Model.of(a, b, fit.f, fit.g)))


def _cut_short(counts: Any, score: Scorer, fit: Any, target: float, threads: int) -> Curve:
    """Whole calls of `fit` with a limit on iterations, so that checking table and result counts too."""
    enough = max(1, int(np.searchsorted(-fit.trace["kl"].to_numpy(), -target)))
    limits = {enough, *(2**power for power in range(len(fit.trace).bit_length() - 1))}
    return [_timed_fit(counts, score, threads=threads, max_iterations=each)[1] for each in sorted(limits)]


def _print(title: str, curves: dict[str, Curve], target: float, limit: float) -> None:
    reached = {tool: next((at for at, kl in curve if kl <= target), None) for tool, curve in curves.items()}
    rows = []
    for tool, seconds in reached.items():
        over = "" if seconds else "over "
        ratio = f"{over}{(seconds or limit) / reached['gslfast']:.1f}×" if reached["gslfast"] else ""
        rows.append(
            [tool, f"{over}{seconds or limit:.2f}", ratio, f"{min(kl for _, kl in curves[tool]):.7f}"]
        )
    print_table(title, ["tool", "seconds to the target", "beside gslfast", "lowest kl"], rows)


def plot(results: pd.DataFrame) -> None:
    from matplotlib.figure import Figure

    from gslfast.figures.style import paper_style, save_figure

    with paper_style():
        figure = Figure(figsize=(8, 3.6))
        axes = figure.subplots(1, results.table.nunique(), sharey=True)
        for panel, (name, table) in zip(axes, results.groupby("table"), strict=True):
            for tool, curve in table.groupby("tool", sort=False):
                panel.loglog(curve.seconds, curve.gap.clip(lower=1e-6), ".-", markersize=3, label=tool)
            panel.axhline(0.001, color="grey", linestyle=":", label="target")
            panel.set(title=f"{name}, k = {K}", xlabel="seconds", ylim=(7e-7, 2))
        axes[0].set_ylabel("(kl − best) / (I − best)")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
        save_figure(figure, RESULTS / "large_tables.png")
