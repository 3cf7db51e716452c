# Join the batches into one table, and delete stored fits on request.


rule gather:
    input:
        order=order_file("gather"),
        batches=batches_for("gather"),
    output:
        f"{OUTPUT}/fits.parquet",
    log:
        f"{OUTPUT}/logs/gather.log",
    localrule: RUN.is_tiny("gather")
    conda:
        "../envs/gslfast.yaml"
    threads: threads_for("gather")
    resources:
        mem_mb=memory_for("gather"),
        runtime=runtime_for("gather"),
    params:
        python=PYTHON,
    shell:
        STEP


rule prune:
    input:
        order=order_file("prune"),
    log:
        f"{OUTPUT}/logs/prune.log",
    localrule: True
    conda:
        "../envs/gslfast.yaml"
    params:
        python=PYTHON,
    shell:
        f"{STEP} && cat {{log:q}}"
