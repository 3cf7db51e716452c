# The plan of this run, and what the rules share.
#
# The user's own files are `ancient` inputs. Their digests are in a rule's parameters or in a batch's name, so
# a new date or a new comment changes nothing.

import shutil

from snakemake.logging import logger

from gslfast.files import atomic_path
from gslfast.pipeline.code import report_code, stage_code
from gslfast.pipeline.planning import declarable
from gslfast.pipeline.run import WorkflowRun

RUN = WorkflowRun(workflow, config)
PLAN = RUN.plan
OUTPUT = PLAN.output
TABLES, PARAMETERS, MEASURES = (
    f"{OUTPUT}/store/{folder}/{{batch}}.parquet" for folder in ("tables", "parameters", "measures")
)


def kept(path, kind):
    return path if kind in PLAN.keep else temp(path)


def own_files(paths):
    return [ancient(path) for path in declarable(list(paths))]


def files_for(stage):
    return RUN.inputs(lambda wildcards: own_files(PLAN.batches[wildcards.batch].needs[stage]))


def code_of(stage):
    return lambda wildcards: RUN.code(
        PLAN.batches[wildcards.batch].code[stage], PLAN.store.path(stage, wildcards.batch)
    )


def measures_of(points):
    """With the saved fits of the user's tables."""
    batches = PLAN.batches_of([point for point in points if not point.is_sampled])
    saved = [f"{PLAN.output}/store/fits/{batch}" for batch in batches if batch in RUN.batches]
    return [str(PLAN.store.path("diagnose", batch)) for batch in PLAN.batches_of(points)] + saved


def stored_study(wildcards):
    return str(PLAN.store.study(PLAN.studies[wildcards.name].stem))


def log_of(job, suffix="log"):
    return f"{OUTPUT}/logs/{job}.{suffix}"


if workflow.is_main_process:

    onsuccess:
        RUN.console.succeeded()

    onerror:
        RUN.console.failed()
