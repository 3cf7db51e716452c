rule sample:
    """Draw a batch's tables, or read them from the user's files."""
    input:
        files_for("sample"),
    output:
        kept(TABLES, "tables"),
    log:
        log_of("sample/{batch}"),
    benchmark:
        log_of("sample/{batch}", "tsv")
    wildcard_constraints:
        batch=RUN.names(RUN.batches),
    priority: RUN.priority("sample")
    localrule: RUN.is_tiny("sample")
    resources:
        **RUN.resources("sample"),
    params:
        code=code_of("sample"),
        run=RUN.command,
    shell:
        "{params.run:q} sample {wildcards.batch} {output:q} >{log:q} 2>&1"
