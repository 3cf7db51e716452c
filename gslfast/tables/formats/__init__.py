"""Read each file format with its library, as a `Grid` of cells, a data frame or an unchecked `Table`."""
