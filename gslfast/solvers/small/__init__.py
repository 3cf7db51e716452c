"""The solver for small tables: damped Newton from several starts, many tables at once."""
