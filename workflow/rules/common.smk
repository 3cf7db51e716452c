# The plan of this run, and what the rules share.
#
# Every job reads a job file, which holds its settings and whose name is a digest of all that it depends on.
# After an edit the name is new and the file is missing, so Snakemake runs that job and those after it.

from pathlib import Path

from gslfast.pipeline.run import WorkflowRun, submitting_folder

if submitting_folder(workflow):

    workdir: submitting_folder(workflow)


RUN = WorkflowRun(workflow, config)
PLAN = RUN.plan


def result(path):
    return f"{PLAN.output}/{path}"


def store(path):
    return result(f"store/{path}")


def logs(path):
    return result(f"logs/{path}")


def kept(path, kind):
    return path if kind in PLAN.keep else temp(path)


def summary_figures(wildcards):
    if not Path(PLAN.figure_choice).exists():
        checkpoints.choose_figures.get()
    return [PLAN.figure_choice, *RUN.chosen_figures()]


TABLES = store("tables/{batch}.parquet")
PARAMETERS = store("parameters/{batch}.parquet")
MEASURES = store(f"measures/{{batch}}-{PLAN.metrics}.parquet")


if workflow.is_main_process:

    onsuccess:
        RUN.console.succeeded()

    onerror:
        RUN.console.failed()
