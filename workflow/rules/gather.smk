rule gather:
    """A row for each fit."""
    input:
        RUN.inputs(lambda wildcards: measures_of(PLAN.points)),
    output:
        fits=f"{OUTPUT}/fits.parquet",
        places=f"{OUTPUT}/store/index.parquet",
    log:
        log_of("gather"),
    benchmark:
        log_of("gather", "tsv")
    priority: 13
    localrule: RUN.is_tiny("gather")
    resources:
        **RUN.resources("gather"),
    params:
        code=stage_code("gather", "gslfast.tables", "gslfast.model"),
        config=RUN.shown("fits.parquet"),
        run=RUN.command,
    shell:
        "{params.run:q} gather {output:q} >{log:q} 2>&1"


rule summarise:
    """A row for each grid point."""
    input:
        RUN.inputs(lambda wildcards: measures_of(PLAN.points)),
    output:
        summary=report(f"{OUTPUT}/summary.parquet", category="Tables"),
        timings=report(f"{OUTPUT}/timings.parquet", category="Tables"),
        scores=f"{OUTPUT}/scores.parquet",
        histograms=f"{OUTPUT}/store/histograms.parquet",
    log:
        log_of("summarise"),
    benchmark:
        log_of("summarise", "tsv")
    priority: 14
    localrule: RUN.is_tiny("summarise")
    resources:
        **RUN.resources("summarise"),
    params:
        code=stage_code("summarise"),
        config=RUN.shown("summary.parquet"),
        run=RUN.command,
    shell:
        "{params.run:q} summarise {output:q} >{log:q} 2>&1"


rule prune:
    """Delete what the store holds and the config does not ask for."""
    input:
        RUN.inputs(lambda wildcards: []),
    log:
        log_of("prune"),
    localrule: True
    run:
        logger.info(f"gslfast: freed {RUN.call('prune', log[0]):,.1f} MB")


FIT_FILES = [
    *rules.gather.output,
    *rules.summarise.output,
    *measures_of(PLAN.points),
    *expand([f"{OUTPUT}/store/{kind}/{{batch}}.parquet" for kind in PLAN.keep], batch=RUN.batches),
]
