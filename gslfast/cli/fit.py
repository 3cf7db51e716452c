"""Run the command `gslfast fit`."""

import json
import sys
from typing import Any

from gslfast.analysis.findings import Findings, analyse, read_new_tables
from gslfast.analysis.folder import check_folder, write_findings
from gslfast.analysis.options import AnalysisOptions
from gslfast.cli.arguments import given, parse_ks
from gslfast.common.interrupt import run_stoppable, stop_requested
from gslfast.common.options import Options
from gslfast.common.text import printable
from gslfast.fitting import fit
from gslfast.result.fit import Fit
from gslfast.tables.aligning import with_mask_read
from gslfast.tables.options import ReadOptions
from gslfast.tables.read import read_and_describe


def run(arguments: dict[str, Any], warned: list[str]) -> None:
    """Fit the table at each k, print the findings, and write any output folder.

    All input is checked before the first fit. The caller adds each warning to `warned` as it is raised.
    """
    ks, output = parse_ks(arguments["k"]), arguments.get("output")
    options, reading = given(arguments, Options), given(arguments, ReadOptions)
    analysis = AnalysisOptions(**given(arguments, AnalysisOptions))
    if output is not None:
        check_folder(output, ks)
    table, account = read_and_describe(arguments["table"], **reading)
    options = with_mask_read(options, table)
    new_tables = read_new_tables(table, analysis, reading)
    resume = Fit.load(arguments["resume"]) if "resume" in arguments else None

    def work() -> Findings:
        """Fit the table at each k, stopping early if interrupted, and analyse the fits."""
        fits = []
        for k in ks:
            fits.append(fit(table, k, resume=resume, progress=arguments.get("progress"), **options))
            if stop_requested.is_set():
                break
        return analyse(fits, analysis, new_tables)

    findings = run_stoppable(work)
    findings.keep_warnings(warned)
    try:
        if output is not None:
            write_findings(findings, output)
    finally:  # a folder that cannot be written must not cost the result
        print(f"gslfast: {printable(account)}", file=sys.stderr)
        if arguments["json"]:
            records = findings.records()
            print(json.dumps(records[0] if len(ks) == 1 else {"fits": records}, indent=2))
        else:
            print(findings.text())
