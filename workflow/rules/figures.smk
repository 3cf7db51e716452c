# The figures of the sweeps and tables, and the report.


checkpoint choose_figures:
    """List the summary figures that have something to show."""
    input:
        rules.summarise.output,
        job=RUN.job_file("choose_figures"),
    output:
        PLAN.figure_choice,
    log:
        logs("choose_figures.gslfast.log"),
    priority: 15
    localrule: True
    run:
        RUN.call("choose_figures", log, input.job, *output)


rule plot:
    """Draw a summary figure, or an entry of `figures:` that names columns."""
    input:
        rules.summarise.output,
        job=RUN.job_file("plot"),
    output:
        report(result("figures/{name}.png"), category="Figures"),
        result("figures/{name}.pdf"),
    log:
        logs("plot/{name}.gslfast.log"),
    wildcard_constraints:
        name=RUN.pattern("plot"),
    priority: 15
    localrule: True
    resources:
        drawings=1,
    run:
        RUN.call("plot", log, input.job)


rule plot_script:
    """Draw an entry of `figures:` with the user's function."""
    input:
        rules.gather.output,
        rules.summarise.output,
        job=RUN.job_file("plot_script"),
        files=RUN.users_files("plot_script"),
    output:
        report(result("figures/{name}.png"), category="Figures"),
        result("figures/{name}.pdf"),
    log:
        logs("plot_script/{name}.gslfast.log"),
    wildcard_constraints:
        name=RUN.pattern("plot_script"),
    priority: 15
    localrule: RUN.is_tiny("plot_script")
    resources:
        **RUN.resources("plot_script"),
    params:
        python=RUN.command,
    shell:
        "{params.python:q} plot_script {input.job:q} >{log:q} 2>&1"


rule write_report:
    """Put the verdicts, the figures and the config on one page."""
    input:
        rules.judge.output,
        rules.summarise.output.summary,
        STUDY_FILES,
        PLAN.own_figures,
        summary_figures,
        job=RUN.job_file("write_report"),
    output:
        report(result("report.html"), category="Report"),
    log:
        logs("write_report.gslfast.log"),
    localrule: True
    run:
        RUN.call("write_report", log, input.job)
