"""`python -m gslfast.pipeline.steps ORDER THREADS`: the command of every job."""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path


def main(path: Path, threads: int) -> None:
    began = time.monotonic()
    # Set before NumPy loads. BLAS stays on one thread, since its rounding can depend on the number.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"
    order = json.loads(path.read_text()) | {"threads": threads}
    output = path.parents[2]  # not the order's own word for it: the folder may have moved since
    print(f"{path.stem} on {threads} thread(s)", flush=True)
    import_module(f"gslfast.pipeline.steps.{order['step']}").run(order, output)
    print(f"done in {time.monotonic() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
