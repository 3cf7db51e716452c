"""Test the statements of the paper, with a study for each."""
