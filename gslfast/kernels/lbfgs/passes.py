"""Whole passes over a table, whose chunks any number of threads take in turn."""

import numpy as np

from gslfast.kernels.atomics import atomic_add, atomic_read, compare_and_swap, sleep_microseconds, yield_core
from gslfast.kernels.jit import inlined, kernel, subroutine
from gslfast.kernels.lbfgs.cells import Request, Scratch, Tables, gather_chunks, sum_chunk
from gslfast.kernels.lbfgs.workspace import (
    COLUMNS,
    FREE,
    PAIRS,
    ROWS,
    TRIAL,
    TRIAL_GRADIENT,
    Slots,
    Workspace,
)

# The fields of `Workspace.signals`. The first three count chunks, over all passes so far.
_ISSUED, _TAKEN, _FINISHED, _TABLE, _OF_WEIGHTS, DISMISSED, SIGNALS = range(7)
_WAITS_BEFORE_SLEEP = 2_000
_SLEEP_MICROSECONDS = 50


@kernel
def sum_chunks(
    tables: Tables,
    request: Request,
    point: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    scratch: Scratch,
    thread: int,
) -> None:
    """Do one thread's share of a single pass that Python asks for, as `sum_chunk` describes."""
    for chunk in range(thread, len(scratch.losses), len(scratch.by_row)):
        sum_chunk(tables, request, point, values, sums, scratch, chunk, thread)


@inlined
def run_pass(
    tables: Tables, table: int, of_weights: bool, slots: Slots, work: Workspace, scratch: Scratch
) -> float:
    """Pass over a table at the trial point, with the help of any threads in `assist`, and return its loss.

    The sums of the residuals become the trial gradient. The sums of the weights replace the products of pairs
    of slots, which `work.blocks` must hold.
    """
    signals = work.signals
    signals[_TABLE], signals[_OF_WEIGHTS] = table, of_weights
    atomic_add(signals, _ISSUED, len(scratch.losses))
    while atomic_read(signals, _FINISHED) < signals[_ISSUED]:
        if not _take_chunk(tables, slots, work, scratch, 0):
            yield_core()
    if of_weights:
        return gather_chunks(slots.sides[COLUMNS, PAIRS], work.blocks, scratch.by_column, scratch.losses)
    gradient = work.points[TRIAL_GRADIENT]
    return gather_chunks(slots.sides[COLUMNS, FREE], gradient, scratch.by_column, scratch.losses)


@inlined
def assist(tables: Tables, slots: Slots, work: Workspace, scratch: Scratch, thread: int) -> None:
    """Take chunks of another thread's passes, until the signal DISMISSED is set."""
    waits = 0
    while not atomic_read(work.signals, DISMISSED):
        if _take_chunk(tables, slots, work, scratch, thread):
            waits = 0
        elif waits < _WAITS_BEFORE_SLEEP:
            waits += 1
            yield_core()
        else:
            sleep_microseconds(_SLEEP_MICROSECONDS)


@subroutine
def _take_chunk(tables: Tables, slots: Slots, work: Workspace, scratch: Scratch, thread: int) -> bool:
    """Do the next chunk of the current pass, and return whether one was left."""
    signals = work.signals
    ticket = atomic_read(signals, _TAKEN)
    if ticket >= atomic_read(signals, _ISSUED) or not compare_and_swap(signals, _TAKEN, ticket, ticket + 1):
        return False
    point, of_weights = work.points[TRIAL], signals[_OF_WEIGHTS] != 0
    if of_weights:
        values, sums, first_row_slot, count = work.blocks, work.blocks, 0, PAIRS
    else:
        values, sums, first_row_slot, count = point, work.points[TRIAL_GRADIENT], slots.first_score, FREE
    row_slots, column_slots = slots.sides[ROWS, count], slots.sides[COLUMNS, count]
    request = Request(signals[_TABLE], of_weights, True, first_row_slot, row_slots, column_slots)
    sum_chunk(tables, request, point, values, sums, scratch, ticket % len(scratch.losses), thread)
    atomic_add(signals, _FINISHED, 1)
    return True
