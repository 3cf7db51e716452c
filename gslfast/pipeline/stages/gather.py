"""Stream the measures of the fits that the config asks for into fits.parquet."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gslfast.pipeline.columns import REAL, RESULTS, TEXT, WHOLE, label_types, labels
from gslfast.pipeline.points import FitRange
from gslfast.pipeline.rows import table_ids
from gslfast.pipeline.stages.job import JobFile
from gslfast.pipeline.store import Place, rows_of, table_from, write_parquet, write_stream

_INDEX = {"grid_point": TEXT, "batch": TEXT, "measures": TEXT, "stored_as": TEXT}
_INDEX |= {"start": WHOLE, "stop": WHOLE, "point": TEXT}


def gather(job: JobFile) -> None:
    """Write fits.parquet, and the index that says where each of its fits is stored."""
    types = label_types(job.points)
    coefficients = [name for point in job.points for name in job.coefficient_columns(point)]
    results = RESULTS | dict.fromkeys([*coefficients, *job["metrics"]], REAL)
    schema = pa.schema(types | {"replicate": WHOLE} | results)

    def rows() -> Iterator[pa.Table]:
        """Yield the rows of fits.parquet in parts: each point's stored measures with its labels."""
        for point in job.points:
            values = labels(point, types)
            start = 0
            for part in job.measures(point, (*RESULTS, *job["metrics"])):
                if point.is_sampled:
                    fits = FitRange(point, start, start + len(part))
                    values |= {"replicate": np.arange(fits.start, fits.stop), "table": table_ids(fits)}
                    start = fits.stop
                yield rows_of(
                    schema, len(part), values | dict(zip(part.column_names, part.columns, strict=True))
                )

    points = {point.key: json.dumps(point.plain()) for point in job.points}
    places = [
        {"grid_point": key, "point": points[key], **Place(*place)._asdict()}
        for key in points
        for place in job["places"][key]
    ]
    solver_keys = sorted({key for point in job.points for key in point.solver_keys})
    with job.publishing() as folder:
        write_stream(
            rows(), schema, folder / "fits.parquet", {"seed": job["seed"], "solver_keys": solver_keys}
        )
        write_parquet(table_from(places, _INDEX), folder / "store" / "index.parquet", seed=job["seed"])
