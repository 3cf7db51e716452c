"""Sharing out the fits among batches: the one thing about what runs that Snakemake cannot decide.

A fit stays in the batch that holds it, so a grid that grows adds batches and disturbs none.
"""

import math
from collections import defaultdict

from gslfast.pipeline.cost import MAX_BATCHES, POINT_SECONDS, fit_seconds, seconds_of
from gslfast.pipeline.points import FitRange, GridPoint, fingerprint
from gslfast.pipeline.store import StoredBatch
from gslfast.solvers.plugins import load_solver

# Long enough to repay three processes, and short enough to lose little to a kill.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 4, 120


def assigned(
    points: list[GridPoint], stored: list[StoredBatch], batch_seconds: float | None, cores: int
) -> dict[str, list[FitRange]]:
    """Each fit of these points in one batch: the first stored one that holds it, or else a new one."""
    missing: dict[str, list[FitRange]] = {}
    for point in points:  # experiments may share fits
        if point.key not in missing or missing[point.key][0].stop < point.replicates:
            missing[point.key] = [FitRange(point, 0, point.replicates)]
    batches: dict[str, list[FitRange]] = defaultdict(list)
    for batch in stored:
        for key, start, stop in batch.fits:
            gaps, missing[key] = missing.get(key, []), []
            for point, first, last in gaps:
                before, after = (first, min(last, start)), (max(first, stop), last)
                missing[key] += [FitRange(point, *ends) for ends in (before, after) if ends[0] < ends[1]]
                if max(first, start) < min(last, stop):
                    batches[batch.name].append(FitRange(point, max(first, start), min(last, stop)))

    new = [each for gaps in missing.values() for each in gaps]
    taken, seconds = {batch.name for batch in stored}, _batch_seconds(seconds_of(new), batch_seconds, cores)
    for group in _groups(new, seconds):
        for number, fits in enumerate(packed(group, math.ceil(seconds_of(group) / seconds - 1e-6))):
            # Each k has its own kernels. In opposite orders, two first jobs compile side by side.
            fits = fits[::-1] if number % 2 else fits
            name = fingerprint([(each.point.key, each.start, each.stop) for each in fits])
            while name in taken:  # by a batch that has since lost some of these fits
                name = fingerprint(name)
            batches[name] = fits
    return dict(batches)


def packed(fits: list[FitRange], count: int) -> list[list[FitRange]]:
    """At most `count` batches of about equal cost. Fits of the same tables stay together, to share them."""
    together: dict[tuple[str, int, int], list[GridPoint]] = defaultdict(list)
    for point, start, stop in fits:
        together[point.source_key, start, stop].append(point)
    share, spent = seconds_of(fits) / max(count, 1), 0.0
    batches: dict[int, list[FitRange]] = defaultdict(list)
    for (_, first, last), points in together.items():
        for some in [points] if sum(map(fit_seconds, points)) <= share / 2 else [[point] for point in points]:
            start, each = first, sum(map(fit_seconds, some))
            spent += POINT_SECONDS * len(some)
            while start < last:
                number = min(int((spent + each / 2) / share), count - 1)
                room = max(1, round(((number + 1) * share - spent) / each))
                stop = last if number == count - 1 else min(last, start + room)
                batches[number] += [FitRange(point, start, stop) for point in some]
                spent, start = spent + each * (stop - start), stop
    return list(batches.values())


def _batch_seconds(total: float, asked: float | None, cores: int) -> float:
    """Unless the config says otherwise, the same few batches for each core."""
    if asked is None:
        rounds = max(1, math.ceil(total / cores / _LONGEST_SECONDS))
        asked = max(total / cores / rounds, _SHORTEST_SECONDS)
    return max(asked, total / MAX_BATCHES)


def _groups(fits: list[FitRange], batch_seconds: float) -> list[list[FitRange]]:
    """Snakemake runs a whole batch again, so what depends on one of the user's files is kept apart."""
    groups = defaultdict(list)
    for each in fits:
        point = each.point
        if point.is_sampled:
            tables = point.source["family"] if point.source["family"].endswith(".py") else "sampled"
        else:
            is_slow = fit_seconds(point) > min(batch_seconds, _SHORTEST_SECONDS)
            tables = point.source_key if is_slow else "files"
        groups[tables, load_solver(point.solver).home].append(each)
    return list(groups.values())
