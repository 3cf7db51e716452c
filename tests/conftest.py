import os
from pathlib import Path

import pytest
from hypothesis import settings

# The tests' workers fill the cores, and idle threads of BLAS would spin against them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# No deadline, since the first example may compile a kernel.
settings.register_profile("gslfast", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("gslfast")


@pytest.fixture(scope="session")
def data_folder():
    """Reference tables that the project does not ship."""
    if not os.environ.get("GSLFAST_DATA"):
        pytest.skip("GSLFAST_DATA is not set")
    return Path(os.environ["GSLFAST_DATA"]).resolve()


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and parallel workers must agree on every test's name."""
    return argname if isinstance(val, bytes) else None
