"""The Snakemake pipeline.

`config` turns the user's YAML into grid points, and `planning` packs their fits into batches. `run` answers
the rules' questions from that `plan`, and `stages` has the function that each rule calls.
"""
