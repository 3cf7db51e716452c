import pytest


def pytest_itemcollected(item):
    """Hide the two warnings that these tests cause on purpose, by fitting distributions and with ridge=0."""
    for message in ("the counts have fractions", "the fit is unbounded"):
        item.add_marker(pytest.mark.filterwarnings(f"ignore:{message}:gslfast.InputWarning"))
