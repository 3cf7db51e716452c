"""Benchmarks print Markdown tables, and keep them under benchmarks/results/."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def report(name: str, lines: Iterable[str]) -> None:
    """Print each line as it comes, and write them to NAME.md."""
    RESULTS.mkdir(exist_ok=True)
    print(f"\n### {name}\n")
    with (RESULTS / f"{name}.md").open("w", encoding="utf-8") as file:
        for line in lines:
            print(line, flush=True)
            print(line, file=file, flush=True)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    for part in ([header, ["---"] * len(header)], rows):
        for row in part:
            yield f"| {' | '.join(map(str, row))} |"
