"""Several tables with the same rows and columns, and what their associations have in common."""
