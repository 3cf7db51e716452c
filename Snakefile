# Sample tables, solve and diagnose them, and gather the fits into Parquet files, figures and a report.

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/upkeep.smk"
include: "workflow/rules/fits.smk"
include: "workflow/rules/results.smk"
include: "workflow/rules/studies.smk"
include: "workflow/rules/figures.smk"


rule all:
    default_target: True
    input:
        RUN.plan_file,
        FIT_FILES,
        ANALYSIS_FILES,
        STUDY_FILES,
        PLAN.own_figures,
        summary_figures,
        rules.judge.output,
        rules.write_report.output,


rule fits:
    input:
        RUN.plan_file,
        FIT_FILES,


rule figures:
    input:
        RUN.plan_file,
        STUDY_FILES,
        PLAN.own_figures,
        summary_figures,


rule claims:
    input:
        RUN.plan_file,
        rules.judge.output,
        expand(rules.copy_study.output, name=PLAN.claims),
