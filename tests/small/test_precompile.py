import os
import subprocess
import sys

import pytest

from gslfast.kernels import jit
from gslfast.options import Options
from gslfast.solvers import precompile

FIT = "import gslfast, numpy; gslfast.fit(numpy.random.default_rng(0).random((8, 6)) ** 4, 1, threads=1)"


def test_a_fit_uses_what_a_helper_compiled(tmp_path):
    def kernels_after(*arguments):
        subprocess.run(
            [sys.executable, *arguments], env=os.environ | {"GSLFAST_CACHE": str(tmp_path)}, check=True
        )
        return {path.name for path in tmp_path.glob("*.kernel")}

    def modules(names):
        return {name.partition(".")[0] for name in names}

    ahead = kernels_after("-m", "gslfast.solvers.precompile", "8", "6", "0", "1")
    assert modules(ahead) == {"spectral", "projection", "descent"}
    assert modules(kernels_after("-c", FIT) - ahead) == {"svd", "grouping"}


@pytest.mark.parametrize(
    ("k", "options", "tasks"),
    [
        (1, Options(threads=1), []),
        (5, Options(threads=8), []),
        (3, Options(threads=2), [(0, 2, 1)]),
        (3, Options(threads=8), [(0,), (2,), (1,)]),
        (3, Options(threads=8, starts=4), [(0,)]),
    ],
)
def test_helpers_start_on_a_miss_and_end_with_the_fit(monkeypatch, k, options, tasks):
    started = {}

    def idle(n, m, *own):
        started[own] = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        return started[own]

    monkeypatch.setattr(precompile, "_helper", idle)
    with precompile.helpers_on_standby(8, 6, k, options):
        assert not started
        for listener in 2 * list(jit._listeners.values()):
            listener()
    assert list(started) == tasks
    assert all(process.poll() is not None for process in started.values())
