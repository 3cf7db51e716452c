"""From the offsets, covariates and features that a user gives to the terms of a model."""
