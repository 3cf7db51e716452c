"""Answer the rules' questions about one run of the workflow.

Snakemake promises no API for its `workflow` object. Only this file uses it, and pyproject.toml bounds the
version. Nothing here writes while the workflow is parsed, or in a function that a rule calls for its inputs.
"""

import gc
import json
import logging
import math
import os
import re
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from snakemake.io import ancient
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from gslfast.common.errors import InputError
from gslfast.common.files import check_is_folder, write_text
from gslfast.common.grids import ConfigError, at_key
from gslfast.common.importing import collector_paused
from gslfast.common.options import usable_cores
from gslfast.pipeline import stages, upkeep
from gslfast.pipeline.config import checked_config, output_folder
from gslfast.pipeline.config.reading import layered, place_of, read_argument, read_yaml
from gslfast.pipeline.console import Console
from gslfast.pipeline.cost import Cost
from gslfast.pipeline.plan import Job, Plan
from gslfast.pipeline.planning import Planner
from gslfast.pipeline.project import DEFAULT_CONFIG
from gslfast.pipeline.store import Store

_TINY_SECONDS = 10  # less work than this is not worth a place in a cluster's queue
_IN_PROCESS_SECONDS = 1.6  # a longer job gets a process of its own; estimates include 1 s of start-up
_MOST_CLUSTER_THREADS = 8  # wider jobs wait long in a queue
_MOST_MINUTES = 24 * 60 - 1
# A cluster's jobs inherit these from the run that submitted them.
_BEGAN, _FOLDER = "GSLFAST_RUN_BEGAN", "GSLFAST_RUN_FOLDER"
_in_process = threading.Lock()  # Matplotlib's settings belong to the whole process


def submitting_folder(workflow: Any) -> str | None:
    """Return the working folder of the run, if this process is one of its jobs on a cluster.

    SLURM's plug-in starts Snakemake twice for a job, and a relative `workdir:` would be entered each time.
    """
    return os.environ.get(_FOLDER) if workflow.remote_exec else None


