# Draw the summary figures.


rule plot:
    input:
        rules.diagnose.output,
        order=order_file("plot"),
    output:
        [figure.png for figure in FIGURES],
        [figure.pdf for figure in FIGURES],
    log:
        f"{OUTPUT}/logs/plot.log",
    localrule: True
    conda:
        "../envs/gslfast.yaml"
    threads: threads_for("plot")
    resources:
        mem_mb=memory_for("plot"),
        runtime=runtime_for("plot"),
    params:
        python=PYTHON,
    shell:
        STEP
