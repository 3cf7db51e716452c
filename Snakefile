# Sample tables, solve and diagnose them, and gather the fits into Parquet files, figures and a report.

from snakemake.utils import min_version

min_version("9.27")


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
        FIT_FILES,
        FIGURE_FILES,
        ANALYSIS_FILES,
        STUDY_FILES,
        rules.judge.output,
        rules.write_report.output,


rule fits:
    input:
        FIT_FILES,


rule figures:
    input:
        FIGURE_FILES,
        STUDY_FILES,


rule claims:
    input:
        rules.judge.output,
