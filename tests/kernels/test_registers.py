import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
OTHER_CPU = """
import sys, pytest
from gslfast.kernels import lanes
lanes.REGISTERS, lanes.REGISTER_BYTES = {8: (32, 64), 32: (8, 32)}[lanes.REGISTERS]
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_the_tiles_for_the_other_kind_of_cpu_match_the_oracles_too(tmp_path):
    files = [TESTS / "large" / "test_large_kernels.py", TESTS / "small" / "test_small_kernels.py"]
    environment = os.environ | {"GSLFAST_CACHE": str(tmp_path), "PYTEST_ADDOPTS": "-q -p no:cacheprovider"}
    done = subprocess.run(
        [sys.executable, "-c", OTHER_CPU, *files], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
