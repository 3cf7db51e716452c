"""Draw tables, fit them, and compare each fit with the distribution behind its table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gslfast.errors import InputError
from gslfast.families import Source
from gslfast.options import Options
from gslfast.pipeline.points import Piece
from gslfast.pipeline.storage.results import RESULTS, rows_of
from gslfast.solvers.batch import fit_stack
from gslfast.solvers.distributions import normalised
from gslfast.solvers.measures import divergence
from gslfast.solvers.ranks import ranks
from gslfast.solvers.shapes import exclusion_mask

_CHUNK_CELLS = 2**19


def fitted_rows(piece: Piece, threads: int) -> Iterator[pa.Table]:
    """A chunk at a time, so that a job's memory does not grow with its batch."""
    source, options = Source(**piece.point.source), Options(**piece.point.options, threads=threads)
    size = max(1, _CHUNK_CELLS // (source.rows * source.columns))
    for start in range(piece.start, piece.stop, size):
        distributions, tables = source.draw(range(start, min(start + size, piece.stop)))
        try:
            columns = _results(distributions, tables, piece.point.k, options)
        except InputError as error:
            columns = {"status": "failed", "error": str(error)}
        yield rows_of(RESULTS, len(tables), columns | {"rows": source.rows, "columns": source.columns})


def _results(distributions: np.ndarray, tables: np.ndarray, k: int, options: Options) -> dict[str, Any]:
    if options.max_seconds is not None:  # the config's limit is for each table
        options = replace(options, max_seconds=options.max_seconds * len(tables))
    fits = fit_stack(tables, k, options)
    columns = fits.columns
    if tables is distributions and not options.smoothing and options.exclude is None:
        own = {
            f"true_{name}": columns[name] for name in ("mutual_information", "pmi_rank", "interaction_rank")
        }
        return columns | own | {"kl_to_truth": columns["kl"]}
    kept = ~exclusion_mask(options.exclude, tables.shape[1:])
    with np.errstate(invalid="ignore"):
        truth = distributions if kept.all() else normalised(distributions * kept)
    to_truth = np.where(
        columns["status"] == "failed", np.nan, divergence(truth, fits.parameters.log_q(), kept)
    )
    return columns | _own_measures(distributions, k) | {"kl_to_truth": to_truth}


def _own_measures(p: np.ndarray, k: int) -> dict[str, Any]:
    with np.errstate(divide="ignore"):
        log_independent = np.log(p.sum(axis=2, keepdims=True)) + np.log(p.sum(axis=1, keepdims=True))
    found = ranks(p, k)
    return {
        "true_mutual_information": divergence(p, log_independent, np.array(True)),
        "true_pmi_rank": found.pmi_rank,
        "true_interaction_rank": found.interaction_rank,
    }
