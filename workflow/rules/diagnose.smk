rule diagnose:
    """Divergences, ranks, residuals, the verdict and the user's metrics, for a batch of fits."""
    input:
        # If `sample` ran again for a new metric, so would `solve`. So this job then makes its own tables.
        tables=[] if PLAN.keep == ["parameters"] else TABLES,
        parameters=PARAMETERS,
        files=files_for("solve"),
        metrics=own_files(PLAN.metric_files),
    output:
        measures=MEASURES,
        fits=directory(f"{OUTPUT}/store/fits/{{batch}}"),
    log:
        log_of("diagnose/{batch}"),
    benchmark:
        log_of("diagnose/{batch}", "tsv")
    wildcard_constraints:
        batch=RUN.names(RUN.batches),
    priority: RUN.priority("diagnose")
    localrule: RUN.is_tiny("diagnose")
    resources:
        **RUN.resources("diagnose"),
    params:
        code=code_of("diagnose"),
        metrics=sorted(PLAN.metric_files.values()),
        run=RUN.command,
    shell:
        "{params.run:q} diagnose {wildcards.batch} {output:q} {input.parameters:q} {input.tables:q} >{log:q} 2>&1"


rule analyse:
    """Fill tables/NAME/. The output is only a receipt, so Snakemake never deletes the user's files there."""
    input:
        RUN.inputs(lambda wildcards: measures_of(PLAN.analyses[wildcards.name].points)),
        lambda wildcards: own_files(PLAN.analyses[wildcards.name].files),
    output:
        f"{OUTPUT}/store/analyses/{{name}}.json",
    log:
        log_of("analyse/{name}"),
    benchmark:
        log_of("analyse/{name}", "tsv")
    wildcard_constraints:
        name=RUN.names(PLAN.analyses),
    priority: 5
    threads: RUN.threads("analyse")
    resources:
        **RUN.resources("analyse"),
    params:
        code=lambda wildcards: stage_code("analyse"),
        config=lambda wildcards: RUN.shown(f"store/analyses/{wildcards.name}.json"),
        run=RUN.command,
    shell:
        "{params.run:q} analyse {wildcards.name:q} {output:q} >{log:q} 2>&1"


ANALYSIS_FILES = expand(rules.analyse.output, name=PLAN.analyses)
