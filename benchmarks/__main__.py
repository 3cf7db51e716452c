"""Every benchmark in turn: `python -m benchmarks [--quick]`."""

import subprocess
import sys

NAMES = (
    "start_up",
    "small_tables",
    "sizes",
    "models",
    "negative_binomial",
    "large_tables",
    "reading",
    "sweeps",
    "bootstrap",
    "inference",
    "certificate",
    "certificate_soundness",
)

failed = [
    name for name in NAMES if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]])
]
raise SystemExit(f"failed: {', '.join(failed)}" if failed else 0)
