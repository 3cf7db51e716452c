from pathlib import Path

import pytest

import gslfast


@pytest.fixture(scope="session")
def example():
    return lambda name: gslfast.read_table(Path(gslfast.__file__).parent / "data" / f"{name}.csv")
