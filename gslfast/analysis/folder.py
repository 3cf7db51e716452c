"""Write a table's analysis to a folder of summaries, tables and figures."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gslfast.analysis.exports import fit_tables, write_csv
from gslfast.analysis.findings import Findings, FitFindings, analyse, read_new_tables
from gslfast.analysis.options import AnalysisOptions
from gslfast.common.errors import InputWarning
from gslfast.common.files import FOLDER_FORMAT, Ledger
from gslfast.common.text import printable
from gslfast.result.fit import Fit

_TOP_FILES = ("summary.txt", "choose_k.csv")


def write_analysis(
    fits: Sequence[Fit],
    folder: str | os.PathLike[str],
    options: AnalysisOptions,
    read_options: dict[str, Any] | None = None,
    warned: Sequence[str] = (),
) -> None:
    """Analyse the fits of one table at its several k, and write all that is found to `folder`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        findings = analyse(fits, options, read_new_tables(fits[0].table, options, read_options or {}))
    messages = [*warned, *(str(each.message) for each in caught if each.category is InputWarning)]
    findings.keep_warnings(messages)
    write_findings(findings, Path(folder))


def check_folder(folder: Path, ks: Iterable[int]) -> None:
    """Refuse, before any long fit, a folder that `write_findings` would refuse."""
    Ledger(folder).check(_entries(ks))


def write_findings(findings: Findings, folder: Path) -> None:
    """Write summary.txt, any choose_k.csv and a folder for each k, replacing only gslfast's own files."""
    with Ledger(folder).replacing(_entries(each.fit.k for each in findings.each_k)) as scratch:
        write_text(with_warnings(findings.text(), findings.each_k[0].warnings), scratch / "summary.txt")
        if findings.choice is not None:
            write_csv(findings.choice.set_index("k"), scratch / "choose_k.csv")
        for each in findings.each_k:
            write_fit(each, scratch / f"k{each.fit.k}")


def _entries(ks: Iterable[int]) -> list[str]:
    """List the names of the files and folders that an analysis at these values of k may write."""
    return [*_TOP_FILES, *(f"k{k}" for k in ks)]


def write_fit(found: FitFindings, folder: Path) -> None:
    """Write one fit to a folder: fit.npz, its summary, its JSON record, its CSV tables and its figures."""
    from gslfast.figures.style import save_figure

    fit = found.fit
    fit.save(folder / "fit.npz")
    write_text(with_warnings(found.text(), found.warnings), folder / "summary.txt")
    write_text(json.dumps(found.record() | {"format_version": FOLDER_FORMAT}, indent=2), folder / "fit.json")
    for name, table in (fit_tables(fit, found.bootstrap) | found.new_scores).items():
        write_csv(table, folder / f"{name}.csv")
    figures = {"residuals": fit.residual_map()} | ({"biplot": fit.biplot(found.bootstrap)} if fit.k else {})
    if fit.ridge_path is not None:
        figures["ridge_path"] = fit.ridge_plot()
    for name, figure in figures.items():
        save_figure(figure, folder / f"{name}.png", folder / f"{name}.pdf")


def with_warnings(summary: str, messages: list[str]) -> str:
    """Append each warning to a summary, as a paragraph of its own."""
    return "\n\n".join([summary, *(f"Warning: {printable(each)}" for each in messages)])


def write_text(text: str, path: Path) -> None:
    """Write text to a file as UTF-8, with a final newline."""
    path.write_text(text + "\n", encoding="utf-8")
