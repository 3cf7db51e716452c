"""Which fits are still to be made, packed into batches of about equal cost."""

import math

from gslfast.pipeline.cost import MAX_BATCHES, POINT_SECONDS, fit_seconds
from gslfast.pipeline.points import Piece, Point
from gslfast.pipeline.storage.store import Store

_LOCAL_BATCH_SECONDS = (3, 120)  # long enough to repay a process, short enough to lose little to a kill


def missing_pieces(points: list[Point], store: Store) -> list[Piece]:
    """Fits that two experiments share are made once."""
    longest: dict[str, Point] = {}
    for point in points:
        if point.key not in longest or longest[point.key].replicates < point.replicates:
            longest[point.key] = point
    spans = ((point, span) for point in longest.values() for span in store.spans(point))
    return [Piece(point, span.start, span.stop) for point, span in spans if span.batch is None]


def total_seconds(pieces: list[Piece]) -> float:
    return sum(POINT_SECONDS + fit_seconds(piece.point) * (piece.stop - piece.start) for piece in pieces)


def batch_count(seconds: float, batch_seconds: float | None, cores: int) -> int:
    """Without `batch_seconds`, the same few batches for each core."""
    if batch_seconds is not None:
        return min(math.ceil(seconds / batch_seconds), MAX_BATCHES)
    shortest, longest = _LOCAL_BATCH_SECONDS
    if seconds < shortest * cores:
        return max(1, math.floor(seconds / shortest))
    rounds = max(math.ceil(seconds / cores / longest), min(2, math.floor(seconds / cores / shortest)))
    return min(rounds * cores, MAX_BATCHES)


def packed(pieces: list[Piece], count: int) -> list[list[Piece]]:
    """The pieces in order, cut into at most `count` batches."""
    share, spent = total_seconds(pieces) / count, 0.0
    batches: list[list[Piece]] = [[] for _ in range(count)]
    for piece in pieces:
        start, each = piece.start, fit_seconds(piece.point)
        spent += POINT_SECONDS
        while start < piece.stop:
            number = min(int((spent + each / 2) / share), count - 1)
            room = max(1, round(((number + 1) * share - spent) / each))
            stop = piece.stop if number == count - 1 else min(piece.stop, start + room)
            batches[number].append(Piece(piece.point, start, stop))
            spent, start = spent + each * (stop - start), stop
    return [batch for batch in batches if batch]
