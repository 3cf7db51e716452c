"""Rows and columns stepping in turn: slow to finish, but a cheap way to bring a start near its optimum."""

from typing import Any

from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, splat, vectors
from gslfast.kernels.small import workspace as ws
from gslfast.kernels.small.descent import correct_rows

REACH = 1.7  # overshooting each step speeds up the crawl that alternation falls into
DAMPING, DAMPING_DECAY = 1.0, 0.6


@kernel
def alternate(queue: ws.Queue, work: ws.Workspace, across: ws.Workspace, width: Any, sweeps: int) -> None:
    """Improve every start of the queue. `across` is a workspace for the transposed tables."""
    count = len(queue.table)
    for first in range(0, count, LANES):
        for slot in range(LANES):
            ws.load(queue, min(first + slot, count - 1), work, slot)
        _transpose_tables(work, across)
        for sweep in range(sweeps):
            for side, other in ((work, across), (across, work)):
                vectors(side.state)[ws.DAMPING] = splat(DAMPING * DAMPING_DECAY**sweep)
                correct_rows(side, REACH, width)
                # Read backwards, V has the packing of U, and U that of V.
                _copy_reversed(vectors(side.v)[ws.TRIAL], vectors(other.u)[ws.TRIAL])
                _copy_reversed(vectors(side.u)[ws.TRIAL], vectors(other.v)[ws.TRIAL])
        for slot in range(LANES):
            ws.unload(work, slot, ws.TRIAL, queue)


@subroutine
def _transpose_tables(work: ws.Workspace, across: ws.Workspace) -> None:
    vectors(across.state)[ws.PROBLEM] = vectors(work.state)[ws.PROBLEM]
    for x in range(len(work.row_mass)):
        vectors(across.column_mass)[x] = vectors(work.row_mass)[x]
        for y in range(len(work.column_mass)):
            vectors(across.row_mass)[y] = vectors(work.column_mass)[y]
            vectors(across.p)[y, x] = vectors(work.p)[x, y]
            vectors(across.kept)[y, x] = vectors(work.kept)[x, y]


@subroutine
def _copy_reversed(source: Any, target: Any) -> None:
    lines, length = source.shape
    for line in range(lines):
        for i in range(length):
            target[line, length - 1 - i] = source[line, i]
