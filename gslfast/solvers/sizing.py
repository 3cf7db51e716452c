from gslfast.model.sizing import TYPICAL_STARTS, iteration_cost  # noqa: F401  TRANSITIONAL
