"""Run a user's solver in a process of its own, so that a crash, an exit or a hang fails only its tables."""

import atexit
import math
import multiprocessing
import os
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.grids import Keys
from gslfast.common.user_code import USER_ERRORS, UserFile, user_file
from gslfast.model.parameters import Parameters
from gslfast.solvers.plugins.steps import Step, generator_for, next_recorded

_COMPILING_SECONDS = 15  # what a first call may take beyond its limit, until the solver is known to hang
_STARTED, _DONE = "started", "done"  # what the worker sends beside steps and errors


def entry_point(module: ModuleType, path: str) -> tuple[Callable[..., Any], bool]:
    """Return the file's `solve_many` and True, or else its `solve` and False."""
    for name in ("solve_many", "solve"):
        if callable(function := getattr(module, name, None)):
            return function, name == "solve_many"
    raise InputError(f"the solver {path} has no function solve(p, k, rng, ...) or solve_many(p, k, rng, ...)")


class _Call(NamedTuple):
    p: np.ndarray
    counts: np.ndarray
    totals: np.ndarray
    k: int
    seed: int
    arguments: dict[str, Any]  # more than the function may take
    limit: float | None  # in seconds
    is_first: bool  # of its shape and k in this worker, so the function may have to compile


class UserSolver:
    """The handle of a worker process, which is started again whenever the user's code ends it."""

    def __init__(self, file: UserFile) -> None:
        """Make a handle with no worker yet, and arrange for any worker to be stopped at exit."""
        self._file = file
        self._process: Any = None
        self._warm: set[tuple[Any, ...]] = set()
        self._has_hung = False
        self._longest_start = 0.0
        # The solver's seconds in each call that returned, and whether that was a first one.
        self._calls: list[tuple[float, bool]] = []
        atexit.register(self.stop)

    @staticmethod
    def of(path: str) -> "UserSolver":
        """Return the one handle of this file in this process."""
        return _solver_of(user_file(path))

    def steps(
        self,
        p: np.ndarray,
        counts: np.ndarray,
        totals: np.ndarray,
        k: int,
        seed: int,
        arguments: dict[str, Any],
        limit: float | None,
    ) -> Iterator[Step]:
        """Call the user's solver once in the worker, and yield its recorded steps. Failures raise."""
        if self._process is None:
            self._start()
        call = _Call(p, counts, totals, k, seed, arguments, limit, is_first=(p.shape, k) not in self._warm)
        self._warm.add((p.shape, k))
        self._connection.send(call)
        seconds = 0.0
        began = time.monotonic()
        message = self._receive(self._patience(call.limit, call.is_first))
        if call.is_first:
            self._longest_start = max(self._longest_start, time.monotonic() - began)
        while message != _DONE:
            if isinstance(message, Step):
                seconds = message.seconds
                yield self._with_path_in_errors(message)
            message = self._receive(self._patience(call.limit, call.is_first))
        self._calls.append((seconds, call.is_first and len(p) == 1))

    def compiling_seconds(self) -> float:
        """Estimate the compile time since this was last called, as first calls' excess over the median."""
        first = [seconds for seconds, is_first in self._calls if is_first]
        later = [seconds for seconds, is_first in self._calls if not is_first]
        self._calls.clear()
        return sum(first) - len(first) * statistics.median(later) if later else 0.0

    def stop(self) -> None:
        """End the worker, if there is one."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
            self._warm.clear()

    def _start(self) -> None:
        """Fork the worker process, and wait until it has loaded the user's solver."""
        context = multiprocessing.get_context("fork")
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._file, other_end))
        self._process.start()
        other_end.close()
        try:
            self._receive(math.inf)
        except InputError:
            self.stop()
            raise

    def _with_path_in_errors(self, step: Step) -> Step:
        """Return the step with the path of the solver's file before each error message."""
        errors = [f"{self._file.path}: {error}" if error else None for error in step.errors]
        return step._replace(errors=errors)

    def _patience(self, limit: float | None, is_first: bool) -> float:
        """Return the seconds of silence after which the solver counts as hung."""
        if limit is None:
            return math.inf
        compiling = 2 * self._longest_start if self._has_hung else _COMPILING_SECONDS
        return 2 * limit + 1 + (compiling if is_first else 0)

    def _receive(self, patience: float) -> Any:
        """Return the worker's next message. Raise an `InputError` if it reports one, hangs or dies."""
        deadline = time.monotonic() + patience
        # The pipe alone would not show the worker's death, if a child of the worker holds it open.
        while not self._connection.poll(0.2) and self._process.is_alive():
            if time.monotonic() > deadline:
                self._has_hung = True
                self.stop()
                raise InputError(
                    f"{self._file.path}: the solver ran on far beyond max_seconds, and was ended"
                )
        try:
            if not self._connection.poll():
                raise EOFError
            message = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            status = self._process.exitcode
            self.stop()
            raise InputError(f"{self._file.path}: the solver {_ending(status)}") from None
        if isinstance(message, InputError):
            raise message
        return message


