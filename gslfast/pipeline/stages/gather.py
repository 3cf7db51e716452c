"""Stream the measures of the fits that the config asks for into fits.parquet."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gslfast.pipeline.columns import REAL, RESULTS, TEXT, WHOLE, label_types, labels
from gslfast.pipeline.parquet import rows_of, table_from, write_parquet, write_stream
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import FitRange
from gslfast.pipeline.rows import table_ids


def run(plan: Plan, output: str, index: str, threads: int = 1) -> None:
    types = label_types(plan.points)
    results = RESULTS | dict.fromkeys(plan.metrics, REAL)
    schema = pa.schema(types | {"replicate": WHOLE} | results)

    def rows() -> Iterator[pa.Table]:
        for point in plan.points:
            values, start = labels(point, types), 0
            for part in plan.measures(point, tuple(results)):
                if point.is_sampled:
                    fits = FitRange(point, start, start := start + len(part))
                    values |= {"replicate": np.arange(fits.start, fits.stop), "table": table_ids(fits)}
                yield rows_of(
                    schema, len(part), values | dict(zip(part.column_names, part.columns, strict=True))
                )

    keys = sorted({key for point in plan.points for key in point.solver_keys})
    write_stream(rows(), schema, output, {"seed": plan.seed, "solver_keys": keys})

    layout = {"grid_point": TEXT, "batch": TEXT, "start": WHOLE, "stop": WHOLE, "point": TEXT}
    points = {point.key: json.dumps(point.plain()) for point in plan.points}
    places = [
        dict(zip(layout, (key, *each, points[key]), strict=True))
        for key in points
        for each in plan.index[key]
    ]
    write_parquet(table_from(places, layout), index, plan.seed)
