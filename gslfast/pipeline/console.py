"""The few lines that a run prints: what it will do, how far it is, and what came of it."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import snakemake
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from gslfast.pipeline.columns import STATUSES
from gslfast.pipeline.parquet import read_parquet
from gslfast.pipeline.plan import Plan
from gslfast.text import printable

_MOST_NAMED = 20
_SNAKEMAKE = str(Path(snakemake.__file__).parent)  # and so the folders of its plugins too
_NOTHING = "Nothing to be done"


@dataclass(frozen=True)
class Work:
    """What one job of a run amounts to."""

    seconds: float = 0.3
    fits: int = 0
    disk_bytes: float = 0
    studies: int = 0


class Console(logging.Handler):
    """Follows Snakemake's log. `work` gives that of each job by its id, once Snakemake has decided them."""

    def __init__(self, plan: Plan, work: Callable[[], dict[int, Work]]) -> None:
        super().__init__()
        self._plan, self._ask, self._began = plan, work, time.time()
        self._work: dict[int, Work] | None = None
        self._started: dict[int, float] = {}
        self._finished: dict[int, float] = {}  # with the seconds that each took
        self._stopping, self.is_brief, self.cores = threading.Event(), False, 1

    def make_brief(self, is_running: Callable[[], bool]) -> None:
        """Keep Snakemake's own notes off the screen while it runs jobs. Its log file still has them."""

        def is_shown(record: logging.LogRecord) -> bool:
            is_chatter = record.levelno == logging.INFO and record.pathname.startswith(_SNAKEMAKE)
            if is_chatter and is_running() and not str(record.msg).startswith(_NOTHING):
                return False
            self._show("")
            return True

        self.is_brief = True
        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler":
                handler.addFilter(is_shown)

    def emit(self, record: Any) -> None:
        event = getattr(record, "event", None)
        if self._work is None and (event == LogEvent.RUN_INFO or str(record.msg).startswith(_NOTHING)):
            self._work = self._ask()
            logger.info(forecast(self._plan, list(self._work.values())))
        elif event == LogEvent.JOB_STARTED:
            if self.is_brief and not self._started:
                threading.Thread(target=self._tick, daemon=True).start()
            self._started |= dict.fromkeys(record.jobs, time.time())
        elif event in (LogEvent.JOB_FINISHED, LogEvent.JOB_ERROR):
            job = record.job_id if event == LogEvent.JOB_FINISHED else record.jobid
            self._finished[job] = time.time() - self._started.get(job, time.time())

    def succeeded(self) -> None:
        self._stopping.set()
        logger.info(outcome(self._plan))

    def failed(self) -> None:
        self._stopping.set()
        logger.error(failures(self._plan.output, self._began))

    def close(self) -> None:
        self._stopping.set()
        super().close()

    def _tick(self) -> None:
        """A terminal's line is rewritten each second. A file gets ever fewer lines."""
        pause = 1.0 if sys.stderr.isatty() else 3.0
        while not self._stopping.wait(pause):
            if sys.stderr.isatty():
                self._show(self._progress())
            else:
                logger.info(self._progress())
                pause = min(3 * pause, 600)

    def _progress(self) -> str:
        """The estimates are scaled by how long the finished jobs took."""
        work, finished, now = self._work or {}, dict(self._finished), time.time()
        done = sum(work[job].seconds for job in work.keys() & finished)
        pace = (sum(finished.values()) + 10) / (done + 10)
        ran = {job: now - self._started.get(job, now) for job in work.keys() - finished}
        # A job that has outlasted its estimate is taken to need half as long again.
        left = [
            max(work[job].seconds * pace - seconds, seconds / 2 * (seconds > work[job].seconds * pace))
            for job, seconds in ran.items()
        ]
        spent = sum(finished.values()) + sum(ran.values())
        seconds = max(sum(left) / self.cores, max(left, default=0))
        share = spent / max(spent + sum(left), 1e-9)
        return (
            f"gslfast: {len(finished)} of {len(work)} jobs, {share:.0%} done, about {_duration(seconds)} left"
        )

    def _show(self, line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)


def forecast(plan: Plan, work: list[Work]) -> str:
    total, new = sum(point.replicates for point in plan.points), sum(each.fits for each in work)
    line = f"gslfast: the config has {total:,} fits, of which {new:,} are new"
    studies = sum(each.studies for each in work)
    if studies:
        line += f", and {studies} {'study' if studies == 1 else 'studies'} to run"
    if not work:
        return f"{line}."
    seconds, size = sum(each.seconds for each in work), sum(each.disk_bytes for each in work)
    jobs = f"{len(work):,} job{'s' * (len(work) > 1)}"
    return f"{line}: {jobs}, about {_duration(seconds)} of one core and {_size(size)} of disk."


def outcome(plan: Plan) -> str:
    """What became of the fits and of the claims, and where to look."""
    lines = _fits_outcome(plan)
    if (path := Path(plan.output, "claims.parquet")).exists() and (claims := read_parquet(path).to_pylist()):
        failed = [row["claim"] for row in claims if not row["holds"]]
        held = f"gslfast: {len(claims) - len(failed)} of {len(claims)} claims hold"
        lines.append(held + f"; failed: {', '.join(failed)}" * bool(failed))
    report = Path(plan.output, "report.html")
    lines.append(f"gslfast: the results are in {plan.output}" + f"; the report is {report}" * report.exists())
    return "\n".join(lines)


def failures(output: str, since: float) -> str:
    """The last line of each job that failed, since Snakemake prints it far above the end."""
    lines = []
    for log in sorted(Path(output, "logs").rglob("*.log")):
        last = (
            log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
            if log.stat().st_mtime > since
            else ""
        )
        if last and not last.startswith("done in"):
            lines.append(f"gslfast: {log}: {printable(last)}")
    return "\n".join(lines[:_MOST_NAMED])


def _fits_outcome(plan: Plan) -> list[str]:
    """The count of each status, and the reason for each failure."""
    path = Path(plan.output, "summary.parquet")
    wanted = ["experiment", "path", "error", "warnings", *STATUSES]
    rows = read_parquet(path).select(wanted).to_pylist() if path.exists() else []
    if not rows:
        return []
    counts = {name: sum(row[name] for row in rows) for name in STATUSES}
    notes = [_note(row, "failed", row["error"]) for row in rows if row["failed"]]
    for receipt in sorted(plan.store.folder.glob("analyses/[!.]*.json")):
        if error := json.loads(receipt.read_text())["error"]:
            notes.append(f"  no analysis of {printable(error)}")
    notes += [_note(row, "warning", row["warnings"]) for row in rows if row["warnings"]]
    notes = list(dict.fromkeys(notes))
    more = [f"  and {len(notes) - _MOST_NAMED:,} more: see {path}"] if len(notes) > _MOST_NAMED else []
    total = f"gslfast: {sum(counts.values()):,} fits: " + ", ".join(
        f"{n:,} {name}" for name, n in counts.items()
    )
    return [total, *notes[:_MOST_NAMED], *more]


def _note(row: dict[str, Any], kind: str, text: str) -> str:
    source = row["path"] or row["experiment"]
    return printable(f"  {kind}: {source}: {text.removeprefix(f'{source}: ')}")


def _size(size: float) -> str:
    return f"{max(size / 1e6, 1):.0f} MB" if size < 2e9 else f"{size / 1e9:,.0f} GB"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
