"""What libraries make of a file: a `Grid` of cells, or the unchecked `Table` of a stored matrix."""
