import numpy  # noqa: F401 (it loads BLAS)
import pytest
from threadpoolctl import threadpool_limits

from gslfast.solvers import blas


def test_overlapping_fits_give_blas_its_threads_back():
    def threads():
        return {library["num_threads"] for library in blas._libraries().info()}

    if not threads():
        pytest.skip("this BLAS has no thread limit")
    with threadpool_limits(2):
        first, second = blas.one_blas_thread(), blas.one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}
