"""Run one study."""

from pathlib import Path
from typing import Any

from gslfast.pipeline.steps.own_tables import TableFromConfig
from gslfast.pipeline.storage.parquet import write_parquet
from gslfast.pipeline.storage.store import Store
from gslfast.studies.lab import Lab
from gslfast.studies.registry import study


def run(order: dict[str, Any], output: Path) -> None:
    table, shelved = output / "studies" / f"{order['name']}.parquet", Store(output).shelf(order["stem"])
    if shelved.exists():
        shelved.touch()  # or Snakemake would find it older than its order
        shelved.replace(table)
        return
    tables = tuple(TableFromConfig(order["threads"], *table) for table in order["tables"])
    frame = Lab(order["seed"], order["threads"], tables).run(study(order["source"], order["settings"]))
    write_parquet(frame, table, order["seed"])
