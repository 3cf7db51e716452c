STUDY_TABLE = f"{OUTPUT}/studies/{{name}}.parquet"
CLAIMS = {name: study for name, study in PLAN.studies.items() if study.is_claim}


rule study:
    """Run a study. Its table is named after its settings, so going back to them runs nothing."""
    input:
        RUN.inputs(lambda wildcards: own_files([PLAN.studies[wildcards.name].source])),
    output:
        f"{OUTPUT}/store/studies/{{name}}-{{settings}}.parquet",
    log:
        log_of("study/{name}-{settings}"),
    benchmark:
        log_of("study/{name}-{settings}", "tsv")
    wildcard_constraints:
        name=RUN.names(PLAN.studies),
        settings="[0-9a-f]{16}",
    # The longest first, and all after the sweeps.
    priority: lambda wildcards: 4 - 1 / (1 + PLAN.studies[wildcards.name].seconds)
    resources:
        **RUN.resources("study"),
    params:
        code=lambda wildcards: RUN.code(PLAN.studies[wildcards.name].code["run"], stored_study(wildcards)),
        run=RUN.command,
    shell:
        "{params.run:q} study {wildcards.name:q} {output:q} >{log:q} 2>&1"


rule copy_study:
    input:
        stored_study,
    output:
        STUDY_TABLE,
    log:
        log_of("copy_study/{name}"),
    wildcard_constraints:
        name=RUN.names(PLAN.studies),
    priority: 5
    localrule: True
    run:
        with atomic_path(output[0]) as scratch:
            shutil.copyfile(input[0], scratch)


rule draw:
    input:
        STUDY_TABLE,
    output:
        report(f"{OUTPUT}/figures/studies/{{name}}.png", category="Studies"),
        f"{OUTPUT}/figures/studies/{{name}}.pdf",
    log:
        log_of("draw/{name}"),
    wildcard_constraints:
        name=RUN.names(PLAN.studies),
    priority: 5
    localrule: True
    params:
        code=lambda wildcards: [
            PLAN.studies[wildcards.name].code["draw"],
            stage_code("draw", "gslfast.studies"),
        ],
    run:
        RUN.call("draw", log[0], wildcards.name, *input, *output)


rule judge:
    input:
        RUN.inputs(lambda wildcards: expand(STUDY_TABLE, name=CLAIMS)),
    output:
        report(f"{OUTPUT}/claims.parquet", category="Tables"),
        f"{OUTPUT}/checks.parquet",
    log:
        log_of("claims"),
    localrule: True
    params:
        code=[study.code["check"] for study in CLAIMS.values()] + [stage_code("judge")],
        config=RUN.shown("claims.parquet"),
    run:
        RUN.call("judge", log[0], *output)


STUDY_FILES = expand([STUDY_TABLE, *rules.draw.output], name=PLAN.studies)


rule write_report:
    input:
        rules.judge.output,
        rules.summarise.output.summary,
        STUDY_FILES,
        FIGURE_FILES,
    output:
        report(f"{OUTPUT}/report.html", category="Report"),
    log:
        log_of("report"),
    localrule: True
    params:
        code=report_code(PLAN),
        config=RUN.shown("report.html"),
    run:
        RUN.call("report", log[0], *output)
