"""The objective against time for every tool, on one thread and by the same scorer."""

import importlib
import time
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gslfast
from benchmarks.large_tables.common import K, Model, Scorer, iterations_to, load, print_table, target_of
from benchmarks.large_tables.peers import PEERS, OutOfTimeError, Stopwatch
from benchmarks.reporting import RESULTS

_PATIENCE = 20  # times gslfast's seconds to the target, after which a peer is stopped
Curve = list[tuple[float, float]]  # seconds and objective


def peers(quick: bool) -> None:
    """Race every peer on the unpenalised problem, and draw the curves."""
    results = pd.concat(_race(name, quick, list(PEERS), ridge=0) for name in ("kjv_cooc", "pbmc"))
    results.to_csv(RESULTS / "large_tables.csv", index=False)
    plot(results)


def ridge_peers(quick: bool) -> None:
    """Race the two peers that can take the same ridge."""
    _race("pbmc", quick, list(PEERS)[:2], ridge=4)


def _race(name: str, quick: bool, tools: list[str], ridge: float) -> pd.DataFrame:
    counts = load(name, quick)
    score = Scorer(counts, ridge)
    gslfast.fit(counts, K, threads=1, max_iterations=1, ridge=ridge)  # loads the kernels
    fit, last = _timed_fit(counts, score, ridge=ridge)
    other = quick or bool(ridge)
    # Whole calls of `fit` with a limit on iterations, so that checking table and result counts too.
    enough = iterations_to(fit.trace["objective"], target_of(name, other, score.information, [last[1]]))
    limits = sorted({enough, *(4**power for power in range(4) if 4**power < enough)})
    own = [_timed_fit(counts, score, max_iterations=each, starts=1, ridge=ridge)[1] for each in limits]
    seconds = _PATIENCE * own[-1][0]
    curves = {tool: curve for tool in tools if (curve := _peer(tool, counts, score, seconds, ridge))}
    curves = {"gslfast": [*own, last], **curves}
    target = target_of(
        name, other, score.information, [min(np.array(each)[:, 1]) for each in curves.values()]
    )
    title = f"{'Ridge peers' if ridge else 'Peers'} on {name}: target {target:.7f}"
    _print(f"{title}; gslfast ends {fit.status} in {last[0]:.2f} s", curves, target, seconds)
    frame = pd.DataFrame(
        [(tool, *each) for tool in curves for each in curves[tool]], columns=["tool", "seconds", "kl"]
    )
    best = (target - 0.001 * score.information) / 0.999
    return frame.assign(table=name, gap=(frame.kl - best) / (score.information - best))


def _peer(name: str, counts: Any, score: Scorer, seconds: float, ridge: float) -> Curve:
    """Run a peer for so many seconds, and score the models that it passed."""
    run, module = PEERS[name]
    try:
        importlib.import_module(module)
    except ImportError as error:
        print(f"Skipped {name}: {error}.")
        return []
    with threadpool_limits(1), np.errstate(all="ignore"):
        stopwatch = Stopwatch(seconds)
        with suppress(OutOfTimeError):
            run(counts, stopwatch, **({"ridge": ridge} if ridge else {}))
        return [(at, score(model)) for at, model in stopwatch.kept]


def _timed_fit(counts: Any, score: Scorer, **options: Any) -> tuple[Any, tuple[float, float]]:
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):  # without a ridge, the scores run off
        fit = gslfast.fit(counts, K, threads=1, **options)
    seconds = time.process_time() - began
    a, b = np.log(fit.row_marginal) - fit.alpha, np.log(fit.column_marginal) - fit.beta
    return fit, (seconds, score(Model.of(a, b, fit.f, fit.g)))


def _print(title: str, curves: dict[str, Curve], target: float, limit: float) -> None:
    reached = {tool: next((at for at, kl in curve if kl <= target), None) for tool, curve in curves.items()}
    rows = []
    for tool, seconds in reached.items():
        over = "" if seconds else "over "
        ratio = f"{over}{(seconds or limit) / reached['gslfast']:.1f}×" if reached["gslfast"] else ""
        rows.append(
            [tool, f"{over}{seconds or limit:.2f}", ratio, f"{min(kl for _, kl in curves[tool]):.7f}"]
        )
    print_table(title, ["tool", "seconds to the target", "beside gslfast", "lowest objective"], rows)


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
