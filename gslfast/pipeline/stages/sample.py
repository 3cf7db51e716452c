"""Draw a batch's tables, or read them from the user's files."""

from collections.abc import Iterator

import pyarrow as pa

from gslfast.common.text import printable
from gslfast.families import Source
from gslfast.pipeline.points import FitRange, GridPoint, check_unchanged
from gslfast.pipeline.rows import TABLES, stack_rows, table_values
from gslfast.pipeline.stages.job import JobFile, catching
from gslfast.pipeline.store import merged, rows_of, write_stream
from gslfast.tables.read import read_and_describe


def sample(job: JobFile, output: str) -> None:
    """Write each of the batch's tables once, however many fits share it."""
    points = {each.point.source_key: each.point for each in job.fits}
    ranges = merged((each.point.source_key, each.start, each.stop) for each in job.fits)

    def rows() -> Iterator[pa.Table]:
        """Draw or read the batch's tables a chunk at a time, and yield their rows."""
        for key, start, stop in ranges:
            for chunk in FitRange(points[key], start, stop).chunks():
                yield table_rows(job, chunk)

    write_stream(rows(), TABLES, output, {"fits": job["fits"], "tables": ranges})


def table_rows(job: JobFile, fits: FitRange) -> pa.Table:
    """Draw or read the tables of these fits, and return them as rows for the store."""
    if not fits.point.is_sampled:
        return _read(fits.point)
    job.watch(fits.point.own_family)
    source = Source(**fits.point.source)
    truth, stack = source.draw(range(fits.start, fits.stop))
    return stack_rows(fits, stack, truth if source.samples else None)


def _read(point: GridPoint) -> pa.Table:
    """Read a user's table as one row. If it cannot be read, the row has the `error`."""
    values, account = {}, ""
    with catching() as caught:
        table, account = read_and_describe(point.location, **point.source["read"])
        values = table_values(table)
    check_unchanged({str(point.location): point.source["digest"]})
    print(printable(caught.error or account), flush=True)
    return rows_of(TABLES, 1, values | vars(caught) | {"table": point.name})
