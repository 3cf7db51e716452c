"""Write the report."""

from importlib.metadata import version
from typing import Any

import pyarrow.dataset
import yaml

from gslfast.files import atomic_path
from gslfast.pipeline.parquet import read_parquet
from gslfast.pipeline.plan import FigureEntry, Plan
from gslfast.report import render

_LIBRARIES = ("numpy", "numba", "pandas", "pyarrow", "matplotlib", "snakemake")
_MOST_ROWS = 30


def run(plan: Plan, output: str) -> None:
    claims, checks, summary = (
        read_parquet(f"{plan.output}/{name}.parquet").to_pylist() for name in ("claims", "checks", "summary")
    )
    figures = [
        {"kind": study.kind, "stem": f"{plan.output}/figures/studies/{study.name}"}
        | {"title": study.title, "caption": study.caption, "study": study.name}
        | {"settings": _as_yaml(study.settings, default_flow_style=True)}
        for study in plan.studies.values()
    ]
    for entry in (each for each in plan.figures.values() if each.kind != "table"):
        image = entry.settings.get("file") or plan.figure_files(entry.name)[0]
        kind = "own" if entry.is_own else entry.kind
        figures.append(
            {"kind": kind, "stem": image.removesuffix(".png"), "title": entry.title, "caption": entry.caption}
        )
    about = {
        "seed": plan.seed,
        "config": _as_yaml(plan.config, default_flow_style=None),
        "versions": {name: version(name) for name in _LIBRARIES},
        "summary": summary,
        "tables": [_table(entry) for entry in plan.figures.values() if entry.kind == "table"],
    }
    with atomic_path(output) as scratch:
        scratch.write_text(render(claims, checks, figures, about), encoding="utf-8")


def _table(entry: FigureEntry) -> dict[str, Any]:
    path = entry.settings["file"]
    table = pyarrow.dataset.dataset(path, format=path.rpartition(".")[2])
    rows = [list(row.values()) for row in table.head(_MOST_ROWS).to_pylist()]
    words = {"title": entry.title, "caption": entry.caption}
    return words | {"columns": table.schema.names, "rows": rows, "more": table.count_rows() - len(rows)}


def _as_yaml(content: dict[str, Any], **style: Any) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100, **style).strip()
