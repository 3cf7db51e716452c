"""Write the report."""

from pathlib import Path
from typing import Any

from gslfast.files import atomic_path
from gslfast.pipeline.storage.parquet import read_parquet
from gslfast.report import render


def run(order: dict[str, Any], output: Path) -> None:
    claims, checks = (read_parquet(output / f"{name}.parquet").to_pylist() for name in ("claims", "checks"))
    about = {key: order[key] for key in ("seed", "config", "versions")}
    with atomic_path(output / "report.html") as scratch:
        scratch.write_text(render(claims, checks, order["figures"], about), encoding="utf-8")
