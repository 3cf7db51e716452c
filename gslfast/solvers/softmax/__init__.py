"""Softmax regression, solved on its own conditional objective: by Newton's method, or as a network."""
