import pytest

from gslfast import read_table


def pytest_itemcollected(item):
    """Fail on any warning that a test does not ask for, since it is a fault of the reader."""
    item.add_marker(pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"), append=False)


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Read text or bytes as if from a file of that name."""
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="table.csv", **options):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            return read_table(path, **options)
        finally:
            path.unlink()  # a later file must not find this one beside it

    return read
