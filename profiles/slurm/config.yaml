# snakemake --profile profiles/slurm
executor: slurm
jobs: 500
local-cores: 2
retries: 2 # each asks for twice the memory and time
latency-wait: 60
slurm-status-command: squeue # sacct needs an accounting database, which not every cluster has
config:
  - batch_seconds=600
default-resources:
  mem_mb: 2000
  runtime: 30
  # slurm_account: my_account
  # slurm_partition: my_partition
