"""The model of a square table in which rows and columns share their scores: f = g."""
