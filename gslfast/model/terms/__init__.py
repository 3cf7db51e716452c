"""The terms of a model beyond its intercepts and free scores, one module each."""
