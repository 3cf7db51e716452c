"""Run a job in a process of its own: `python -m gslfast.pipeline.stages THREADS RULE JOB_FILE [PATH ...]`."""

import gc
import os
import sys

from gslfast.common.errors import InputError
from gslfast.common.importing import import_quickly
from gslfast.pipeline import stages


def main(threads: str, rule: str, job_file: str, *paths: str) -> None:
    """Set up the process and do the job. Bad input ends it with one line."""
    # Set before NumPy loads. BLAS stays on one thread, since its rounding can depend on the number.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"
    print(f"{rule} on {threads} thread(s)")
    import_quickly(stages.MODULES[rule])
    gc.freeze()  # the libraries' objects, which each collection would visit again
    try:
        stages.run(rule, int(threads), job_file, *paths)
    except InputError as error:
        sys.exit(str(error))
    gc.freeze()  # and so would the one at exit


if __name__ == "__main__":
    main(*sys.argv[1:])
