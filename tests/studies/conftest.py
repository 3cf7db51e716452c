import pytest
from matplotlib.figure import Figure

from gslfast.pipeline.store import read_parquet, write_parquet
from gslfast.studies.registry import load_module


@pytest.fixture
def check_figure(tmp_path):
    """Draw a study from its Parquet file, and see that every panel has something in it."""

    def check(name, frame, may_be_empty=False):
        write_parquet(frame, tmp_path / "study.parquet", seed=1)
        figure = Figure()
        load_module(name).draw(read_parquet(tmp_path / "study.parquet").to_pandas(), figure)
        figure.draw_without_rendering()
        assert figure.axes
        assert may_be_empty or all(axes.has_data() or not axes.axison for axes in figure.axes)

    return check
