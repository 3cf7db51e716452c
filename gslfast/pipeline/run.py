"""One run of the workflow, as the rules see it."""

import json
import os
import shutil
import threading
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa

from gslfast.errors import InputError
from gslfast.files import atomic_path
from gslfast.options import Options
from gslfast.pipeline.config import Config, checked_config
from gslfast.pipeline.config.yaml_files import layered, read_yaml
from gslfast.pipeline.planning import messages
from gslfast.pipeline.planning.batches import missing_pieces
from gslfast.pipeline.planning.orders import Order, reading_orders, solving_orders
from gslfast.pipeline.planning.study_orders import study_orders
from gslfast.pipeline.points import Piece, Point
from gslfast.pipeline.storage.parquet import read_notes
from gslfast.pipeline.storage.store import Store

# A cluster job reads the workflow anew, perhaps hours later. This gives it the config of its run.
_CONFIG_VARIABLE = "GSLFAST_RUN_CONFIG"
_TINY_SECONDS = 10  # less work than this is not worth a place in a cluster's queue


def run_of(workflow: Any, config: dict[str, Any], defaults: Path) -> "Run":
    """For Snakemake's `workflow` and `config`. A module takes the config that it is handed."""
    if not workflow.modifier.is_main_snakefile():
        plain = layered(read_yaml(defaults), [config])
    elif not workflow.is_main_process and _CONFIG_VARIABLE in os.environ:
        plain = json.loads(Path(os.environ[_CONFIG_VARIABLE]).read_text())
    else:
        own = Path(workflow.basedir, "config.yaml")
        given = [*map(read_yaml, workflow.overwrite_configfiles), workflow.config_settings.config or {}]
        plain = layered(read_yaml(own if own.is_file() else defaults), given)
    return Run(checked_config(plain), workflow.remote_exec)


class Run:
    """On a cluster node it reads the written orders and plans nothing: the store has changed by then."""

    def __init__(self, config: Config, is_remote: bool = False) -> None:
        self.config, self._is_remote = config, is_remote
        self._store = Store(config.output, config.keep_old_results)
        self._lock = filelock.FileLock(self._store.folder / "lock", timeout=0)
        self._writing = threading.Lock()
        self._began = time.time()
        self.pieces: list[Piece] = []
        self._orders: dict[tuple[str, str], Order] = {}
        if not is_remote:
            is_ours = self._has_own_outputs() or self._store.folder.exists()
            self.pieces = missing_pieces(config.points, self._store)
            solving = solving_orders(config, self.pieces, self._store, Options().thread_count)
            studies = study_orders(config)
            orders = [*solving, *reading_orders(config, studies), *studies]
            self._orders = {(each.step, each.name): each for each in orders}
            if not is_ours:
                _refuse_overwriting(orders)

    def order(self, step: str, name: str = "all") -> Order:
        if self._is_remote:
            paths = self._store.folder.glob(f"orders/{step}-{name}*.json")
            return next(order for order in map(Order.read, paths) if order.name == name)
        return self._orders[step, name]

    def orders(self, *steps: str) -> list[Order]:
        return [order for order in self._orders.values() if order.step in steps]

    @property
    def new_batches(self) -> str:
        """A pattern for the batches to solve. Stored ones do not match it, so no rule can remake them."""
        return r"\w+" if self._is_remote else "|".join(each.name for each in self.orders("solve")) or "none"

    def batches(self, order: Order) -> list[str]:
        """The files that hold, or will hold, the fits that this order reads."""
        if self._is_remote:
            return []
        spans = [span for plain in order.task["points"] for span in self._store.spans(Point(**plain))]
        names = {span.batch for span in spans if span.batch}
        names |= {name for span in spans if not span.batch for name in self._new_batches_by_key[span.key]}
        return [str(self._store.batch_path(name)) for name in sorted(names)]

    def is_tiny(self, step: str) -> bool:
        seconds = max((order.cost.seconds for order in self.orders(step)), default=0)
        is_one_job = step != "solve" or len(self.orders(step)) == 1
        return not self._is_remote and is_one_job and seconds < _TINY_SECONDS

    def forecast(self) -> str:
        studies = [order.cost.seconds for order in self.orders("study") if not self._is_done(order)]
        return messages.forecast(self.config.points, self.pieces, len(self.orders("solve")), studies)

    def _is_done(self, study: Order) -> bool:
        in_place = all(map(os.path.exists, (study.path, *study.outputs)))
        return in_place or self._store.shelf(Path(study.path).stem).exists()

    def failures(self) -> str:
        return messages.failures(self.config.output, self._began)

    def begin(self) -> None:
        """Take the output folder. Unlike Snakemake's lock, this one ends when the process is killed."""
        self._store.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another run is writing to {self.config.output}; wait for it to end") from None
        except (OSError, NotImplementedError):
            pass  # a file system without locks
        for folder in ("", "figures", "studies", "figures/studies"):
            for leftover in Path(self.config.output, folder).glob(".partial-*"):
                leftover.unlink(missing_ok=True)
        frozen = (self._store.folder / "config.json").absolute()
        with atomic_path(frozen) as scratch:
            scratch.write_text(json.dumps(self.config.plain))
        os.environ[_CONFIG_VARIABLE] = str(frozen)

    def write_orders(self, paths: list[str], logs: list[str]) -> None:
        current = {order.path: order for order in self._orders.values()}
        with self._writing:
            if any(current[each].step != "prune" for each in paths):
                for old in set(self._store.folder.glob("orders/[!.]*.json")) - set(map(Path, current)):
                    self._withdraw(old)
            for each in paths:
                current[each].write()
        Path(logs[0]).write_text("".join(f"wrote {each}\n" for each in paths), encoding="utf-8")

    def _withdraw(self, path: Path) -> None:
        """Delete an earlier config's order and what it made, so that a run cut short leaves nothing stale."""
        with suppress(ValueError):  # a damaged order
            order = Order.read(path)
            for output in order.outputs:
                # The folder may be a copy, and then the original is not ours to touch.
                made = Path(self.config.output, Path(output).relative_to(order.task["output"]))
                if order.step == "study" and made.exists():
                    self._store.shelf(path.stem).parent.mkdir(exist_ok=True)
                    made.replace(self._store.shelf(path.stem))
                elif made.is_dir():
                    shutil.rmtree(made)
                else:
                    made.unlink(missing_ok=True)
        path.unlink()

    @cached_property
    def _new_batches_by_key(self) -> dict[str, set[str]]:
        names: dict[str, set[str]] = {}
        for order in self.orders("solve"):
            for piece in map(Piece.from_plain, order.task["pieces"]):
                names.setdefault(piece.point.key, set()).add(order.name)
        return names

    def _has_own_outputs(self) -> bool:
        """Reading their notes also refuses outputs of a newer format."""
        notes = []
        for path in Path(self.config.output).glob("[!.]*.parquet"):
            with suppress(pa.ArrowInvalid, OSError):
                notes.append(read_notes(path))
        return any(notes)


def _refuse_overwriting(orders: list[Order]) -> None:
    for path in (path for order in orders for path in order.outputs if os.path.lexists(path)):
        raise InputError(f"output: {path} is not from gslfast and would be replaced; choose another folder")
