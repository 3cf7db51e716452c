"""Do the work of the rules. Each has a function of its own name, which takes the job file and any paths."""

import sys
import time
from typing import TextIO

from gslfast.common.importing import import_quickly

_MODULE_OF_RULE = {
    "sample": "sample",
    "solve": "solve",
    "trace_solver": "solve",
    "diagnose": "diagnose",
    "gather": "gather",
    "summarise": "summarise",
    "analyse": "analyse",
    "choose_figures": "plot",
    "plot": "plot",
    "plot_script": "plot",
    "draw": "plot",
    "study": "studies",
    "copy_study": "studies",
    "judge": "studies",
    "write_report": "report",
}
MODULES = {rule: f"{__name__}.{module}" for rule, module in _MODULE_OF_RULE.items()}
BATCH_RULES = ("sample", "solve", "trace_solver", "diagnose")
STORING_RULES = (*BATCH_RULES, "study")  # their outputs and logs have a digest in their names
DRAWING_RULES = ("analyse", "choose_figures", "plot", "plot_script", "draw", "write_report")


def run(rule: str, threads: int, job_file: str, *paths: str, log: TextIO = sys.stdout) -> None:
    """Import a rule's stage module, run one job of it, and log the seconds that it took."""
    began = time.monotonic()
    module = import_quickly(MODULES[rule])
    job = import_quickly(f"{__name__}.job").JobFile(job_file, threads)
    getattr(module, rule)(job, *paths)
    print(f"done in {time.monotonic() - began - job.seconds_compiling():.1f} s", file=log, flush=True)
