"""From a grid of cells to a `Table`: wide, long or raw pairs, with or without labels."""
