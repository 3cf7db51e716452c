"""Define the model, its parameters and their gauge, and prepare tables for fitting."""
