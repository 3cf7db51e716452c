# Snakemake loads this by itself, also beneath another profile.

# After a kill, the same command finishes the run. gslfast locks the output folder itself.
nolock: true
rerun-incomplete: true
keep-going: true
show-failed-logs: true
quiet: [host]

# Spare a second of start-up for each small step.
force-use-threads: true
scheduler: greedy