@cache
def _solver_of(file: UserFile) -> UserSolver:
    """Return the `UserSolver` of a file, which is made once and cached."""
    return UserSolver(file)


def _ending(status: int) -> str:
    """Describe how a process with this exit status ended."""
    if status >= 0:
        return f"ended its process, with exit status {status}"
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL), as when memory runs out"
    return f"crashed ({signal.Signals(-status).name}: {signal.strsignal(-status)})"


def _serve(file: UserFile, connection: Connection) -> None:
    """Answer calls, in the worker, until the process that started it is gone."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        function, takes_stack = entry_point(file.module, file.path)
    except InputError as error:
        connection.send(InputError(str(error)))
        return
    names = list(Keys.of("", function, 3))
    connection.send(_STARTED)
    with file.running():
        while True:
            call = connection.recv()
            try:
                _answer(call, function, takes_stack, names, connection.send)
            except _BadResult as error:
                connection.send(InputError(f"{file.path}: {error}"))
            except USER_ERRORS as error:
                connection.send(InputError(file.described(error)))
            else:
                connection.send(_DONE)


def _exit_with_parent() -> None:
    """Wait for the parent process to end, and then exit this one at once."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


def _answer(
    call: _Call,
    function: Callable[..., Any],
    takes_stack: bool,
    names: list[str],
    send: Callable[[Any], None],
) -> None:
    """Call the user's function, and send its result, or the steps that are recorded and the last."""
    offered = call.arguments | {"total": call.totals.copy() if takes_stack else float(call.totals[0])}
    arguments = {name: offered[name] for name in names if name in offered}

    def start() -> tuple[Any, float]:
        """Call the user's function on a copy of the tables, and return its result and its start time."""
        p = call.p.copy() if takes_stack else call.p[0].copy()
        rng = generator_for(call.counts, call.seed)
        began = time.perf_counter()
        return function(p, call.k, rng, **arguments), began

    if takes_stack and call.is_first:  # off the clock, since Numba, JAX and PyTorch compile on first use
        result, _ = start()
        if isinstance(result, Iterator):
            with suppress(*USER_ERRORS):  # the timed call then fails too, and keeps its steps
                list(islice(result, 2))
        send(_STARTED)
    checker = _Checker(call, takes_stack)
    result, began = start()
    if isinstance(result, Iterator):
        _follow(result, began, call.limit or math.inf, checker, send)
    else:
        numbers = checker.copied(result)
        send(checker.step(0, time.perf_counter() - began, numbers))


def _follow(
    steps: Iterator[Any], began: float, limit: float, checker: "_Checker", send: Callable[[Any], None]
) -> None:
    """Run a solver that yields, and send its recorded steps, without counting the time of sending."""
    number, due = 0, 1
    unsent = None
    try:
        for result in steps:
            numbers = checker.copied(result)
            seconds = time.perf_counter() - began
            number += 1
            if number >= due or seconds >= limit or checker.has_new_fault(numbers):
                if unsent and checker.has_new_fault(numbers):
                    send(checker.step(*unsent))
                send(checker.step(number, seconds, numbers))
                unsent, due = None, next_recorded(number)
                if seconds >= limit or all(checker.errors):
                    return
                began = time.perf_counter() - seconds
            else:
                unsent = (number, seconds, numbers)
    finally:  # also before an error, so that the trace has the last sound step
        if unsent:
            send(checker.step(*unsent))
    if not number:
        raise _BadResult(f"{checker.function} yielded nothing")


