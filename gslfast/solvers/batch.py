from gslfast.fitting import fit_stack  # noqa: F401  TRANSITIONAL
