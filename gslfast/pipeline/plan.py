"""Hold what the rules need to know of a run: each job's files and cost."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gslfast.common.errors import InputError
from gslfast.common.files import names_in
from gslfast.common.sources import fingerprint
from gslfast.pipeline.cost import Cost
from gslfast.pipeline.store import Store


@dataclass
class Job:
    """One job of a rule. Paths are from the working folder."""

    file: str  # its job file, whose name holds a digest of all that the job depends on
    log: str
    cost: Cost
    inputs: list[str] = field(default_factory=list)  # those that the rule does not spell out
    users_files: list[str] = field(default_factory=list)  # whose digests are part of the job file's
    results: list[str] = field(default_factory=list)  # its outputs that have no digest in their names
    runs_user_code: bool = False


@dataclass
class Plan:
    """The jobs that a config calls for, whether or not their outputs are there."""

    config: dict[str, Any]  # as it was written
    output: str
    keep: list[str]
    fit_count: int
    may_use_login_node: bool  # for small jobs: no table is the user's, so the estimates can be trusted
    jobs: dict[str, dict[str, Job]] = field(default_factory=dict)  # by rule, then by the wildcards' value
    metrics: str = ""  # the digest in the names of the measures
    batches: list[str] = field(default_factory=list)  # those whose measures have it
    stored: list[str] = field(default_factory=list)  # the files of the store that the config asks to keep
    own_figures: list[str] = field(default_factory=list)  # the files of the entries of `figures:`
    claims: list[str] = field(default_factory=list)  # the names of the studies that are claims
    figure_choice: str = ""  # the list of the summary figures that have something to show

    def plain(self) -> dict[str, Any]:
        """Return the plan as JSON values."""
        return asdict(self)

    def file(self) -> str:
        """Return the path at which the plan is stored. Like a job file's, it changes with the content."""
        digest = fingerprint(json.dumps(self.plain(), default=str))
        return str(Store(self.output).path("jobs", f"plan-{digest}", ".json"))

    @staticmethod
    def load(output: str) -> "Plan":
        """Read the plan of the last run that began in an output folder."""
        folder = Store(output).folder / "jobs"
        names = [name for name in names_in(folder) if name.startswith("plan-")]
        if not names:
            raise InputError(f"{folder} has no plan; was `output` changed while jobs were queued?")
        return TypeAdapter(Plan).validate_python(json.loads(Path(folder, names[0]).read_bytes()))
