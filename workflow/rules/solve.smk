rule solve:
    """Find the parameters of a batch's fits."""
    input:
        tables=TABLES,
        files=files_for("solve"),
    output:
        kept(PARAMETERS, "parameters"),
    log:
        log_of("solve/{batch}"),
    benchmark:
        log_of("solve/{batch}", "tsv")
    wildcard_constraints:
        batch=RUN.names(RUN.batches),
    priority: RUN.priority("solve")
    localrule: RUN.is_tiny("solve")
    threads: RUN.threads("solve")
    resources:
        **RUN.resources("solve"),
    params:
        code=code_of("solve"),
        run=RUN.command,
    shell:
        "{params.run:q} solve {wildcards.batch} {input.tables:q} {output:q} >{log:q} 2>&1"
