"""Run the Snakemake pipeline.

`config` turns the user's YAML into grid points. `planning` shares their fits among `batches` and names each
piece of work by a digest of all that it depends on. `run` answers the rules' questions from that `plan`, and
`stages` has the function that each rule calls.
"""
