"""Write the analysis of one of the user's tables, as `gslfast fit` does for an output folder."""

import json
from dataclasses import replace

from gslfast.analysis.folder import write_analysis
from gslfast.analysis.options import AnalysisOptions
from gslfast.common.errors import InputError
from gslfast.common.files import ForeignFileError, Ledger, write_text
from gslfast.pipeline.points import check_unchanged
from gslfast.pipeline.stages.job import JobFile


def analyse(job: JobFile) -> None:
    """Write the analysis of a user's table to its folder, and a receipt that lists the files.

    The folder is not an output of the rule, since Snakemake would delete users' files in it. If the table
    could not be fitted or analysed, the receipt gives the reason and the job still succeeds.
    """
    ledger = Ledger(job.store.output / job["folder"])
    rows = [next(job.measures(point, ("error", "warnings"))).to_pylist()[0] for point in job.points]
    saved = filter(None, map(job.saved_fit, job.points))
    fits = [replace(fit, options=fit.options.changed(threads=job.threads)) for fit in saved]
    error = None
    ledger.remove_files()
    try:
        if not fits:
            raise InputError(rows[0]["error"])
        warned = [line for row in rows for line in (row["warnings"] or "").splitlines()]
        write_analysis(
            fits, ledger.folder, AnalysisOptions(**job["options"]), job.points[0].source["read"], warned
        )
    except ForeignFileError:
        raise
    except InputError as refusal:
        error = f"{job.points[0].name}: {refusal}"
    check_unchanged(job["files"])
    with job.publishing() as folder:
        write_text(folder / job["results"][0], json.dumps({"files": list(ledger.hashes()), "error": error}))
