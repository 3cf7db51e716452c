"""Draw a batch's tables, or read them from the user's files."""

from collections.abc import Iterator

import pyarrow as pa

from gslfast.families import Source
from gslfast.pipeline.parquet import rows_of, write_stream
from gslfast.pipeline.plan import Batch, Plan
from gslfast.pipeline.points import FitRange, GridPoint
from gslfast.pipeline.rows import TABLES, stack_rows, table_values
from gslfast.pipeline.stages.catching import catching
from gslfast.pipeline.table_files import TableFile, check_unchanged
from gslfast.text import printable


def run(plan: Plan, name: str, output: str, threads: int = 1) -> None:
    batch = plan.batches[name]
    notes = batch.notes("sample") | {"seed": plan.seed, "tables": batch.table_ranges}
    write_stream(_rows(batch), TABLES, output, notes)


def _rows(batch: Batch) -> Iterator[pa.Table]:
    points = {each.point.source_key: each.point for each in batch.fits}
    for key, start, stop in batch.table_ranges:
        if not points[key].is_sampled:
            yield _read(points[key])
            continue
        source = Source(**points[key].source)
        for chunk in FitRange(points[key], start, stop).chunks():
            truth, stack = source.draw(range(chunk.start, chunk.stop))
            yield stack_rows(chunk, stack, truth if source.samples else None)


def _read(point: GridPoint) -> pa.Table:
    from gslfast.tables.read import read_and_describe

    file, values, account = TableFile(**point.source), {}, ""
    with catching() as caught:
        table, account = read_and_describe(file.location, **file.read)
        values = table_values(table)
    check_unchanged(file.location, file.digest)
    print(printable(caught.error or account), flush=True)
    return rows_of(TABLES, 1, values | vars(caught) | {"table": point.name})
