"""Hold the work of each rule, as a function of the rule's name. It takes the job file, and then any paths."""

import sys
import time
from typing import TextIO

from gslfast.common.importing import import_quickly

_HOMES = {
    **{"sample": "sample", "solve": "solve", "trace_solver": "solve", "diagnose": "diagnose"},
    **{"gather": "gather", "summarise": "summarise", "analyse": "analyse"},
    **dict.fromkeys(("choose_figures", "plot", "plot_script", "draw"), "plot"),
    **dict.fromkeys(("study", "copy_study", "judge"), "studies"),
    "write_report": "report",
}
MODULES = {rule: f"{__name__}.{module}" for rule, module in _HOMES.items()}
DRAWING_RULES = ("analyse", "choose_figures", "plot", "plot_script", "draw", "write_report")


def run(rule: str, threads: int, job_file: str, *paths: str, log: TextIO = sys.stdout) -> None:
    """Do one job. Its module is imported only now, since each needs other libraries."""
    began = time.monotonic()
    module = import_quickly(MODULES[rule])
    job = import_quickly(f"{__name__}.job").JobFile(job_file, threads)
    getattr(module, rule)(job, *paths)
    print(f"done in {time.monotonic() - began - job.seconds_compiling():.1f} s", file=log, flush=True)
