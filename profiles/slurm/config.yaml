# snakemake --profile profiles/slurm
executor: slurm
jobs: 500
local-cores: 2
retries: 2 # each asks for twice the memory and time
latency-wait: 60
config:
  - batch_seconds=600
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
#   mem_mb: 2000 # for each job that is not estimated to need more
#   runtime: 30
