"""Large tables at k = 10: `python -m benchmarks.large_tables [peers] [passes] [memory] [--quick]`."""
