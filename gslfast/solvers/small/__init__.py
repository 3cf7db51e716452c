"""Solve many small tables at once, by damped Newton descents from several starts."""
