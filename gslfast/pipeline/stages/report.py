"""Write the report."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from gslfast.common.errors import InputError
from gslfast.common.files import write_text
from gslfast.pipeline.stages.job import JobFile
from gslfast.pipeline.store import read_parquet
from gslfast.report import render

_LIBRARIES = ("numpy", "numba", "pandas", "pyarrow", "matplotlib", "snakemake")


def write_report(job: JobFile) -> None:
    """Write report.html from the finished results."""
    output = job.store.output
    chosen = json.loads(job.store.path("figures", job["figure_choice"], ".json").read_text())
    figures = []
    for figure in job["figures"]:
        if figure.get("file"):
            figures.append(figure | _users_file(figure["name"], Path(figure["file"])))
        elif figure["kind"] != "summary" or figure["name"] in chosen:
            figures.append(figure | {"image": (output / "figures" / f"{figure['name']}.png").read_bytes()})
    results = {
        name: read_parquet(output / f"{name}.parquet").to_pylist() for name in ("claims", "checks", "summary")
    }
    versions = {name: version(name) for name in _LIBRARIES}
    page = render(figures=figures, seed=job["seed"], config=job["config"], versions=versions, **results)
    with job.publishing() as folder:
        write_text(folder / "report.html", page)


def _users_file(name: str, path: Path) -> dict[str, Any]:
    """Read the image or the table that an entry of `figures:` names."""
    try:
        if path.suffix == ".png":
            with Image.open(path) as image:
                image.verify()
            return {"image": path.read_bytes()}
        if path.suffix == ".csv":
            return {"table": pd.read_csv(path, keep_default_na=False, na_values="")}
        return {"table": pd.read_parquet(path)}
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"figures.{name}: cannot read {path}: {' '.join(str(error).split())}") from None
