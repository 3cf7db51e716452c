"""Write the analysis of one of the user's tables, as `gslfast fit` does for an output folder."""

import json
from dataclasses import replace
from pathlib import Path

from gslfast.analysis.folder import write_analysis
from gslfast.analysis.options import AnalysisOptions
from gslfast.analysis.written_files import ForeignFileError, remove_written, written_files
from gslfast.errors import InputError
from gslfast.files import atomic_path
from gslfast.pipeline.plan import Plan


def run(plan: Plan, name: str, receipt: str, threads: int = 1) -> None:
    """The folder is no output of the rule, since Snakemake would delete it with the user's files in it.

    A table that could not be fitted or analysed leaves its reason in the receipt, and fails no job.
    """
    analysis, folder, error = plan.analyses[name], Path(plan.output, "tables", name), None
    rows = [next(plan.measures(point, ("error", "warnings"))).to_pylist()[0] for point in analysis.points]
    saved = filter(None, map(plan.saved_fit, analysis.points))
    fits = [replace(fit, options=fit.options.changed(threads=threads)) for fit in saved]
    remove_written(folder)
    try:
        if not fits:
            raise InputError(rows[0]["error"])
        warned = [line for row in rows for line in (row["warnings"] or "").splitlines()]
        write_analysis(
            fits, folder, AnalysisOptions(**analysis.options), analysis.points[0].source["read"], warned
        )
    except ForeignFileError:
        raise
    except InputError as refusal:
        error = f"{analysis.points[0].name}: {refusal}"
    with atomic_path(receipt) as scratch:
        scratch.write_text(json.dumps({"files": list(written_files(folder)), "error": error}))
