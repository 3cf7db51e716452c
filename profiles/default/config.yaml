# Snakemake loads this by itself, also beneath another profile.

# After a kill, the same command finishes the run. gslfast locks the output folder itself.
nolock: true
rerun-incomplete: true
keep-going: true
show-failed-logs: true
# The reason is always a new order or a missing file, and runs to pages.
quiet: [reason]

# Spare a second of start-up for each small step.
force-use-threads: true
scheduler: greedy
