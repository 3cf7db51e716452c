# Fit the batches that the store lacks.


rule compile:
    input:
        order=order_file("compile"),
    output:
        touch(f"{OUTPUT}/store/compiled/{{name}}"),
    log:
        f"{OUTPUT}/logs/compile/{{name}}.log",
    priority: 2
    localrule: True
    conda:
        "../envs/gslfast.yaml"
    threads: threads_for("compile")
    resources:
        mem_mb=memory_for("compile"),
        runtime=runtime_for("compile"),
    params:
        python=PYTHON,
    shell:
        STEP


rule solve:
    input:
        order=order_file("solve"),
        kernels=kernels_for,
    output:
        f"{OUTPUT}/store/batches/{{name}}.parquet",
    log:
        f"{OUTPUT}/logs/solve/{{name}}.log",
    wildcard_constraints:
        name=RUN.new_batches,
    priority: 1
    localrule: RUN.is_tiny("solve")
    conda:
        "../envs/gslfast.yaml"
    threads: threads_for("solve")
    resources:
        mem_mb=memory_for("solve"),
        runtime=runtime_for("solve"),
    params:
        python=PYTHON,
    shell:
        STEP
