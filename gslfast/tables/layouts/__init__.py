"""Find the `Table` in a grid of cells: wide, long or pairs, with or without labels."""
