"""Speed, memory and calibration, measured beside other tools. See docs/benchmarks.md."""