class WorkflowRun:
    """The plan of a run, and what each rule needs of it.

    A job on a cluster parses the workflow again, perhaps hours later, and takes the plan that was stored.
    """

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        """Read the config, make or load the plan, and attach the guard and the console to the log."""
        self._workflow = workflow
        self._is_module = not workflow.modifier.is_main_snakefile()
        self._config_count = len(workflow.configfiles)
        self.config_files: list[Path] = []
        self.new_job_files: list[str] = []
        self.plan_file: list[str] = []
        with _refusing(self.config_files), collector_paused():
            if workflow.storage_settings.default_storage_provider:
                raise InputError("the pipeline needs a shared file system, and no default storage provider")
            plain = self._plain_config(config)
            self.plan = self._stored_plan(plain) if workflow.remote_exec else self._new_plan(plain)
        gc.freeze()  # Snakemake's and the libraries' objects, which each collection would visit again
        self.batches = self.plan.batches
        if not self._is_module:
            config.clear()
            config.update(self.plan.config)  # for the user's own rules
        logger.addHandler(_Guard(self.plan, self._jobs_by_id, locks=workflow.is_main_process))
        if workflow.is_main_process:
            self.console = Console(self.plan, self._jobs_by_id, self._parallel_jobs)
            logger.addHandler(self.console)
            is_verbose = workflow.output_settings.verbose or workflow.output_settings.printshellcmds
            if not (self._is_module or is_verbose):
                self.console.make_brief(lambda: workflow.executor_plugin is not None and not workflow.dryrun)
            for resource, limit in {"processors": usable_cores(), "drawings": 1}.items():
                if resource not in workflow.global_resources:
                    workflow.register_resource(resource, limit)

    def _new_plan(self, plain: dict[str, Any]) -> Plan:
        """Check the config and plan its jobs. Refuse the run if a result would overwrite a user's file."""
        # A profile's `config:` would be lost to any `--config`, so the SLURM profile uses `set-scatter:`.
        batch_seconds = self._workflow.resource_settings.overwrite_scatter.get("batch_seconds")
        self._planner = Planner(checked_config(plain), plain, usable_cores(), batch_seconds)
        plan = self._planner.plan
        self.plan_file = [self._planner.plan_file]
        self.new_job_files = [path for path in self._planner.job_files if not Path(path).exists()]
        if self._workflow.is_main_process:
            with at_key("output"):
                check_is_folder(Path(plan.output))
            results = [path for jobs in plan.jobs.values() for job in jobs.values() for path in job.results]
            upkeep.check_results(Store(plan.output), results)
        return plan

    def _stored_plan(self, plain: dict[str, Any]) -> Plan:
        """Load the plan of the run that submitted this job, unless a later run has begun."""
        with at_key("output"):
            output = output_folder(plain.get("output") or "results")
        with suppress(FileNotFoundError, KeyError):
            if int((Store(output).folder / "began").read_text()) > int(os.environ[_BEGAN]):
                raise InputError("a later run has taken over the output folder, so this job is not needed")
        return Plan.load(output)

    def _plain_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Read the config's files and `--config`, and merge them. A module gets its config as given."""
        workflow = self._workflow
        if self._is_module:
            return layered(read_yaml(DEFAULT_CONFIG), [config])
        places = (Path("config.yaml"), Path(workflow.basedir, "config.yaml"), DEFAULT_CONFIG)
        default = next(filter(Path.is_file, places))
        given = list(workflow.overwrite_configfiles)
        in_snakefile = list(map(Path, workflow.configfiles[len(given) :]))
        self.config_files += [default, *in_snakefile, *given]
        arguments = map(read_argument, workflow.config_settings.config_args or ())
        plain = layered(read_yaml(default), map(read_yaml, in_snakefile))
        return layered(plain, [*map(read_yaml, given), *arguments])

    @staticmethod
    def command(wildcards: Any, threads: int) -> list[str]:
        """Return the first words of a job's command."""
        # -P keeps a user's file, such as random.py, from hiding a library.
        return [sys.executable, "-P", "-u", "-m", "gslfast.pipeline.stages", str(threads)]

    def job(self, rule: str, wildcards: Any = ()) -> Job:
        """Return a rule's job for these wildcards."""
        return self.plan.jobs[rule]["-".join(wildcards)]

    def names(self, rule: str) -> list[str]:
        """List the value of the wildcards in each of a rule's jobs."""
        return list(self.plan.jobs[rule])

    def pattern(self, rule: str, part: int | None = None) -> str:
        """Make a regular expression that matches just the names of a rule's jobs, or one part of them."""
        names = {name if part is None else name.split("-")[part] for name in self.plan.jobs[rule]}
        return "|".join(map(re.escape, sorted(names))) or "(?!)"

    def job_file(self, rule: str) -> Callable[[Any], str]:
        """Make a Snakemake input function that returns the path of a rule's job file."""

        def path(wildcards: Any) -> str:
            """Return the job file's path. Exit if a `configfile:` came after the workflow's `include:`."""
            if not self._is_module and len(self._workflow.configfiles) > self._config_count:
                sys.exit(
                    "gslfast: error: put the line `configfile:` above the `include:` of gslfast's workflow"
                )
            return self.job(rule, wildcards).file

        return path

    def inputs(self, rule: str) -> Callable[[Any], list[str]]:
        """Make a Snakemake input function that lists the stored files that a rule's job reads."""
        return lambda wildcards: self.job(rule, wildcards).inputs

    def users_files(self, rule: str) -> Callable[[Any], list[Any]]:
        """Make a Snakemake input function that lists the user's files for a job, marked `ancient`."""
        return lambda wildcards: list(map(ancient, self.job(rule, wildcards).users_files))

    def chosen_figures(self) -> list[str]:
        """List the files of the summary figures that `choose_figures` has found something to show in."""
        choice = Path(self.plan.figure_choice)
        names = json.loads(choice.read_text()) if choice.exists() else []
        return [path for name in names for path in self.plan.jobs["plot"][name].results]

    def priority(self, rule: str, lowest: float) -> Callable[[Any], float]:
        """Make a function that gives a job a priority from `lowest` to `lowest + 1`, higher if longer."""
        return lambda wildcards: lowest + 1 - 1 / (1 + self.job(rule, wildcards).cost.seconds)

    def threads(self, rule: str) -> Callable[[Any], int]:
        """Make the function that tells Snakemake how many threads a rule's job uses."""

        def count(wildcards: Any) -> int:
            """Return a job's threads: those that SLURM gave it, or else the most that its costs ask for."""
            workflow = self._workflow
            given = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("GSLFAST_CPUS_PER_TASK")
            if workflow.remote_exec and given:
                # SLURM's plug-in starts the first task of an array without SLURM's own variable.
                os.environ["GSLFAST_CPUS_PER_TASK"] = given
                return int(given)
            is_here = workflow.local_exec and not workflow.remote_exec
            most = usable_cores() if is_here else _MOST_CLUSTER_THREADS
            return max(each.threads or most for each in self._costs(rule, wildcards))

        return count

    def resources(self, rule: str) -> dict[str, Any]:
        """Make the Snakemake resource functions of a rule, for memory, run time and processors."""

        def mem_mb(wildcards: Any, input: Any, attempt: int, threads: int) -> int:
            """Return the megabytes to request, doubled at each retry and at least the user's default."""
            first_try = {"input": input, "attempt": 1, "threads": threads, "rulename": rule}
            default = self._default("mem", wildcards, first_try)
            default = default or self._default("mem_mb", wildcards, first_try)
            needed = max(each.mem_mb(default) for each in self._costs(rule, wildcards))
            this_try = first_try | {"attempt": attempt}
            return max(needed * 2 ** (attempt - 1), self._default("mem_mb", wildcards, this_try) or 0)

        def mem_mb_per_cpu(wildcards: Any, input: Any, attempt: int, threads: int) -> int:
            """Return the megabytes for each thread, doubled at each retry and at least the default."""
            job = {"input": input, "attempt": attempt, "threads": threads, "rulename": rule}
            needed = max(each.mem_mb(0) for each in self._costs(rule, wildcards)) * 2 ** (attempt - 1)
            return max(math.ceil(needed / threads), self._default("mem_mb_per_cpu", wildcards, job) or 0)

        def runtime(wildcards: Any, input: Any, attempt: int, threads: int) -> int:
            """Return the minutes to request, doubled at each retry up to a day, and at least the default."""
            first_try = {"input": input, "attempt": 1, "threads": threads, "rulename": rule}
            default = self._default("runtime", wildcards, first_try)
            needed = max(each.minutes(default) for each in self._costs(rule, wildcards))
            this_try = self._default("runtime", wildcards, first_try | {"attempt": attempt})
            return max(min(needed * 2 ** (attempt - 1), _MOST_MINUTES), this_try or 0)

        def processors(wildcards: Any, threads: int) -> int:
            """Return the local cores that a job occupies, so that a large `-j` cannot oversubscribe them."""
            return threads if self._workflow.local_exec else 0

        resources = {"mem_mb": mem_mb, "runtime": runtime, "processors": processors}
        if "mem_mb_per_cpu" in self._default_resources:  # which SLURM's plug-in prefers to mem_mb
            resources["mem_mb_per_cpu"] = mem_mb_per_cpu
        return resources

    def is_tiny(self, rule: str) -> bool:
        """Say whether a rule's jobs are few and short enough to run on a cluster's login node."""
        deciding_rule = "solve" if rule in stages.BATCH_RULES else rule
        costs = [job.cost for job in self.plan.jobs[deciding_rule].values()]
        is_known = self.plan.may_use_login_node and not any(each.own_solver for each in costs)
        return is_known and len(costs) <= 2 and sum(each.seconds for each in costs) < _TINY_SECONDS

    def call(self, rule: str, log: Any, job_file: str, *paths: str) -> None:
        """Run a job in Snakemake's own process, or in a subprocess if it is long or runs users' code."""
        job = next(job for job in self.plan.jobs[rule].values() if job.file == job_file)
        with open(str(log), "w", encoding="utf-8") as file:
            if job.runs_user_code or job.cost.seconds > _IN_PROCESS_SECONDS:
                command = [*self.command(None, 1), rule, job_file, *paths]
                subprocess.run(command, stdout=file, stderr=file, check=True)
                return
            try:
                with _in_process:
                    stages.run(rule, 1, job_file, *paths, log=file)
            except InputError as error:
                print(error, file=file)
                raise
            except Exception:
                traceback.print_exc(file=file)
                raise

    def write_job_files(self, paths: list[str]) -> None:
        """Begin a run: remove the results that are out of date, and write the job files that are new."""
        if notice := upkeep.write_job_files(self._planner, list(map(str, paths))):
            logger.warning(notice)

    def prune(self) -> None:
        """Delete what the store holds and the config does not ask for."""
        logger.info(f"gslfast: freed {upkeep.prune(self._planner):,.1f} MB")

    def _costs(self, rule: str, wildcards: Any) -> list[Cost]:
        """List the costs that a job's request must cover: its own, or all its rule's in a SLURM array."""
        as_arrays = getattr(self._workflow.executor_settings, "array_jobs", None)
        if as_arrays and ("all" in as_arrays or rule in as_arrays):
            return [job.cost for job in self.plan.jobs[rule].values()]
        return [self.job(rule, wildcards).cost]

    @property
    def _default_resources(self) -> Any:
        """The user's `default-resources` by name, which may be empty."""
        return self._workflow.resource_settings.default_resources or {}

    def _default(self, name: str, wildcards: Any, job: dict[str, Any]) -> int | None:
        """Evaluate one of the user's `default-resources` for a job. It is None if it cannot be known yet."""
        if name not in self._default_resources:
            return None
        resource = self._default_resources[name]
        value = resource.evaluate(wildcards, **job, async_run=self._workflow.async_run).value
        return value if isinstance(value, int) else None

    def _jobs_by_id(self) -> dict[int, Job | None]:
        """Map Snakemake's id of each job that needs to run to our `Job`, or to None if it is not ours."""
        ours = {job.log: job for jobs in self.plan.jobs.values() for job in jobs.values()}
        return {job.jobid: ours.get(next(iter(job.log), "")) for job in self._workflow.dag.needrun_jobs()}

    def _parallel_jobs(self) -> int:
        """Return how many jobs can run at once: the usable local cores, or the cluster's job limit."""
        workflow = self._workflow
        return min(workflow.cores, usable_cores()) if workflow.local_exec else workflow.nodes


