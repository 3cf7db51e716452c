# The checked config, the plan of this run, and what the rules share.

import sys

from snakemake.logging import logger

from gslfast.errors import InputError
from gslfast.pipeline.planning.figures import figure_files
from gslfast.pipeline.planning.messages import outcome
from gslfast.pipeline.project import DEFAULT_CONFIG
from gslfast.pipeline.run import run_of


def without_traceback(action):
    try:
        return action()
    except InputError as error:
        sys.exit(f"gslfast: error: {error}")


RUN = without_traceback(lambda: run_of(workflow, config, DEFAULT_CONFIG))
CONFIG = RUN.config
OUTPUT = CONFIG.output
FIGURES = figure_files(CONFIG.points, OUTPUT)
PYTHON = sys.executable
# -P keeps the user's own files, such as a random.py, from hiding a library.
STEP = "{params.python:q} -P -m gslfast.pipeline.steps {input.order:q} {threads} >{log:q} 2>&1"

if workflow.is_main_process:
    logger.info(RUN.forecast())


def targets(*steps, files):
    """Orders are targets too: only a target is made anew when it is missing, which sets its job going."""
    return [*files, *(order.path for order in RUN.orders(*steps))]


FIT_TARGETS = targets("gather", "diagnose", files=[f"{OUTPUT}/fits.parquet", f"{OUTPUT}/summary.parquet"])
FIGURE_TARGETS = targets(
    "diagnose", "plot", files=[figure.png for figure in FIGURES] + [figure.pdf for figure in FIGURES]
)
ANALYSIS_TARGETS = targets("analyse", files=[order.outputs[0] for order in RUN.orders("analyse")])


def order_of(step, wildcards):
    return RUN.order(step, wildcards.get("name", "all"))


def order_file(step):
    return lambda wildcards: order_of(step, wildcards).path


def batches_for(step):
    return lambda wildcards: RUN.batches(order_of(step, wildcards))


def kernels_for(wildcards):
    return [f"{OUTPUT}/store/compiled/{name}" for name in order_of("solve", wildcards).task["kernels"]]


def threads_for(step):
    return lambda wildcards: order_of(step, wildcards).cost.threads


def memory_for(step):
    return lambda wildcards, attempt: order_of(step, wildcards).cost.mem_mb(attempt)


def runtime_for(step):
    return lambda wildcards, attempt: order_of(step, wildcards).cost.runtime(attempt)


onstart:
    without_traceback(RUN.begin)


onsuccess:
    logger.info(outcome(OUTPUT))


onerror:
    logger.error(RUN.failures())
