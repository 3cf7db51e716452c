"""Benchmarks print Markdown tables, and keep them under benchmarks/results/."""

from collections.abc import Iterable, Sequence
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def report(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as it comes, and write the table to NAME.md."""
    RESULTS.mkdir(exist_ok=True)
    print(f"\n### {name}\n")
    with (RESULTS / f"{name}.md").open("w", encoding="utf-8") as file:
        for part in ([header, ["---"] * len(header)], rows):
            for row in part:
                line = f"| {' | '.join(map(str, row))} |"
                print(line, flush=True)
                print(line, file=file, flush=True)
