"""Judge each claim by its finished study."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from gslfast.pipeline.storage.parquet import read_parquet, write_parquet
from gslfast.studies.registry import load_module
from gslfast.studies.verdicts import judged, verdict

_TEXT, _REAL = pa.string(), pa.float64()
_SCHEMA = pa.schema(
    {
        "claim": _TEXT,
        "cases": pa.int64(),
        "worst": _REAL,
        "tolerance": _REAL,
        "holds": pa.bool_(),
        "check": _TEXT,
        "note": _TEXT,
    }
)


def run(order: dict[str, Any], output: Path) -> None:
    claims, checks = [], []
    for source, _ in order["claims"]:
        name = Path(source).stem
        frame = read_parquet(output / "studies" / f"{name}.parquet").to_pandas()
        rows = [{"claim": name, **judged(check)} for check in load_module(source).check(frame)]
        checks += rows
        claims.append({"claim": name, **verdict(rows)})
    write_parquet(pa.Table.from_pylist(checks, _SCHEMA), output / "checks.parquet", order["seed"])
    write_parquet(pa.Table.from_pylist(claims, _SCHEMA), output / "claims.parquet", order["seed"])
