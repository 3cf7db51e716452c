"""Print the few lines of a run: what it will do, how far it is, and what came of it."""

import json
import logging
import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import humanfriendly
import snakemake
from humanfriendly.text import pluralize
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from gslfast.common.text import printable
from gslfast.pipeline.columns import STATUSES
from gslfast.pipeline.cost import Cost
from gslfast.pipeline.plan import Job, Plan
from gslfast.pipeline.store import read_parquet
from gslfast.solvers.plugins import DEFAULT_SOLVER

_MOST_NAMED = 20
_SNAKEMAKE = str(Path(snakemake.__file__).parent)  # and so the folders of its plug-ins too
_NOTHING = "Nothing to be done"
# A line of `stages.job.Progress`, or the last one of a job.
_PROGRESS = re.compile(r"(?:([\d.]+)% after|done in) ([\d.]+) s(?:: (.*))?$")
_PRIOR_SECONDS = 2  # the weight of an estimate, beside the time that such jobs have really taken


class Console(logging.Handler):
    """Follows Snakemake's log. `jobs_by_id` lists the jobs that Snakemake has decided to run."""

    def __init__(
        self, plan: Plan, jobs_by_id: Callable[[], dict[int, Job | None]], parallel_jobs: Callable[[], int]
    ) -> None:
        """Set up a handler that has not yet seen any job start."""
        super().__init__()
        self._plan = plan
        self._jobs_by_id = jobs_by_id
        self._parallel_jobs = parallel_jobs
        self._jobs: dict[int, Job | None] | None = None
        self._started: dict[int, float] = {}
        self._finished: dict[int, float] = {}  # with the seconds that each took
        self._failed: dict[int, Job | None] = {}
        self._stopping = threading.Event()
        self._is_brief = False

    def make_brief(self, is_running: Callable[[], bool]) -> None:
        """Hide Snakemake's routine messages from the screen while it runs jobs. Its log file keeps them."""

        def is_shown(record: logging.LogRecord) -> bool:
            """Say whether a log record should reach the screen and, if so, first clear the progress line."""
            is_snakemakes = record.pathname.startswith(_SNAKEMAKE)
            is_routine = record.levelno == logging.INFO and not str(record.msg).startswith(_NOTHING)
            if is_snakemakes and is_running() and (is_routine or self._tells_of_our_job(record)):
                return False
            _show("")  # which clears the line of progress
            return True

        self._is_brief = True
        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler":
                handler.addFilter(is_shown)

    def _tells_of_our_job(self, record: Any) -> bool:
        """Say whether a record is Snakemake's report of a failed job that `failed` will report itself."""
        if getattr(record, "event", None) == LogEvent.JOB_ERROR:
            job = (self._jobs or {}).get(record.jobid)
            return job is not None and bool(_cause(job))
        text = str(record.msg)
        return text.startswith("RuleException") and re.search(r"workflow/rules/\w+\.smk", text) is not None

    def emit(self, record: Any) -> None:
        """Track the jobs that start, finish and fail, and log the forecast when the run begins."""
        event = getattr(record, "event", None)
        if self._jobs is None and (event == LogEvent.RUN_INFO or str(record.msg).startswith(_NOTHING)):
            self._jobs = self._jobs_by_id()
            logger.info(forecast(self._plan, list(self._jobs.values())))
        elif self._jobs is not None and event == LogEvent.JOB_STARTED:
            if self._is_brief and not self._started:
                threading.Thread(target=self._tick, daemon=True).start()
            if not self._jobs.keys() >= set(record.jobs):  # a checkpoint has replaced some, and added others
                self._jobs = {id: self._jobs.get(id) for id in self._finished} | self._jobs_by_id()
            self._started |= dict.fromkeys(record.jobs, time.time())
        elif self._jobs is not None and event == LogEvent.JOB_FINISHED:
            self._failed.pop(record.job_id, None)
            self._finished[record.job_id] = self._seconds_taken(record.job_id)
        elif self._jobs is not None and event == LogEvent.JOB_ERROR:
            self._failed[record.jobid] = self._jobs.get(record.jobid)
            self._started.pop(record.jobid, None)

    def succeeded(self) -> None:
        """Stop the progress display, and print a summary of the run's results."""
        self._stopping.set()
        logger.info(outcome(self._plan.output))

    def failed(self) -> None:
        """Stop the progress display, and print the last line of each failed job's log."""
        self._stopping.set()
        causes = {_cause(job): job.log for job in self._failed.values() if job and _cause(job)}
        for cause in list(causes)[:_MOST_NAMED]:
            logger.error(f"gslfast: error: {printable(cause)} (see {causes[cause]})")

    def close(self) -> None:
        """Stop the progress display, and close the handler."""
        self._stopping.set()
        super().close()

    def _seconds_taken(self, job_id: int) -> float:
        """Return a job's seconds as its log gives them, or else the wall time since it started."""
        job = (self._jobs or {}).get(job_id)
        progress = _progress_of(job) if job else None
        return progress[1] if progress else self._seconds_since_start(job_id)

    def _seconds_since_start(self, job_id: int) -> float:
        """Return the wall time since a job started, or 0 if its start was not seen."""
        now = time.time()
        return now - self._started.get(job_id, now)

    def _tick(self) -> None:
        """Show progress until the run ends: each second on a terminal, or else at growing intervals."""
        pause = 1.0 if sys.stderr.isatty() else 3.0
        while not self._stopping.wait(pause):
            if sys.stderr.isatty():
                _show(self._progress_line())
            else:
                logger.info(self._progress_line())
                pause = min(1.6 * pause, 600)

    def _progress_line(self) -> str:
        """Describe how far the run is, the time left, and what any long fit has last logged."""
        jobs = {id: job for id, job in dict(self._jobs or {}).items() if job and id not in self._failed}
        finished = dict(self._finished)
        running = {id: _progress_of(jobs[id]) for id in jobs.keys() & dict(self._started) - finished.keys()}
        progress = {id: (1.0, finished[id]) for id in jobs.keys() & finished}
        for id, reported in running.items():
            progress[id] = reported[:2] if reported else (0.0, self._seconds_since_start(id))
        states = [(job, *progress.get(id, (0.0, 0.0))) for id, job in jobs.items()]
        if not self._has_chosen_figures():  # Snakemake does not know of their jobs yet
            states += [
                (job, 0.0, 0.0) for job in self._plan.jobs["plot"].values() if job not in jobs.values()
            ]
        share, seconds, is_known = time_left(states, self._parallel_jobs())
        line = f"gslfast: {len(finished)} of {len(self._jobs or {})} jobs, {share:.0%} done, "
        line += f"{'about' if is_known else 'at least'} {_duration(seconds)} left"
        notes = [reported[2] for reported in running.values() if reported and reported[2]]
        return printable(f"{line}; {notes[0]}") if notes else line

    def _has_chosen_figures(self) -> bool:
        """Say whether the job `choose_figures` has finished or does not need to run."""
        waiting = [job for id, job in dict(self._jobs or {}).items() if id not in self._finished]
        return self._plan.jobs["choose_figures"][""] not in waiting


