# Count, summarise and analyse the fits, whose ranks and residuals were measured as they were made.


rule diagnose:
    input:
        order=order_file("diagnose"),
        batches=batches_for("diagnose"),
    output:
        f"{OUTPUT}/summary.parquet",
        f"{OUTPUT}/scores.parquet",
        f"{OUTPUT}/store/histograms.parquet",
    log:
        f"{OUTPUT}/logs/diagnose.log",
    localrule: RUN.is_tiny("diagnose")
    conda:
        "../envs/gslfast.yaml"
    threads: threads_for("diagnose")
    resources:
        mem_mb=memory_for("diagnose"),
        runtime=runtime_for("diagnose"),
    params:
        python=PYTHON,
    shell:
        STEP


rule analyse:
    input:
        order=order_file("analyse"),
        batches=batches_for("analyse"),
    output:
        directory(f"{OUTPUT}/tables/{{name}}"),
    log:
        f"{OUTPUT}/logs/analyse/{{name}}.log",
    wildcard_constraints:
        name="[^/]+",
    localrule: RUN.is_tiny("analyse")
    conda:
        "../envs/gslfast.yaml"
    threads: threads_for("analyse")
    resources:
        mem_mb=memory_for("analyse"),
        runtime=runtime_for("analyse"),
    params:
        python=PYTHON,
    shell:
        STEP
