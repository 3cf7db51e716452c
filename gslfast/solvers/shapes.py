from gslfast.model.masks import exclusion_mask  # noqa: F401  TRANSITIONAL
