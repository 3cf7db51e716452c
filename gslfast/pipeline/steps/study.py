"""Run one study."""

from pathlib import Path
from typing import Any

from gslfast.pipeline.steps.own_tables import TableFromConfig
from gslfast.pipeline.storage.parquet import write_parquet
from gslfast.studies.lab import Lab
from gslfast.studies.registry import study


def run(order: dict[str, Any], output: Path) -> None:
    tables = tuple(TableFromConfig(order["threads"], *table) for table in order["tables"])
    frame = Lab(order["seed"], order["threads"], tables).run(study(order["source"], order["settings"]))
    write_parquet(frame, output / "studies" / f"{order['name']}.parquet", order["seed"])
