from gslfast.model.distributions import normalised  # noqa: F401  TRANSITIONAL