class _BadResult(Exception):
    """What the user's function gave is not f, g, a and b."""


class _Checker:
    """Checks each result of one call, and remembers which of its tables have failed."""

    def __init__(self, call: _Call, takes_stack: bool) -> None:
        """Work out the shapes that a call's f, g, a and b must have, and which numbers must be finite."""
        self.function = "solve_many" if takes_stack else "solve"
        self.errors = np.full(len(call.p), None)
        tables, n, m = call.p.shape
        self._stacked = [(tables, n, call.k), (tables, m, call.k), (tables, n), (tables, m)]
        self._shapes = self._stacked if takes_stack else [shape[1:] for shape in self._stacked]
        self._ends = np.cumsum([math.prod(shape) for shape in self._stacked]).tolist()
        # Only the numbers of these lines must be finite: not those of empty ones, nor of failed tables.
        self._rows = call.p.sum(axis=2) > 0
        self._columns = call.p.sum(axis=1) > 0
        self._judged = self._judged_numbers()

    def copied(self, result: Any) -> np.ndarray:
        """Copy f, g, a and b to one flat array, since the solver may go on to change them in place."""
        try:
            f, g, a, b = result
            if [f.shape, g.shape, a.shape, b.shape] == self._shapes:
                return np.concatenate(result, axis=None, dtype=float)
        except (AttributeError, RuntimeError, TypeError, ValueError):
            pass  # the slower way below says what is wrong
        if not isinstance(result, tuple | list) or len(result) != 4:
            raise _BadResult(f"{self.function} must return f, g, a, b, or yield them")
        return np.concatenate(list(map(self._as_array, "fgab", result, self._shapes)), axis=None)

    def has_new_fault(self, numbers: np.ndarray) -> bool:
        """Say whether a number that should be finite is not."""
        judged = numbers if self._judged is None else numbers[self._judged]
        return not math.isfinite(judged.dot(judged)) and not np.isfinite(judged).all()

    def step(self, number: int, seconds: float, numbers: np.ndarray) -> Step:
        """Build a step from `copied` numbers, with the reason for each table that has failed by now."""
        starts = [0, *self._ends]
        f, g, a, b = (numbers[starts[n] : starts[n + 1]].reshape(self._stacked[n]) for n in range(4))
        if self.has_new_fault(numbers):
            when = f" at step {number}" if number else ""
            lines = (self._rows, self._columns, self._rows, self._columns)
            for name, values, used in zip("fgab", (f, g, a[..., None], b[..., None]), lines, strict=True):
                failed = (used & ~np.isfinite(values).all(axis=2)).any(axis=1)
                self.errors[failed] = f"{self.function} gave NaN or infinity in {name}{when}"
                self._rows[failed] = self._columns[failed] = False
            self._judged = self._judged_numbers()
        return Step(number, seconds, Parameters(a, b, f, g), self.errors)

    def _judged_numbers(self) -> np.ndarray | None:
        """Return the mask of the flat numbers that must be finite, or None if all must."""
        if self._rows.all() and self._columns.all():
            return None
        k = self._stacked[0][2]
        parts = (self._rows.repeat(k), self._columns.repeat(k), self._rows, self._columns)
        return np.concatenate(parts, axis=None)

    def _as_array(self, name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Convert one of a solver's f, g, a and b to floats, and raise if its type or shape is wrong."""
        try:
            values = np.asarray(given).astype(float, casting="same_kind")
        except (RuntimeError, TypeError, ValueError) as error:
            raise _BadResult(
                f"{self.function} gave {name} that is no array of real numbers: {error}"
            ) from None
        is_vector_for_k_1 = name in "fg" and (*values.shape, 1) == shape
        if values.shape != shape and not is_vector_for_k_1:
            raise _BadResult(f"{self.function} gave {name} of shape {values.shape}, not {shape}")
        return values
