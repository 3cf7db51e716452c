"""The Snakemake pipeline.

`config` turns the user's YAML into grid points. `plan` compares those with the `store` of finished fits and
packs what is missing into batches. `run` writes an order for each job, and `steps` carries the orders out.
"""
