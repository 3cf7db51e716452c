"""Fit one batch and store it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from gslfast.pipeline.code import present_code
from gslfast.pipeline.points import Piece
from gslfast.pipeline.steps.fit_sampled import fitted_rows
from gslfast.pipeline.storage.store import Span, Store


def run(order: dict[str, Any], output: Path) -> None:
    store, pieces = Store(output), [Piece.from_plain(plain) for plain in order["pieces"]]
    if any(piece.point.code != present_code(piece.point) for piece in pieces):
        raise SystemExit("The code has changed since this run began. Run Snakemake again.")
    spans = [Span(piece.point.key, piece.point.code, piece.start, piece.stop) for piece in pieces]
    store.write(order["name"], spans, _rows(pieces, store, order["threads"]), order["seed"])


def _rows(pieces: list[Piece], store: Store, threads: int) -> Iterator[pa.Table]:
    for piece in pieces:
        point = piece.point
        print(f"{point.name or point.experiment}: k={point.k}, {piece.stop - piece.start:,} fits", flush=True)
        if point.is_sampled:
            yield from fitted_rows(piece, threads)
        else:
            from gslfast.pipeline.steps.fit_file import fitted_row

            yield fitted_row(point, store.fit_path(point.key, point.code), threads)
