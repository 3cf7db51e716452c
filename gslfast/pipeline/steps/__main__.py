"""`python -m gslfast.pipeline.steps ORDER THREADS`: the command of every job."""

import gc
import json
import os
import sys
import time
from pathlib import Path

from gslfast.importing import import_quickly


def main(path: Path, threads: int) -> None:
    began = time.monotonic()
    # Set before NumPy loads. BLAS stays on one thread, since its rounding can depend on the number.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"
    order = json.loads(path.read_text()) | {"threads": threads, "stem": path.stem}
    output = path.parents[2]  # not the order's own word for it: the folder may have moved since
    print(f"{path.stem} on {threads} thread(s)", flush=True)
    step = import_quickly(f"gslfast.pipeline.steps.{order['step']}")
    gc.freeze()  # the libraries' objects, which each collection would visit again
    step.run(order, output)
    gc.freeze()  # and so would the one at exit
    print(f"done in {time.monotonic() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
