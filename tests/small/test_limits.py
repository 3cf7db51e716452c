"""What ends a fit early, and what does not."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import gslfast
from gslfast.solvers.small import newton
from tests.small import oracles

COLD_FIT = """
import gslfast, numpy
fit = gslfast.fit(numpy.random.default_rng(0).random((8, 6)) ** 4, 1, max_seconds=2)
print(fit.status, repr(fit.kl), fit.starts)
"""


def test_compiling_changes_no_result_and_uses_none_of_max_seconds(tmp_path):
    environment = os.environ | {"GSLFAST_CACHE": str(tmp_path)}
    cold = subprocess.run([sys.executable, "-c", COLD_FIT], env=environment, capture_output=True, text=True)
    warm = gslfast.fit(np.random.default_rng(0).random((8, 6)) ** 4, 1)
    assert cold.stdout.split() == ["converged", repr(warm.kl), str(warm.starts)], cold.stderr


def test_ctrl_c_leaves_the_best_fit_so_far_in_the_exception(monkeypatch):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    table, descend = oracles.dirichlet(1)[0], newton.descend
    first = gslfast.fit(table, 1, starts=1)

    def interrupted(*arguments, **keywords):
        ends = descend(*arguments, **keywords)
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        return ends

    monkeypatch.setattr(newton, "descend", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            gslfast.fit(table, 1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (caught.value.fit.status, caught.value.fit.kl) == ("stopped", pytest.approx(first.kl))
    assert gslfast.fit(table, 1).status == "converged"