def time_left(states: list[tuple[Job, float, float]], parallel_jobs: int) -> tuple[float, float, bool]:
    """Estimate the share that is done and the seconds left, from each job, its share done and its seconds.

    Each estimate is scaled by the pace of the jobs of its kind. The last value says whether every one of the
    user's solvers has shown its pace; until then the time is a lower bound.
    """
    taken: dict[Any, float] = defaultdict(float)
    expected: dict[Any, float] = defaultdict(float)
    for job, share, seconds in states:
        if share:
            # The key None sums over all the jobs that run no solver of the user's.
            for kind in {_kind(job), None if job.cost.own_solver is None else _kind(job)}:
                taken[kind] += seconds
                expected[kind] += share * job.cost.seconds
    general_pace = (taken[None] + 5 * _PRIOR_SECONDS) / (expected[None] + 5 * _PRIOR_SECONDS)
    left = []
    for job, share, seconds in states:
        kind = _kind(job)
        prior = _PRIOR_SECONDS if job.cost.own_solver is None else 1e-6
        pace = (taken[kind] + prior * general_pace) / (expected[kind] + prior)
        if share >= 0.05:
            left.append(seconds * (1 - share) / share)
        else:  # a job that has outlasted its estimate is taken to need half as long again
            left.append(max(pace * job.cost.seconds - seconds, seconds / 2))
    spent = sum(seconds for _, _, seconds in states)
    is_known = all(expected[_kind(job)] for job, _, _ in states if job.cost.own_solver)
    seconds_left = max(sum(left) / parallel_jobs, max(left, default=0))
    return spent / max(spent + sum(left), 1e-9), seconds_left, is_known


def _kind(job: Job) -> tuple[str, str | None]:
    """Return the rule and any solver of the user's. Jobs that share these are taken to share a pace."""
    return Path(job.log).parent.name, job.cost.own_solver


def _progress_of(job: Job) -> tuple[float, float, str | None] | None:
    """Read the share done, the seconds and any note from the last line of progress in a job's log."""
    for line in reversed(_last_lines(job)):
        if match := _PROGRESS.match(line):
            return float(match[1] or 100) / 100, float(match[2]), match[3]
    return None


