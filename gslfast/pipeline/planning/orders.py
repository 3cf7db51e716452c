"""Orders: all that a job needs to know, as a JSON file named after its content.

A job's command names only its order, so the user's text never reaches a shell. An edit that matters to a job
gives its order a new name, and Snakemake runs it again for that reason alone.
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gslfast.files import atomic_path
from gslfast.options import Options
from gslfast.pipeline.code import PRESENTATION
from gslfast.pipeline.config import Config
from gslfast.pipeline.cost import Cost, analysis_cost, batch_cost, fit_seconds, reading_cost
from gslfast.pipeline.planning.batches import batch_count, packed, total_seconds
from gslfast.pipeline.planning.figures import figure_files
from gslfast.pipeline.points import Piece, Point, file_name, fingerprint
from gslfast.pipeline.storage.parquet import FORMAT_VERSION
from gslfast.pipeline.storage.store import Store
from gslfast.pipeline.table_files import content_digest, locate
from gslfast.sources import source_digest

_READERS = {"gather": ["fits"], "diagnose": ["summary", "scores", "store/histograms"], "prune": []}
_QUICK_FIT_SECONDS = 0.02  # a slower fit is not worth making just to compile its kernels


@dataclass(frozen=True)
class Order:
    step: str
    name: str  # among the orders of its step
    task: dict[str, Any]  # with "output", the output folder
    cost: Cost
    outputs: tuple[str, ...] = ()  # to delete once this order is out of date

    @cached_property
    def path(self) -> str:
        """Batches and compilations are named by their content already."""
        digest = "" if self.step in ("solve", "compile") else f"-{fingerprint(self.task, self.outputs)}"
        return f"{self.task['output']}/store/orders/{self.step}-{self.name}{digest}.json"

    def write(self) -> None:
        about = {"step": self.step, "name": self.name, "cost": asdict(self.cost), "outputs": self.outputs}
        with atomic_path(self.path) as scratch:
            scratch.write_text(json.dumps(self.task | about | {"format_version": FORMAT_VERSION}))

    @classmethod
    def read(cls, path: Path) -> "Order":
        task = json.loads(path.read_text())
        task.pop("format_version", None)
        step, name, cost, outputs = (task.pop(key) for key in ("step", "name", "cost", "outputs"))
        return cls(step, name, task, Cost(**cost), tuple(outputs))


def solving_orders(config: Config, pieces: list[Piece], store: Store, cores: int) -> list[Order]:
    """A job per batch, and one per k that compiles the kernels first."""
    if not pieces:
        return []
    compiling, orders = _compiling_orders(config, pieces, cores), []
    compiling = {
        k: each for k, each in compiling.items() if not (store.folder / "compiled" / each.name).exists()
    }
    count = batch_count(total_seconds(pieces), config.batch_seconds, cores)
    most_threads = cores if config.batch_seconds is None else min(cores, 8)  # wide jobs wait long in a queue
    for batch in packed(pieces, count):
        name = fingerprint([(piece.point.key, piece.point.code, piece.start, piece.stop) for piece in batch])
        # Snakemake would take a damaged or pruned batch of this name as done.
        while store.batch_path(name).exists():
            name = fingerprint(name)
        kernels = sorted({compiling[each.point.k].name for each in batch if each.point.k in compiling})
        task = _common(config) | {"pieces": [piece.plain() for piece in batch], "kernels": kernels}
        orders.append(Order("solve", name, task, batch_cost(batch, most_threads)))
    return [*compiling.values(), *orders]


def reading_orders(config: Config, studies: list[Order]) -> list[Order]:
    """The jobs that read the store. None depends on how the fits were packed into batches."""
    task, cost, orders = _about(config, config.points), reading_cost(config.points), {}
    for step, names in _READERS.items():
        code = source_digest(f"gslfast.pipeline.steps.{step}", without=PRESENTATION)
        files = tuple(f"{config.output}/{name}.parquet" for name in names)
        orders[step] = Order(
            step, "all", task | {"code": code}, cost if step == "diagnose" else Cost(cost.seconds), files
        )
    shelved = [Path(order.path).stem for order in studies if order.step == "study"]
    orders["prune"] = replace(orders["prune"], task=orders["prune"].task | {"studies": shelved})
    if figures := figure_files(config.points, config.output):
        drawing = _common(config) | {
            "figures": list(map(asdict, figures)),
            "results": orders["diagnose"].path,
            "code": source_digest("gslfast.pipeline.steps.plot"),
        }
        files = tuple(path for figure in figures for path in (figure.png, figure.pdf))
        orders["plot"] = Order("plot", "all", drawing, Cost(len(figures)), files)
    return [*orders.values(), *_analysis_orders(config)]


def _compiling_orders(config: Config, pieces: list[Piece], cores: int) -> dict[int, Order]:
    kinds: dict[int, dict[str, Point]] = defaultdict(dict)
    for point in sorted((piece.point for piece in pieces if piece.point.is_sampled), key=fit_seconds):
        if fit_seconds(point) < _QUICK_FIT_SECONDS:
            kinds[point.k].setdefault(fingerprint(point.code, sorted(point.options)), point)
    return {
        k: Order(
            "compile",
            f"k{k}-{fingerprint(sorted(points))}",
            _common(config) | {"points": [point.plain() for point in points.values()]},
            Cost(60, threads=2 if len(kinds) < cores else 1),
        )
        for k, points in kinds.items()
    }


def _analysis_orders(config: Config) -> list[Order]:
    orders = []
    for table in config.tables:
        if (analysis := table.analysis) is None:
            continue
        new = [content_digest(locate(analysis[key])) for key in ("new_rows", "new_columns") if analysis[key]]
        extra = {"analysis": analysis, "new": new, "code": source_digest("gslfast.pipeline.steps.analyse")}
        for options in table.options:
            name = file_name(table.name) + _distinction(options, table.options)
            points, folder = table.points_with(options), f"{config.output}/tables/{name}"
            cost = analysis_cost(points, analysis["bootstrap"] + analysis["folds"])
            orders.append(Order("analyse", name, _about(config, points) | extra, cost, (folder,)))
    return orders


def _distinction(options: dict[str, Any], every: list[dict[str, Any]]) -> str:
    """Such as `-equal_scores-true-smoothing-0.01`: the options that tell this set from an entry's others."""
    words = []
    for name, default in vars(Options()).items():
        value = options.get(name, default)
        if any(other.get(name, default) != value for other in every):
            is_plain = not isinstance(value, str | list)
            words += [name, str(value).lower() if is_plain else file_name(str(value))]
    return "".join(f"-{word}" for word in words)


def _about(config: Config, points: list[Point]) -> dict[str, Any]:
    plain = [point.plain() | {"threads": None} for point in points]
    return _common(config) | {"points": plain, "keep_old": config.keep_old_results}


def _common(config: Config) -> dict[str, Any]:
    return {"output": config.output, "seed": config.seed}
