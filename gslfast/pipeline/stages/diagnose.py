"""Measure a batch's fits, by one code for every solver, and compute the user's metrics."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.fitting import coefficient_columns, measured_fit
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure_stack
from gslfast.measures.ranks import ranks
from gslfast.model.distributions import divergence, normalised
from gslfast.model.preparation import kept_cells
from gslfast.model.solved import Solved
from gslfast.pipeline.columns import PROBLEM_OPTIONS, REAL, RESULTS, TEXT
from gslfast.pipeline.fit_arrays import arrays_of_fit, arrays_of_stack, fitted_log_q
from gslfast.pipeline.metrics import Metric, load_metrics, metric_columns
from gslfast.pipeline.points import GridPoint, check_unchanged
from gslfast.pipeline.rows import solved_of, stack_of, table_of, truth_of
from gslfast.pipeline.stages.job import JobFile, Progress, catching, joined
from gslfast.pipeline.stages.sample import table_rows
from gslfast.pipeline.store import BatchFile, rows_of, write_stream

_COEFFICIENTS = pa.list_(REAL)  # of a row, in the order of the names that the file's notes give for its point


def diagnose(
    job: JobFile, metrics_file: str, output: str, saved: str, parameters: str, tables: str = ""
) -> None:
    """Write a row of measures for each fit, and save the `Fit` of each user's table in the folder `saved`.

    Without a file of `tables`, they are made again.
    """
    planned = json.loads(Path(metrics_file).read_bytes())
    for path in planned["versions"]:
        job.watch(path, planned["user_code"])
    metrics = load_metrics(planned["versions"])
    types = {"grid_point": TEXT, "table": TEXT} | RESULTS | {each.name: REAL for each in metrics}
    schema = pa.schema(types | {"coefficients": _COEFFICIENTS})
    table_file, parameter_file = BatchFile(tables), BatchFile(parameters)
    notes = {"fits": job["fits"], "seconds": parameter_file.notes["seconds"], "metrics": planned["versions"]}
    notes |= {"saved_fits": [], "coefficients": {}}
    progress = Progress(sum(each.point.size[2] * each.size for each in job.fits))
    Path(saved).mkdir(parents=True, exist_ok=True)

    def rows() -> Iterator[pa.Table]:
        """Measure the batch's fits a chunk at a time, and yield each chunk's rows."""
        for fits in job.fits:
            point = fits.point
            for chunk in fits.chunks():
                if tables:
                    own_tables = table_file.read(point.source_key, chunk.start, chunk.stop)
                else:
                    own_tables = table_rows(job, chunk)
                solved = parameter_file.read(point.key, chunk.start, chunk.stop)
                if point.is_sampled:
                    columns = _measure_sampled(point, own_tables, solved_of(solved), metrics, job.threads)
                else:
                    path = Path(saved, f"{point.key}.npz")
                    columns = _measure_file(point, own_tables, solved, metrics, job.threads, path)
                    if path.exists():
                        notes["saved_fits"].append(point.key)
                if (coefficients := columns.get("coefficients")) is not None:
                    notes["coefficients"][point.key] = list(coefficients)
                    values = list(coefficients.to_numpy())
                    columns["coefficients"] = pa.array(values, _COEFFICIENTS, from_pandas=True)
                columns |= {name: own_tables[name] for name in ("rows", "columns")}
                columns |= {name: solved[name] for name in ("grid_point", "table")}
                yield rows_of(schema, chunk.size, columns)
                progress.done += point.size[2] * chunk.size
                progress.report()
            check_unchanged(point.option_files)

    write_stream(rows(), schema, output, notes)


def _measure_sampled(
    point: GridPoint, rows: pa.Table, solved: Solved, metrics: list[Metric], threads: int
) -> dict[str, Any]:
    """Measure the fits of a chunk of sampled tables, and return their columns."""
    stack = stack_of(rows)
    truth = truth_of(rows, stack)
    try:
        options = point.stack_options(threads).for_stack()
        fits = measure_stack(stack, point.k, options, solved)
    except InputError as error:
        return {"status": "failed", "error": str(error)}
    columns: dict[str, Any] = fits.columns | _against_truth(point, stack, truth, options, fits)
    if options.terms:
        columns["coefficients"] = coefficient_columns(stack, point.k, options, np.array(True), fits)
    if metrics:
        arrays = arrays_of_stack(stack, truth, point.k, options, fits)
        columns |= metric_columns(metrics, arrays, fits.columns["status"] != "failed")
    return columns


def _against_truth(
    point: GridPoint, stack: np.ndarray, truth: np.ndarray, options: Options, fits: Fits
) -> dict[str, Any]:
    """Compare each fit with the distribution that its table was drawn from, and measure that distribution."""
    is_failed = fits.columns["status"] == "failed"
    if truth is stack and PROBLEM_OPTIONS.isdisjoint(point.options) and not is_failed.any():
        names = ("mutual_information", "pmi_rank", "interaction_rank")
        return {f"true_{name}": fits.columns[name] for name in names} | {"kl_to_truth": fits.columns["kl"]}
    kept = kept_cells(stack.shape, options)
    found = ranks(truth, fits.parameters.k)
    with np.errstate(invalid="ignore", divide="ignore"):
        kept_truth = truth if kept.all() else normalised(truth * kept)
        to_truth = divergence(kept_truth, fitted_log_q(options, fits), kept)
        log_rows = np.log(np.einsum("txy->tx", truth))
        log_columns = np.log(np.einsum("txy->ty", truth))
    log_independent = log_rows[:, :, None] + log_columns[:, None]
    return {
        "kl_to_truth": np.where(is_failed, np.nan, to_truth),
        "true_mutual_information": divergence(truth, log_independent, np.array(True)),
        "true_pmi_rank": found.pmi_rank,
        "true_interaction_rank": found.interaction_rank,
    }


def _measure_file(
    point: GridPoint,
    table_row: pa.Table,
    solved_row: pa.Table,
    metrics: list[Metric],
    threads: int,
    saved: Path,
) -> dict[str, Any]:
    """Measure the fit of a user's table, save it, and return its columns. A failure gives an `error`."""
    columns: dict[str, Any] = {"status": "failed"}
    with catching() as caught:
        if error := solved_row["error"][0].as_py():
            raise InputError(error)
        table = table_of(table_row)
        fit = measured_fit(table, point.k, point.fit_options(threads, table), solved_of(solved_row))
        fit.save(saved)
        columns = {name: getattr(fit, name, None) for name in Fits.BLANKS}
        if fit.coefficients is not None:
            names = [f"{kind}[{name}]" for name in fit.coefficients.index for kind in ("coefficient", "se")]
            values = fit.coefficients[["estimate", "se"]].to_numpy().ravel()
            columns["coefficients"] = pd.DataFrame([values], columns=names)
        columns |= metric_columns(metrics, arrays_of_fit(fit), np.ones(1, bool))
    earlier = [row["warnings"][0].as_py() for row in (table_row, solved_row)]
    warnings = joined(*earlier, caught.warnings, *columns.get("warnings", ()))
    return columns | {"error": caught.error, "warnings": warnings}
