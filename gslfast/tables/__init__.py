"""Read tables of counts and their covariates from files and objects.

`read` calls `formats`, which give cells, and `layouts`, which find the `Table` in them. `covariates` reads
sample sheets by the same means, and `aligning` matches them to a table's labels.
"""
