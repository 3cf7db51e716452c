"""Solve softmax regression on its own conditional objective, by Newton's method or as a network."""
