"""Analyse fits: choose k, compare models, measure uncertainty, and write the findings to files."""
