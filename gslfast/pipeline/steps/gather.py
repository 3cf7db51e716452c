"""Stream the stored fits that the config asks for into fits.parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.pipeline.points import Point, fingerprint
from gslfast.pipeline.storage.columns import label_schema, labels
from gslfast.pipeline.storage.parquet import write_stream
from gslfast.pipeline.storage.results import RESULTS, rows_of
from gslfast.pipeline.storage.store import Store


def run(order: dict[str, Any], output: Path) -> None:
    store, points = Store(output, order["keep_old"]), [Point(**plain) for plain in order["points"]]
    schema = pa.schema([*label_schema(points), pa.field("replicate", pa.int64()), *RESULTS])
    rows = (table for point in points for table in _labelled(point, store, schema))
    # The rows of the user's tables come last, in this order; `load_fit` finds their files by it.
    used = [span for point in points if not point.is_sampled for span in store.spans(point)]
    saved = [store.fit_path(span.key, span.code).name for span in used]
    write_stream(rows, schema, output / "fits.parquet", {"seed": order["seed"], "saved_fits": saved})


def _labelled(point: Point, store: Store, schema: pa.Schema) -> Iterator[pa.Table]:
    values, start = labels(point), 0
    for table in store.rows(point):
        if point.is_sampled:
            replicates = pa.array(np.arange(start, start + len(table)))
            values |= {"replicate": replicates, "table": _table_ids(point.source, replicates)}
        yield rows_of(schema, len(table), values | dict(zip(table.column_names, table.columns, strict=True)))
        start += len(table)


def _table_ids(source: dict[str, Any], replicates: pa.Array) -> pa.Array:
    """Such as dirichlet-5f0c1e7a92b4-17: the same for every k, option and sweep that fits this table."""
    prefix = f"{Path(source['family']).stem}-{fingerprint(source)[:12]}"
    return pc.binary_join_element_wise(prefix, replicates.cast(pa.string()), "-")
