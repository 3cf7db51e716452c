"""Provide `Fit`, a labelled result. `data` holds its fields, and the other modules implement its methods."""
