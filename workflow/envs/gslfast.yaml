# Used only with `--software-deployment-method conda`. Jobs always run the Python that runs Snakemake, since
# stored fits are keyed on its gslfast, so this environment needs nothing.
channels:
  - conda-forge
dependencies: []
