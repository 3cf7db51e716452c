PLOTTED = [PLAN.figure_files(entry.name) for entry in PLAN.plotted]
SCRIPTS = [entry.name for entry in PLAN.figures.values() if entry.kind == "script"]
OWN_FILES = [entry.settings["file"] for entry in PLAN.figures.values() if "file" in entry.settings]


rule plot:
    """The summary figures, and the entries of `figures:` that name columns."""
    input:
        rules.summarise.output,
    output:
        [report(png, category="Figures") for png, _ in PLOTTED],
        [pdf for _, pdf in PLOTTED],
    log:
        log_of("plot"),
    benchmark:
        log_of("plot", "tsv")
    priority: 15
    localrule: True
    threads: RUN.spare_threads(len(PLOTTED) // 2)
    resources:
        processors=1,
    params:
        code=stage_code("plot"),
        config=RUN.shown(*(f"figures/{entry.name}.png" for entry in PLAN.plotted)),
        run=RUN.command,
    shell:
        "{params.run:q} plot >{log:q} 2>&1"


rule plot_script:
    """An entry of `figures:` that the user's function draws."""
    input:
        fits=rules.gather.output.fits,
        script=lambda wildcards: own_files([PLAN.figures[wildcards.name].settings["script"]]),
    output:
        report(f"{OUTPUT}/figures/{{name}}.png", category="Figures"),
        f"{OUTPUT}/figures/{{name}}.pdf",
    log:
        log_of("plot_script/{name}"),
    wildcard_constraints:
        name=RUN.names(SCRIPTS),
    priority: 15
    localrule: RUN.is_tiny("plot_script")
    resources:
        **RUN.resources("plot_script"),
    params:
        code=lambda wildcards: stage_code("plot_script"),
        config=lambda wildcards: RUN.shown(f"figures/{wildcards.name}.png"),
        run=RUN.command,
    shell:
        "{params.run:q} plot_script {wildcards.name:q} {input.fits:q} {output:q} >{log:q} 2>&1"


FIGURE_FILES = [*rules.plot.output, *expand(rules.plot_script.output, name=SCRIPTS), *OWN_FILES]
