# The studies, their figures, and the verdicts on the claims.


rule study:
    """Run a study. Its table is named after its settings and code, so going back to them runs nothing."""
    input:
        job=store("studies/{study}.json"),
        files=RUN.users_files("study"),
    output:
        store("studies/{study}.parquet"),
    log:
        logs("study/{study}.log"),
    benchmark:
        logs("study/{study}.tsv")
    wildcard_constraints:
        study=RUN.pattern("study"),
    priority: RUN.priority("study", 3)
    resources:
        **RUN.resources("study"),
    params:
        python=RUN.command,
    shell:
        "{params.python:q} study {input.job:q} {output:q} >{log:q} 2>&1"


rule copy_study:
    """Put a study's table among the results."""
    input:
        job=RUN.job_file("copy_study"),
        table=RUN.inputs("copy_study"),
    output:
        result("studies/{name}.parquet"),
    log:
        logs("copy_study/{name}.gslfast.log"),
    wildcard_constraints:
        name=RUN.pattern("copy_study"),
    priority: 5
    localrule: True
    resources:
        drawings=1,
    run:
        RUN.call("copy_study", log, input.job)


rule draw:
    """Draw a study's figure."""
    input:
        rules.copy_study.output,
        job=RUN.job_file("draw"),
    output:
        report(result("figures/studies/{name}.png"), category="Studies"),
        result("figures/studies/{name}.pdf"),
    log:
        logs("draw/{name}.gslfast.log"),
    wildcard_constraints:
        name=RUN.pattern("draw"),
    priority: 5
    localrule: True
    resources:
        drawings=1,
    run:
        RUN.call("draw", log, input.job)


rule judge:
    """Judge each claim by its study."""
    input:
        job=RUN.job_file("judge"),
        tables=RUN.inputs("judge"),
    output:
        report(result("claims.parquet"), category="Tables"),
        result("checks.parquet"),
    log:
        logs("judge.gslfast.log"),
    localrule: True
    run:
        RUN.call("judge", log, input.job)


STUDY_FILES = expand([*rules.copy_study.output, *rules.draw.output], name=RUN.names("draw"))
