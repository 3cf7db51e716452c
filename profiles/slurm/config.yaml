# snakemake --profile profiles/slurm
executor: slurm
jobs: 500
local-cores: 2
retries: 2 # each asks for twice the memory and time
latency-wait: 60
set-scatter:
  batch_seconds: 600 # unless the config says otherwise
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
#   mem_mb: 2000 # for each job that is not estimated to need more
#   runtime: 30

# sacct reports a job long after it has left the queue, but only on a cluster with accounting.
__use_yte__: true
__definitions__:
  - import re, subprocess
  - cluster = subprocess.getoutput("scontrol show config")
  - no_accounting = re.search(r"AccountingStorageType *= *(accounting_storage/none|\(null\))", cluster)
?if no_accounting:
  slurm-status-command: squeue
