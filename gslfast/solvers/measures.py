from gslfast.measures.dense import divergence  # noqa: F401  TRANSITIONAL
