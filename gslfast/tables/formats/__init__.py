"""A module per file format. Each gives a `Table`, or a grid of cells for `layouts` to make sense of."""