class _Guard(logging.Handler):
    """Locks the output folder, and checks a job's results, just before Snakemake starts it and deletes them.

    It follows Snakemake's log, since a user's own `onstart:` would replace one of ours.
    """

    def __init__(self, plan: Plan, jobs_by_id: Callable[[], dict[int, Job | None]], locks: bool) -> None:
        """Set up the guard. With `locks`, it locks the output folder when the first job starts."""
        super().__init__()
        self._store = Store(plan.output)
        self._jobs_by_id = jobs_by_id
        self._jobs: dict[int, Job | None] = {}
        self._is_to_lock = locks
        self._lock = filelock.FileLock(self._store.folder / "lock", timeout=0, fallback_to_soft=False)

    def emit(self, record: Any) -> None:
        """When jobs start, lock the folder once, and exit if their results would overwrite users' files."""
        if getattr(record, "event", None) != LogEvent.JOB_STARTED:
            return
        if not self._jobs.keys() >= set(record.jobs):
            self._jobs |= self._jobs_by_id()
        jobs = list(filter(None, map(self._jobs.get, record.jobs)))
        try:
            if self._is_to_lock:
                self._is_to_lock = False
                self._take_folder()
            upkeep.check_results(self._store, [path for job in jobs for path in job.results])
        except InputError as error:
            logger.error(f"gslfast: error: {error}")
            raise SystemExit(1) from None

    def _take_folder(self) -> None:
        """Lock the output folder if possible, record when the run began, and remove old scratch files."""
        output = self._store.output
        try:
            self._store.folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InputError(f"another run is writing to {output}; wait for it to end") from None
            except (OSError, NotImplementedError):
                logger.warning(
                    f"gslfast: {output} cannot be locked, so nothing keeps two runs from sharing it"
                )
            os.environ[_BEGAN] = str(time.time_ns())
            os.environ[_FOLDER] = os.getcwd()
            write_text(self._store.folder / "began", os.environ[_BEGAN])
        except OSError as error:
            raise InputError(f"output: cannot write to {output}: {error.strerror}") from None
        upkeep.remove_scratch_files(self._store)


@contextmanager
def _refusing(config_files: list[Path]) -> Iterator[None]:
    """End the run on bad input, or on a fault of the file system, with one line and no traceback."""
    try:
        yield
    except ConfigError as error:
        sys.exit(f"gslfast: error: {error}{place_of(error.keys, config_files)}")
    except InputError as error:
        sys.exit(f"gslfast: error: {error}")
    except OSError as error:
        sys.exit(f"gslfast: error: cannot use {error.filename or 'a file'}: {error.strerror or error}")
