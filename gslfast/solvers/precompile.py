"""Compiling a first fit's later kernels in other processes, while this one compiles the earlier ones.

Numba compiles on one core. The processes meet in the kernel cache, whose locks keep them from doing the same
work, so a helper that fails costs only time.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import numpy as np

from gslfast.kernels.jit import before_compiling, cache_folder
from gslfast.options import Options
from gslfast.solvers.certificate import certify
from gslfast.solvers.contract import Problems
from gslfast.solvers.small.newton import SPECIALISED_KS, descend
from gslfast.solvers.small.starts import numbered_starts

_PROOF = 0  # in a list of tasks, where each other number is the k of a descent


@contextmanager
def helpers_on_standby(n: int, m: int, k: int, options: Options) -> Iterator[None]:
    """If the block has to compile, start a helper on each further thread. They end with the block."""
    searches = 0 < k < min(n, m) - 1 and not options.equal_scores
    lower = [each for each in SPECIALISED_KS[::-1] if each < k and options.starts is None]
    has_python = bool(sys.executable) and not getattr(sys, "frozen", False)
    tasks = [_PROOF, *lower] if searches and has_python else []
    count = min(options.thread_count - 1, len(tasks))

    @cache  # to run once
    def start() -> None:
        for number in range(count):
            with suppress(OSError):
                helper = running.enter_context(_helper(max(n, m), min(n, m), *tasks[number::count]))
                running.callback(helper.kill)

    with ExitStack() as running, before_compiling(start):
        yield


def _helper(*arguments: int) -> subprocess.Popen:
    environment = {"GSLFAST_CACHE": str(cache_folder()), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *map(str, arguments)],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _compile(n: int, m: int, *tasks: int) -> None:
    problems = Problems(np.full((1, n, m), 1 / (n * m)), np.ones((1, n, m), bool))
    for task in tasks:
        start = numbered_starts(problems, max(task, 1), np.zeros(1, np.uint64), range(1, 2))[:, 0]
        if task == _PROOF:
            certify(problems, start)
        else:
            descend(problems, np.zeros(1, int), start, max_iterations=1, rough=True)


if __name__ == "__main__":
    _compile(*map(int, sys.argv[1:]))
