"""The certificate's reach and cost: `python -m benchmarks.certificate [--quick] [PART ...]`."""

import argparse
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

import gslfast
from benchmarks.reporting import report
from gslfast.common.options import Options
from gslfast.families import sample
from gslfast.fitting import fit_stack
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.solvers.certificate import certify

SEED = 7
REFERENCE_STARTS = 500
# shape, concentration, samples, k
ROUGH = [
    ((8, 6), 1, None, 1),
    ((8, 6), 1, None, 2),
    ((6, 6), 0.5, None, 1),
    ((14, 9), 3, None, 2),
    ((7, 5), 1, 200, 1),
]
UNBOUNDED_SLACK = 1e-4  # fits at infinity end this far from each other on the way to one limit


def real(_: float) -> Iterator[str]:
    """Every unsaturated fit with k ≤ 3 of the small reference tables."""
    if not os.environ.get("GSLFAST_DATA"):
        yield "Skipped: GSLFAST_DATA is not set."
        return
    folder = Path(os.environ["GSLFAST_DATA"]) / "tables"
    yield "| tables | fits | quick | thorough | not certified, with the share of kl proved |"
    yield "|---|---|---|---|---|"
    groups: dict[str, list] = {"positive": [], "with zeros": [], "diagonal excluded": []}
    for file, exclude in (("reference", None), ("reference_excluded_diagonal", "diagonal")):
        for name, k in pd.read_csv(folder / f"{file}.csv")[["table", "k"]].itertuples(index=False):
            table = pd.read_csv(folder / f"{name}.csv", index_col=0)
            if 1 <= k <= 3 and k < min(table.shape) - 1 and table.sum().all():
                fits = [
                    gslfast.fit(table, k, exclude=exclude, ridge=0, certify=how)
                    for how in ("quick", "thorough")
                ]
                group = "diagonal excluded" if exclude else "with zeros" if fits[0].zero_cells else "positive"
                groups[group].append((f"{name} k={k}", *fits))
    for group, cases in groups.items():
        quick, thorough = (sum(case[how].certified for case in cases) for how in (1, 2))
        left = [f"{name} ({fit.lower_bound / fit.kl:.1%})" for name, _, fit in cases if not fit.certified]
        yield f"| {group} | {len(cases)} | {quick} | {thorough} | {', '.join(left)} |"


def shares(scale: float) -> Iterator[str]:
    yield "| 8×6 tables | k | proof | tables | certified | mean share of kl proved | CPU ms a table |"
    yield "|---|---|---|---|---|---|---|"
    cases = [
        ("planted", {"samples": 100_000}, 1, 100_000, 0),
        ("planted", {"samples": 1_000}, 1, 10_000, 100),
        ("dirichlet", {"concentration": 100}, 1, 10_000, 500),
        ("dirichlet", {"concentration": 10}, 1, 10_000, 100),
        ("dirichlet", {"concentration": 1}, 1, 10_000, 100),
        ("dirichlet", {"concentration": 100}, 2, 10_000, 20),
    ]
    for family, keys, k, *counts in cases:
        for how, count in zip(("quick", "thorough"), counts, strict=True):
            if count:
                stack = sample(family, (8, 6), max(2, int(count * scale)), seed=SEED, **keys)
                began = time.process_time()
                frame = gslfast.fit_many(stack, k, certify=how)
                milliseconds = 1e3 * (time.process_time() - began) / len(stack)
                name = f"{family}, {', '.join(f'{key} {value:,}' for key, value in keys.items())}"
                proved = (frame.lower_bound / frame.kl).mean()
                figures = f"{frame.certified.sum():,} ({frame.certified.mean():.1%}) | {proved:.1%}"
                yield f"| {name} | {k} | {how} | {len(stack):,} | {figures} | {milliseconds:.3g} |"


def least_seconds(call: Callable[..., object], *arguments: object, **options: object) -> float:
    seconds = []
    for _ in range(4):
        began = time.perf_counter()
        call(*arguments, **options)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def cost(scale: float) -> Iterator[str]:
    yield "| planted, k=1 | certified | µs a table: certificate | starts=1 | default | default / starts=1 |"
    yield "|---|---|---|---|---|---|"
    for shape, samples, count in (((8, 6), 10**5, 20_000), ((20, 15), 10**6, 2_000), ((80, 60), 10**8, 64)):
        stack = sample("planted", shape, max(8, int(count * scale)), seed=SEED, samples=samples)
        fits = fit_stack(stack, 1, Options())
        problems = Problems(stack / samples, stack >= 0)
        alone = least_seconds(certify, problems, fits.parameters)
        one, default = (
            least_seconds(gslfast.fit_many, stack, 1, starts=starts, threads=1) for starts in (1, None)
        )
        times = " | ".join(f"{1e6 * seconds / len(stack):.1f}" for seconds in (alone, one, default))
        name = f"{shape[0]}×{shape[1]}, N = {samples:,}"
        yield f"| {name} | {fits.columns['certified'].mean():.2%} | {times} | {default / one:.2f} |"


def misses(scale: float) -> Iterator[str]:
    """How often the search misses the best of 500 other starts, and how often it says that it will."""
    frames = []
    for shape, concentration, samples, k in ROUGH:
        stack = sample(
            "dirichlet", shape, int(2_000 * scale), seed=SEED, samples=samples, concentration=concentration
        )
        best = gslfast.fit_many(stack, k, starts=REFERENCE_STARTS, seed=1)
        reached = best.kl + (best.status == "unbounded") * UNBOUNDED_SLACK + OPTIMALITY_TOLERANCE
        for starts in (None, 4, 16):
            frame = gslfast.fit_many(stack, k, starts=starts)
            name = f"Dirichlet({concentration}) {shape[0]}×{shape[1]}, N={samples or '∞'}, k={k}"
            name += f" | {starts or 'default'}"
            frames.append(frame.assign(missed=frame.kl > reached, name=name))

    def row(name: str, part: pd.DataFrame) -> str:
        return f"| {name} | {len(part):,} | {part.missed.sum():,} | {part.miss_chance.sum():,.1f} |"

    yield "| tables | starts | fits | missed | expected from miss_chance |\n|---|---|---|---|---|"
    yield from (row(frame.name[0], frame) for frame in frames)
    yield "\n| miss_chance | fits | missed | expected |\n|---|---|---|---|"
    pooled = pd.concat(frames)
    for low, high in itertools.pairwise((0, 0.001, 0.003, 0.01, 0.03, 0.1, 1)):
        yield row(f"{low} to {high}", pooled[pooled.miss_chance.between(low, high, inclusive="left")])


PARTS = {part.__name__: part for part in (real, shares, cost, misses)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="a twentieth of the tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)}")
    warnings.filterwarnings("ignore", "the fit is unbounded")
    gslfast.fit([[9, 1, 3], [2, 7, 1], [1, 30, 8]], 0, exclude="diagonal")  # compile the search off the clock
    for name in arguments.parts or PARTS:
        report(f"certificate_{name}", PARTS[name](0.05 if arguments.quick else 1))


if __name__ == "__main__":
    main()
