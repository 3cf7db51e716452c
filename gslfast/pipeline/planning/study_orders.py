"""The orders that run each study, draw it, check the claims and write the report."""

import inspect
from dataclasses import replace
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

import yaml

from gslfast.pipeline.code import PRESENTATION, table_code
from gslfast.pipeline.config import Config
from gslfast.pipeline.cost import Cost, fit_seconds
from gslfast.pipeline.planning.figures import FigureFile, figure_files
from gslfast.pipeline.planning.orders import Order
from gslfast.sources import source_digest
from gslfast.studies.protocol import Sizes
from gslfast.studies.registry import Study

_DEFAULT_SECONDS = 8  # of a study at its default sizes
_LIBRARIES = ("numpy", "numba", "pandas", "pyarrow", "matplotlib", "snakemake")


def study_orders(config: Config) -> list[Order]:
    common = {"output": config.output, "seed": config.seed}
    orders = [_running(config, study, common) for study in config.studies]
    for study in config.studies:
        figure, code = _figure(config, study), [study.digest("draw"), _step_code("draw")]
        task = common | {"source": study.source, "files": [figure.png, figure.pdf], "code": code}
        orders.append(Order("draw", study.name, task, Cost(3), (figure.png, figure.pdf)))
    claims = [[study.source, study.digest("check")] for study in config.studies if study.is_claim]
    verdicts = (f"{config.output}/claims.parquet", f"{config.output}/checks.parquet")
    return [
        *orders,
        Order("claims", "all", common | {"claims": claims, "code": _step_code("claims")}, Cost(2), verdicts),
        Order("report", "all", common | _page(config), Cost(1), (f"{config.output}/report.html",)),
    ]


def _running(config: Config, study: Study, common: dict[str, Any]) -> Order:
    task = common | {"source": study.source, "settings": study.settings.model_dump(mode="json"), "tables": []}
    code = [
        study.digest("run"),
        _step_code("study", "gslfast.pipeline.steps.own_tables"),
        version("numpy"),
        version("numba"),
    ]
    seconds = _DEFAULT_SECONDS * _growth(study.settings)
    if getattr(study.module, "USES_TABLES", False) and config.tables:
        points = [table.points_with(options)[0] for table in config.tables for options in table.options]
        task["tables"] = sorted(([point.name, point.source, point.options] for point in points), key=str)
        code += [table_code(), _step_code("own_tables", *PRESENTATION)]
        seconds += 10 * sum(map(fit_seconds, points))
    table = f"{config.output}/studies/{study.name}.parquet"
    order = Order("study", study.name, task | {"code": code}, Cost(seconds, 1_500), (table,))
    return _earlier(order) if config.keep_old_results else order


def _earlier(order: Order) -> Order:
    """The last run's order, if only the code differs."""
    for path in Path(order.path).parent.glob(f"study-{order.name}-*.json"):
        kept = replace(order, task=order.task | {"code": Order.read(path).task["code"]})
        if Path(kept.path) == path:
            return kept
    return order


def _page(config: Config) -> dict[str, Any]:
    figures = [
        vars(_figure(config, study))
        | {
            "study": study.name,
            "settings": _as_yaml(study.settings.model_dump(mode="json"), default_flow_style=True),
        }
        for study in config.studies
    ]
    return {
        "figures": figures + [vars(figure) for figure in figure_files(config.points, config.output)],
        "config": _as_yaml(config.plain, default_flow_style=None),
        "versions": {name: version(name) for name in _LIBRARIES},
        "code": [
            _step_code("report"),
            (Path(__file__).parents[2] / "report" / "page.html").read_text("utf-8"),
        ],
    }


def _figure(config: Config, study: Study) -> FigureFile:
    title, _, caption = (inspect.getdoc(study.module) or study.name).partition("\n")
    kind = "claim" if study.is_claim else "study"
    return FigureFile(kind, f"{config.output}/figures/studies/{study.name}", title, " ".join(caption.split()))


def _growth(settings: Sizes) -> float:
    """How many times the default's work these settings ask for, roughly."""

    def work(sizes: Sizes) -> float:
        counts = [getattr(sizes, name, 1) for name in ("replicates", "starts", "epochs")]
        counts += [len(value) for _, value in sizes if isinstance(value, list)]
        counts += [max(map(prod, getattr(sizes, "shapes", [(1,)]))) ** 2]
        counts += [getattr(sizes, "samples", 1)] * hasattr(sizes, "epochs")
        return prod(count for count in counts if isinstance(count, int) and count)

    return work(settings) / work(type(settings)())


def _step_code(step: str, *without: str) -> str:
    return source_digest(f"gslfast.pipeline.steps.{step}", without=without)


def _as_yaml(content: dict[str, Any], **style: Any) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100, **style).strip()
