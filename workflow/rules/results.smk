# The tables of results, from the measures of all the batches.


rule gather:
    """Write a row for each fit."""
    input:
        job=RUN.job_file("gather"),
        measures=RUN.inputs("gather"),
    output:
        fits=result("fits.parquet"),
        places=store("index.parquet"),
    log:
        logs("gather.gslfast.log"),
    benchmark:
        logs("gather.gslfast.tsv")
    priority: 13
    localrule: RUN.is_tiny("gather")
    resources:
        **RUN.resources("gather"),
    run:
        RUN.call("gather", log, input.job)


rule summarise:
    """Write a row for each grid point, the scores of the user's tables, and the traces."""
    input:
        job=RUN.job_file("summarise"),
        measures=RUN.inputs("summarise"),
    output:
        summary=report(result("summary.parquet"), category="Tables"),
        timings=report(result("timings.parquet"), category="Tables"),
        scores=result("scores.parquet"),
        traces=result("traces.parquet"),
        plotted=store("plotted.parquet"),
        histograms=store("histograms.parquet"),
        curves=store("curves.parquet"),
    log:
        logs("summarise.gslfast.log"),
    benchmark:
        logs("summarise.gslfast.tsv")
    priority: 14
    localrule: RUN.is_tiny("summarise")
    resources:
        **RUN.resources("summarise"),
    run:
        RUN.call("summarise", log, input.job)


rule analyse:
    """Fill tables/NAME/. The output is only a receipt, so Snakemake never deletes the user's files there."""
    input:
        job=RUN.job_file("analyse"),
        measures=RUN.inputs("analyse"),
        files=RUN.users_files("analyse"),
    output:
        store("analyses/{name}.json"),
    log:
        logs("analyse/{name}.gslfast.log"),
    benchmark:
        logs("analyse/{name}.gslfast.tsv")
    wildcard_constraints:
        name=RUN.pattern("analyse"),
    priority: 5
    threads: RUN.threads("analyse")
    resources:
        **RUN.resources("analyse"),
    params:
        python=RUN.command,
    shell:
        "{params.python:q} analyse {input.job:q} >{log:q} 2>&1"


FIT_FILES = [*rules.gather.output, *rules.summarise.output, *PLAN.stored]
ANALYSIS_FILES = expand(rules.analyse.output, name=RUN.names("analyse"))
