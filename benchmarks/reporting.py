"""Benchmarks print Markdown tables, and keep them under benchmarks/results/."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

RESULTS = Path(__file__).parent / "results"

Result = TypeVar("Result")


def timed(call: Callable[[], Result]) -> tuple[Result, float]:
    """Return what a call gives, and the seconds that it takes."""
    began = time.perf_counter()
    result = call()
    return result, time.perf_counter() - began


def report(name: str, lines: Iterable[str]) -> None:
    """Print each line as it comes, and write them to NAME.md."""
    RESULTS.mkdir(exist_ok=True)
    print(f"\n### {name}\n")
    with (RESULTS / f"{name}.md").open("w", encoding="utf-8") as file:
        for line in lines:
            print(line, flush=True)
            print(line, file=file, flush=True)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield the lines of a Markdown table."""
    for part in ([header, ["---"] * len(header)], rows):
        for row in part:
            yield f"| {' | '.join(map(str, row))} |"
