from gslfast.measures.ranks import ranks  # noqa: F401  TRANSITIONAL
