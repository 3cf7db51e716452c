"""`python -m gslfast.pipeline.stages PLAN THREADS STAGE [ARGUMENT ...]`: a job in a process of its own."""

import gc
import os
import sys
import time
from pathlib import Path

from gslfast.errors import InputError
from gslfast.importing import import_quickly


def main(plan_file: str, threads: str, stage: str, *arguments: str) -> None:
    began = time.monotonic()
    # Set before NumPy loads. BLAS stays on one thread, since its rounding can depend on the number.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"
    print(f"{stage} on {threads} thread(s)", flush=True)
    module = import_quickly(f"gslfast.pipeline.stages.{stage}")
    plan = import_quickly("gslfast.pipeline.plan").Plan.load(Path(plan_file))
    gc.freeze()  # the libraries' objects, which each collection would visit again
    try:
        module.run(plan, *arguments, threads=int(threads))
    except InputError as error:
        sys.exit(str(error))
    gc.freeze()  # and so would the one at exit
    print(f"done in {time.monotonic() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
