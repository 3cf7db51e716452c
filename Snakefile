# Sample tables, fit them, and gather the fits into Parquet files, figures and a report.

from snakemake.utils import min_version

min_version("9.20")


include: "workflow/rules/common.smk"
include: "workflow/rules/sample.smk"
include: "workflow/rules/solve.smk"
include: "workflow/rules/diagnose.smk"
include: "workflow/rules/gather.smk"
include: "workflow/rules/plot.smk"
include: "workflow/rules/studies.smk"


rule all:
    default_target: True
    input:
        FIT_TARGETS,
        FIGURE_TARGETS,
        ANALYSIS_TARGETS,
        STUDY_TARGETS,


rule fits:
    input:
        FIT_TARGETS,


rule figures:
    input:
        FIGURE_TARGETS,
        STUDY_FIGURES,
