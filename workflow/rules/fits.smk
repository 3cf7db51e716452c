# The stages of a batch of fits. Long batches go first, and one that has begun goes on, which frees its files.


rule sample:
    """Draw a batch's tables, or read them from the user's files."""
    input:
        batch=store("batches/{batch}.json"),
        files=RUN.users_files("sample"),
    output:
        kept(TABLES, "tables"),
    log:
        logs("sample/{batch}.log"),
    benchmark:
        logs("sample/{batch}.tsv")
    wildcard_constraints:
        batch=RUN.pattern("sample"),
    priority: RUN.priority("solve", 10)
    localrule: RUN.is_tiny("sample")
    resources:
        **RUN.resources("sample"),
    params:
        python=RUN.command,
    shell:
        "{params.python:q} sample {input.batch:q} {output:q} >{log:q} 2>&1"


rule solve:
    """Find the parameters of a batch's fits, with the steps of any solver that yields."""
    input:
        batch=store("batches/{batch}.json"),
        tables=TABLES,
        files=RUN.users_files("solve"),
    output:
        parameters=kept(PARAMETERS, "parameters"),
        traces=store("traces/{batch}.parquet"),
    log:
        logs("solve/{batch}.log"),
    benchmark:
        logs("solve/{batch}.tsv")
    wildcard_constraints:
        batch=RUN.pattern("solve"),
    priority: RUN.priority("solve", 11)
    localrule: RUN.is_tiny("solve")
    threads: RUN.threads("solve")
    resources:
        **RUN.resources("solve"),
    params:
        python=RUN.command,
    shell:
        "{params.python:q} solve {input.batch:q} {input.tables:q} {output:q} >{log:q} 2>&1"


rule diagnose:
    """Compute divergences, ranks, residuals, the verdict and the user's metrics for a batch of fits."""
    input:
        batch=store("batches/{batch}.json"),
        metrics=store("metrics/{metrics}.json"),
        parameters=PARAMETERS,
        tables=RUN.inputs("diagnose"),  # none if they are not kept, and the job then draws them itself
        files=RUN.users_files("diagnose"),
    output:
        measures=store("measures/{batch}-{metrics}.parquet"),
        fits=directory(store("fits/{batch}-{metrics}")),
    log:
        logs("diagnose/{batch}-{metrics}.log"),
    benchmark:
        logs("diagnose/{batch}-{metrics}.tsv")
    wildcard_constraints:
        batch=RUN.pattern("diagnose", part=0),
        metrics=RUN.pattern("diagnose", part=1),
    priority: 12
    localrule: RUN.is_tiny("diagnose")
    resources:
        **RUN.resources("diagnose"),
    params:
        python=RUN.command,
    shell:
        "{params.python:q} diagnose {input.batch:q} {input.metrics:q} {output:q} "
        "{input.parameters:q} {input.tables:q} >{log:q} 2>&1"


rule trace_solver:
    """Record the steps of gsl or softmax, where an experiment compares solvers."""
    input:
        batch=store("batches/{batch}.json"),
        files=RUN.users_files("trace_solver"),
    output:
        store("traces/{batch}.parquet"),
    log:
        logs("trace_solver/{batch}.log"),
    benchmark:
        logs("trace_solver/{batch}.tsv")
    wildcard_constraints:
        batch=RUN.pattern("trace_solver"),
    priority: RUN.priority("trace_solver", 9)
    localrule: RUN.is_tiny("trace_solver")
    threads: RUN.threads("trace_solver")
    resources:
        **RUN.resources("trace_solver"),
    params:
        python=RUN.command,
    shell:
        "{params.python:q} trace_solver {input.batch:q} {output:q} >{log:q} 2>&1"