def _cause(job: Job) -> str:
    """Return the last line of a failed job's log, or "" if that line is not an error message."""
    last = "".join(_last_lines(job)[-1:])
    return "" if _PROGRESS.match(last) or last.endswith("thread(s)") else last


def _last_lines(job: Job) -> list[str]:
    """Read the lines in the last 4 KiB of a job's log, or none if it cannot be read."""
    try:
        with open(job.log, "rb") as file:
            file.seek(max(file.seek(0, 2) - 4096, 0))
            return file.read().decode("utf-8", "replace").strip().splitlines()
    except OSError:
        return []


def _show(line: str) -> None:
    """Overwrite the terminal's last line."""
    if sys.stderr.isatty():
        print(f"\r\033[K\033[?7l{line}\033[?7h", end="", file=sys.stderr, flush=True)  # without wrapping


def forecast(plan: Plan, jobs: list[Job | None]) -> str:
    """Describe in one line the fits and studies to run, and the time and disk that they should take."""
    costs = [job.cost if job else Cost() for job in jobs]
    new = sum(each.new_fits for each in costs)
    line = f"gslfast: the config has {plan.fit_count:,} fits, of which {new:,} are new"
    if studies := sum(job in jobs for job in plan.jobs["study"].values()):
        line += f", and {pluralize(studies, 'study', 'studies')} to run"
    if not jobs:
        return f"{line}."
    seconds = _duration(sum(each.seconds for each in costs))
    size = humanfriendly.format_size(max(round(sum(each.disk_bytes for each in costs), -6), 1e6))
    return f"{line}: {pluralize(len(jobs), 'job')}, about {seconds} of one core and {size} of disk."


def outcome(output: str) -> str:
    """Describe what became of the fits and of the claims, and say where to look."""
    lines = _fits_outcome(Path(output))
    path = Path(output, "claims.parquet")
    if claims := read_parquet(path).to_pylist() if path.exists() else []:
        failed = [row["claim"] for row in claims if not row["holds"]]
        held = f"gslfast: {len(claims) - len(failed)} of {len(claims)} claims hold"
        lines.append(f"{held}; failed: {', '.join(failed)}" if failed else held)
    where = f"gslfast: the results are in {output}"
    report = Path(output, "report.html")
    lines.append(f"{where}; the report is {report}" if report.exists() else where)
    return "\n".join(lines)


def _fits_outcome(output: Path) -> list[str]:
    """Count the fits of each status, and give the reason for each failure."""
    path = output / "summary.parquet"
    wanted = ["experiment", "solver", "path", "error", "warnings", *STATUSES]
    rows = read_parquet(path).select(wanted).to_pylist() if path.exists() else []
    if not rows:
        return []
    counts = {name: sum(row[name] for row in rows) for name in STATUSES}
    # Other solvers are not expected to come within the tolerance, so `stopped` is no fault of theirs.
    others = [row for row in rows if row["solver"] != DEFAULT_SOLVER and row["stopped"]]
    approximate = sum(row["stopped"] for row in others)
    counts["stopped"] -= approximate
    total = f"gslfast: {sum(counts.values()) + approximate:,} fits: "
    total += ", ".join(f"{count:,} {name}" for name, count in counts.items())
    if others:
        solvers = ", ".join(dict.fromkeys(row["solver"] for row in others))
        total += printable(f", and {approximate:,} approximations by {solvers}")

    notes = _notes("failed", [row for row in rows if row["failed"]], "error")
    for receipt in sorted(output.glob("store/analyses/[!.]*.json")):
        if error := json.loads(receipt.read_text())["error"]:
            notes.append(f"  no analysis of {printable(error)}")
    notes += _notes("warning", [row for row in rows if row["warnings"]], "warnings")
    more = [f"  and {len(notes) - _MOST_NAMED:,} more: see {path}"] if len(notes) > _MOST_NAMED else []
    return [total, *notes[:_MOST_NAMED], *more]


def _notes(kind: str, rows: list[dict[str, Any]], column: str) -> list[str]:
    """Make a line for each different text in a column, with the files or experiments that it concerns."""
    sources = defaultdict(list)
    for row in rows:
        source = row["path"] or row["experiment"]
        sources[row[column].removeprefix(f"{source}: ")].append(source)
    lines = []
    for text, own in sources.items():
        names = list(dict.fromkeys(own))
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        lines.append(printable(f"  {kind}: {', '.join(names[:_MOST_NAMED])}{more}: {text}"))
    return lines


def _duration(seconds: float) -> str:
    """Describe a time to two digits, such as "45 seconds" or "2 minutes and 10 seconds"."""
    return humanfriendly.format_timespan(float(f"{max(round(seconds), 1):.2g}"), max_units=2)
