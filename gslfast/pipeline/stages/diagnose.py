"""Measure a batch's fits, by one code for every solver, and compute the user's metrics."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from gslfast.errors import InputError
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure_stack
from gslfast.measures.ranks import ranks
from gslfast.model.distributions import divergence, normalised
from gslfast.model.preparation import kept_cells
from gslfast.model.solved import Solved
from gslfast.options import Options
from gslfast.pipeline.columns import REAL, RESULTS, TEXT
from gslfast.pipeline.fit_arrays import FitArrays, fitted_log_q
from gslfast.pipeline.metrics import Metric, load_metrics, metric_columns
from gslfast.pipeline.parquet import rows_of, write_stream
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import FitRange, GridPoint
from gslfast.pipeline.rows import solved_of, stack_of, table_of, truth_of
from gslfast.pipeline.stages import sample
from gslfast.pipeline.stages.catching import catching, joined
from gslfast.pipeline.store import BatchFile, shared
from gslfast.pipeline.table_files import check_options_unchanged, options_of


def run(
    plan: Plan, name: str, output: str, saved: str, parameters: str, tables: str = "", threads: int = 1
) -> None:
    with ExitStack() as scratch:
        if not tables:
            tables = f"{scratch.enter_context(TemporaryDirectory())}/tables.parquet"
            sample.run(plan, name, tables)
        _write(plan, name, tables, parameters, output, saved, threads)


def _write(
    plan: Plan, name: str, tables: str, parameters: str, output: str, saved: str, threads: int
) -> None:
    """Stored fits that the config has dropped are measured too, so that going back to them solves nothing."""
    batch, table_file, parameter_file = plan.batches[name], BatchFile(tables), BatchFile(parameters)
    wanted = {each.point.key: each.point for each in batch.fits}
    stored = {key: GridPoint(**plain) for key, plain in parameter_file.notes["points"].items()}
    points = {key: point for key, point in stored.items() if not point.option_files} | wanted
    held = [each for each in shared(parameter_file.ranges, table_file.notes["fits"]) if each[0] in points]
    metrics, saved_fits = load_metrics(tuple(plan.metric_files)), []
    schema = pa.schema({"grid_point": TEXT, "table": TEXT} | RESULTS | {each.name: REAL for each in metrics})
    Path(saved).mkdir(parents=True, exist_ok=True)

    def rows() -> Iterator[pa.Table]:
        for key, start, stop in held:
            for point, first, last in FitRange(points[key], start, stop).chunks():
                table_rows = table_file.read(point.source_key, first, last)
                solved_rows = parameter_file.read(key, first, last)
                if point.is_sampled:
                    columns = _measure_sampled(point, table_rows, solved_of(solved_rows), metrics, threads)
                else:
                    path = Path(saved, f"{key}.npz")
                    columns = _measure_file(point, table_rows, solved_rows, metrics, threads, path)
                    saved_fits.extend([key] * path.exists())
                names = {name: table_rows[name] for name in ("rows", "columns")}
                names |= {name: solved_rows[name] for name in ("grid_point", "table")}
                yield rows_of(schema, last - first, columns | names)
            check_options_unchanged(points[key])

    notes = {
        "seed": plan.seed,
        "fits": held,
        "seconds": parameter_file.notes["seconds"],
        "saved_fits": saved_fits,
    }
    write_stream(rows(), schema, output, batch.notes("diagnose") | notes | {"metrics": plan.metric_files})


def _measure_sampled(
    point: GridPoint, rows: pa.Table, solved: Solved, metrics: list[Metric], threads: int
) -> dict[str, Any]:
    stack = stack_of(rows)
    truth = truth_of(rows, stack)
    try:
        options = options_of(point, threads)
        fits = measure_stack(stack, point.k, options, solved)
    except InputError as error:
        return {"status": "failed", "error": str(error)}
    arrays = FitArrays.of_stack(stack, truth, point.k, options, fits)
    own = metric_columns(metrics, arrays, fits.columns["status"] != "failed") if metrics else {}
    return fits.columns | _against_truth(stack, truth, options, fits) | own


def _against_truth(stack: np.ndarray, truth: np.ndarray, options: Options, fits: Fits) -> dict[str, Any]:
    columns, is_failed = fits.columns, fits.columns["status"] == "failed"
    if truth is stack and options.model_fields_set <= {"seed", "threads", "starts"} and not is_failed.any():
        own = {
            f"true_{name}": columns[name] for name in ("mutual_information", "pmi_rank", "interaction_rank")
        }
        return own | {"kl_to_truth": columns["kl"]}
    kept, found = kept_cells(stack.shape, options), ranks(truth, fits.parameters.k)
    with np.errstate(invalid="ignore", divide="ignore"):
        to_truth = divergence(
            truth if kept.all() else normalised(truth * kept), fitted_log_q(options, fits), kept
        )
        log_independent = (
            np.log(np.einsum("txy->tx", truth))[:, :, None] + np.log(np.einsum("txy->ty", truth))[:, None]
        )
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
    from gslfast.fitting import measured_fit

    columns: dict[str, Any] = {"status": "failed"}
    with catching() as caught:
        if error := solved_row["error"][0].as_py():
            raise InputError(error)
        table = table_of(table_row)
        fit = measured_fit(table, point.k, options_of(point, threads, table), solved_of(solved_row))
        fit.save(saved)
        columns = {name: getattr(fit, name, None) for name in Fits.BLANKS}
        columns |= metric_columns(metrics, FitArrays.of_fit(fit), np.ones(1, bool))
    earlier = (row["warnings"][0].as_py() for row in (table_row, solved_row))
    warnings = joined(*earlier, caught.warnings, *columns.get("warnings", ()))
    return columns | {"error": caught.error, "warnings": warnings}
