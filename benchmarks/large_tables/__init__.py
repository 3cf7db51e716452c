"""Large tables: `python -m benchmarks.large_tables [--quick] [PART…]`."""
