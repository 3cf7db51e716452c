"""The descent for dense tables with an offset, covariates, features, layers or equal scores."""
