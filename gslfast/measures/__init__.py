"""Measure how well any solver's parameters fit a table, and give the verdict on them."""
