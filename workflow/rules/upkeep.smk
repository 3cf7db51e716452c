# The beginning of a run, and the pruning of its store.


rule write_job_files:
    """Remove the results that an edit has put out of date, and write the job files that are new."""
    input:
        RUN.config_files,
    output:
        RUN.new_job_files,
    log:
        logs("write_job_files.gslfast.log"),
    localrule: True
    run:
        RUN.write_job_files(output)


rule prune:
    """Delete what the store holds and the config does not ask for."""
    log:
        logs("prune.gslfast.log"),
    localrule: True
    run:
        RUN.prune()
