"""One run of the workflow, as the rules see it.

Snakemake promises no API for its `workflow` object. Only this file uses it, and pyproject.toml
bounds the version.
"""

import gc
import json
import os
import re
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import IOFile
from snakemake.logging import logger

from gslfast.errors import InputError
from gslfast.files import atomic_path
from gslfast.importing import collector_paused, import_quickly
from gslfast.options import usable_cores
from gslfast.pipeline import cost, format_1
from gslfast.pipeline.config import checked_config, output_folder
from gslfast.pipeline.config.yaml_files import layered, place_of, read_argument, read_yaml
from gslfast.pipeline.console import Console, Work
from gslfast.pipeline.output_folder import OutputFolder
from gslfast.pipeline.parquet import read_notes
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.planning import planned
from gslfast.pipeline.points import fingerprint
from gslfast.pipeline.project import DEFAULT_CONFIG
from gslfast.pipeline.store import FOLDERS, BatchFile, is_format_1

_TINY_SECONDS = 10  # less work than this is not worth a place in a cluster's queue
_MOST_CLUSTER_THREADS = 8  # wider jobs wait long in a queue
_drawing = threading.Lock()  # Matplotlib's settings belong to the whole process


class WorkflowRun:
    """The plan of a run, and the answers to what the rules ask.

    Only the main process reads the config and the store. Its jobs, perhaps hours later, read its plan.
    """

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self._workflow, self._is_module = workflow, not workflow.modifier.is_main_snakefile()
        self._config_files: list[Path] = []
        self._has_begun = not workflow.is_main_process
        with self._refusing(), collector_paused():
            if workflow.storage_settings.default_storage_provider:
                raise InputError("the pipeline needs a shared file system, and no default storage provider")
            plain = self._plain_config(config)
            name = fingerprint(output_folder(plain))
            self._plan_file = Path(".snakemake", "gslfast", f"{name}.plan")
            if not workflow.is_main_process:
                self.plan = Plan.load(self._plan_file)
                self._folder = OutputFolder(self.plan)
                return
            self.plan, self._stored = planned(checked_config(plain), usable_cores())
            self._folder = OutputFolder(self.plan)
            self._folder.check()
            if self.plan.keep_old_results:
                format_1.keep_studies(self.plan)
        gc.freeze()  # Snakemake's and the libraries' objects, which each collection would visit again
        self._files_read = len(workflow.configfiles)
        self.console = Console(self.plan, self._work)
        logger.addHandler(self.console)
        if not self._is_module:
            config.clear()
            config.update(plain)  # for the user's own rules
            if not (workflow.output_settings.verbose or workflow.output_settings.printshellcmds):
                self.console.make_brief(lambda: self._runs_jobs)

    # What the rules ask.

    def inputs(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """An input function that first begins the run. A user's own `onstart` would replace one of ours."""

        def paths(wildcards: Any) -> Any:
            if not self._has_begun and self._workflow.executor_plugin:
                self._has_begun = True
                with self._refusing():
                    self._begin()
            return function(wildcards)

        return paths

    def command(self, wildcards: Any, threads: int) -> list[str]:
        """Starts a job's process. -P keeps the user's files, such as a random.py, from hiding a library."""
        return [sys.executable, "-P", "-m", "gslfast.pipeline.stages", str(self._plan_file), str(threads)]

    def call(self, stage: str, log: str, *arguments: str) -> Any:
        """Run a small stage in Snakemake's own process, which has imported most of what it needs."""
        with _drawing, open(log, "w", encoding="utf-8") as file:
            try:
                began = time.monotonic()
                result = import_quickly(f"gslfast.pipeline.stages.{stage}").run(
                    self.plan, *map(str, arguments)
                )
            except Exception:
                traceback.print_exc(file=file)
                raise
            print(f"done in {time.monotonic() - began:.1f} s", file=file)
        return result

    def shown(self, *results: str) -> str:
        """A digest of all in the config that these results depend on."""
        return fingerprint([self._folder.results[name] for name in results])

    def code(self, present: str, output: Any) -> str:
        """With `keep_old_results`, the digest that Snakemake has recorded, so that it sees no change."""
        recorded = getattr(self._record(output), "params", None) if self.plan.keep_old_results else None
        return next((each.strip("'") for each in recorded or () if each.startswith("'code ")), present)

    def names(self, names: Any) -> str:
        """A pattern that matches exactly these names, to constrain a wildcard."""
        return "|".join(map(re.escape, names)) or "(?!)"

    def cost(self, rule: str, wildcards: Any) -> cost.Cost:
        plan = self.plan
        if rule in FOLDERS:
            most = usable_cores() if self._workflow.local_exec else _MOST_CLUSTER_THREADS
            return cost.stage_cost(rule, plan.batches[wildcards["batch"]].fits, most)
        if rule == "study":
            return cost.Cost(plan.studies[wildcards["name"]].seconds, 1_000)
        if rule == "analyse":
            analysis = plan.analyses[wildcards["name"]]
            return cost.analysis_cost(
                analysis.points, analysis.options["bootstrap"] + analysis.options["folds"]
            )
        return cost.reading_cost(plan.points, {"gather": 0, "summarise": 5, "plot_script": 150}[rule])

    def priority(self, rule: str) -> Callable[[Any], float]:
        """From 10 to 11. Long batches go first, and a batch that has begun goes on, which frees its files."""
        step = list(FOLDERS).index(rule) / 1_000
        return lambda wildcards: 11 - 1 / (1 + self._seconds[wildcards.batch]) + step

    def threads(self, rule: str) -> Callable[[Any], int]:
        return lambda wildcards: self.cost(rule, wildcards).threads

    def spare_threads(self, most: int) -> Callable[[Any], int]:
        """As many as `-j` has free at any time. A job that asked for more would wait for all the studies."""

        def count(wildcards: Any) -> int:
            given = self._workflow.cores if self._runs_jobs and self._workflow.local_exec else 1
            return max(1, min(most, usable_cores(), given - usable_cores() + 1))

        return count

    def resources(self, rule: str) -> dict[str, Any]:
        """`processors` keeps `-j 16` from crowding two cores, so that the jobs of high priority end first."""
        memory, minutes = self._default("mem", "mem_mb"), self._default("runtime")
        return {
            "mem_mb": lambda wildcards, attempt: self.cost(rule, wildcards).mem_mb(attempt, memory),
            "runtime": lambda wildcards, attempt: self.cost(rule, wildcards).runtime(attempt, minutes),
            "processors": lambda wildcards, threads: threads,
        }

    def is_tiny(self, rule: str) -> bool:
        """Whether its jobs may run on a login node. The size of a user's file is only an estimate."""
        if not all(point.is_sampled or point.source["is_example"] for point in self.plan.points):
            return False
        if rule not in FOLDERS:
            return self.cost(rule, {}).seconds < _TINY_SECONDS
        batches = list(self.plan.batches.values())
        is_known = not any(batch.fits[0].point.solver.endswith(".py") for batch in batches)
        return (
            is_known
            and len(batches) <= 2
            and sum(cost.seconds_of(each.fits) for each in batches) < _TINY_SECONDS
        )

    # The config, and the beginning of a run.

    def _plain_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """A module takes the config that it is handed, and a job the copy that `_freeze_config` made."""
        workflow = self._workflow
        if self._is_module:
            return layered(read_yaml(DEFAULT_CONFIG), [config])
        if not workflow.is_main_process:
            return config
        places = (Path("config.yaml"), Path(workflow.basedir, "config.yaml"), DEFAULT_CONFIG)
        default, given = next(filter(Path.is_file, places)), list(workflow.overwrite_configfiles)
        in_snakefile = list(map(Path, workflow.configfiles[len(given) :]))
        self._config_files = [default, *in_snakefile, *given]
        plain = layered(read_yaml(default), map(read_yaml, in_snakefile))
        return layered(
            plain, [*map(read_yaml, given), *map(read_argument, workflow.config_settings.config_args or ())]
        )

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """End the run on bad input, with one line and no traceback."""
        try:
            yield
        except InputError as error:
            sys.exit(f"gslfast: error: {error}{place_of(str(error), self._config_files)}")
        except PermissionError as error:
            sys.exit(f"gslfast: error: cannot use {error.filename}: {error.strerror}")

    @property
    def _runs_jobs(self) -> bool:
        return self._workflow.executor_plugin is not None and not self._workflow.dryrun

    def _begin(self) -> None:
        workflow = self._workflow
        if not self._is_module and len(workflow.configfiles) > self._files_read:
            raise InputError("put the line `configfile:` above the `include:` of gslfast's workflow")
        if not self._runs_jobs:
            return
        if workflow.touch:
            self._check_measured()
        if not self._folder.take():
            logger.warning(
                f"gslfast: {self.plan.output} cannot be locked, so nothing keeps two runs from sharing it"
            )
        self._folder.remove_stale(keep_changed=workflow.touch)
        if not workflow.touch:
            self._remove_unrecorded()
        workflow.iocache.deactivate()  # it may have seen the files that have just gone
        self.plan.save(self._plan_file)
        if not self._is_module:
            self._freeze_config()
        self.console.cores = min(workflow.cores, usable_cores()) if workflow.local_exec else workflow.nodes
        if not workflow.local_exec:
            self._check_accounting()
        elif "processors" not in workflow.global_resources:
            workflow.register_resource("processors", usable_cores())

    def _check_measured(self) -> None:
        """After `--touch` a new metric would count as computed, and its column would stay empty."""
        for path in filter(Path.exists, (self.plan.store.path("diagnose", name) for name in self.batches)):
            for metric in sorted(set(self.plan.metrics).difference(BatchFile(path).schema.names)):
                raise InputError(f"the metric {metric} has not been computed yet; run without --touch")

    def _remove_unrecorded(self) -> None:
        """Delete stale files that Snakemake would keep, as they were copied or made from elsewhere."""
        plan, is_strict, stale = self.plan, not self.plan.keep_old_results, []
        for name in self._stored.keys() & plan.batches.keys():
            for stage, notes in self._stored[name].notes.items():
                is_old = is_strict and notes["code"] != plan.batches[name].code[stage]
                if is_old or notes.get("metrics", plan.metric_files) != plan.metric_files:
                    stale.append(plan.store.path(stage, name))
        for study in plan.studies.values():
            path = plan.store.study(study.stem)
            if is_strict and path.exists() and read_notes(path).get("code") != study.code["run"]:
                stale.append(path)
        for path in stale:
            if getattr(self._record(path), "endtime", None) != path.stat().st_mtime:
                path.unlink()

    def _record(self, output: Any) -> Any:
        """Snakemake's, of the job that last made this file from this working folder."""
        rule = next(iter(self._workflow.rules))
        return self._workflow.persistence.metadata(IOFile(os.fspath(output), rule=rule))

    def _freeze_config(self) -> None:
        """Hand the jobs a copy of the config, since the user may rename its file while they wait."""
        with atomic_path(frozen := self._plan_file.with_suffix(".json")) as scratch:
            scratch.write_text(json.dumps(self.plan.config, default=str))
        self._workflow.config_settings.configfiles = [frozen.absolute()]
        self._workflow.config_settings.config_args = []

    def _check_accounting(self) -> None:
        """`sacct` reports a job long after it has left the queue, but only on a cluster with accounting."""
        settings = self._workflow.executor_settings
        if getattr(settings, "status_command", None) == "sacct":
            answer = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
            if re.search(r"AccountingStorageType *= *(accounting_storage/none|\(null\))", answer):
                settings.status_command = "squeue"

    def _default(self, *names: str) -> int | None:
        """The number that the user's `default-resources` gives, if any."""
        given = self._workflow.resource_settings.default_resources or {}
        values = (given[name].raw for name in names if name in given)
        return next((value for value in values if isinstance(value, int)), None)

    def _work(self) -> dict[int, Work]:
        return {job.jobid: self._work_of(job) for job in self._workflow.dag.needrun_jobs()}

    def _work_of(self, job: Any) -> Work:
        """A job is known by its log, since a module's rules have other names."""
        log = next(iter(job.log), "").removeprefix(f"{self.plan.output}/logs/")
        rule = re.split("[/.]", log)[0]
        if rule not in (*FOLDERS, "gather", "summarise", "plot_script", "analyse", "study") or log in job.log:
            return Work(0.5 * len(self.plan.plotted)) if rule == "plot" else Work()
        seconds = self.cost(rule, job.wildcards).seconds
        if rule != "solve":
            return Work(seconds, studies=rule == "study")
        fits = self.plan.batches[job.wildcards.batch].fits
        return Work(seconds, sum(each.size for each in fits), cost.disk_bytes(fits, self.plan.keep))

    @cached_property
    def _seconds(self) -> dict[str, float]:
        return {name: cost.seconds_of(batch.fits) for name, batch in self.plan.batches.items()}

    @cached_property
    def batches(self) -> list[str]:
        """The batches that the rules can make. The others are of format 1."""
        return [name for name in self.plan.batches if not is_format_1(name)]
