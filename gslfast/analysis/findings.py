"""Analyse the fits of one table, in the same way for the command line and for the pipeline."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from gslfast.analysis.bootstrap import bootstrap
from gslfast.analysis.choose_k import choice_table
from gslfast.analysis.exports import fit_record, plain
from gslfast.analysis.options import AnalysisOptions
from gslfast.analysis.resampling import estimates
from gslfast.common.errors import InputError, InputWarning
from gslfast.result.fit import Fit
from gslfast.result.new_scores import match_new_lines
from gslfast.result.summary import add_labelled, describe, describe_choice, formatted
from gslfast.result.uncertainty import Bootstrap, describe_bootstrap
from gslfast.tables.read import read_table
from gslfast.tables.table import Table, transposed


@dataclass
class FitFindings:
    """What is worked out for the fit at one k."""

    fit: Fit
    bootstrap: Bootstrap | None = None
    new_scores: dict[str, pd.DataFrame] = field(default_factory=dict)  # "new_rows", "new_columns"
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # from reading and fitting

    def text(self) -> str:
        """Return the fit's summary, followed by the new scores and the notes."""
        page = describe_bootstrap(self.bootstrap) if self.bootstrap else describe(self.fit)
        for name, scores in self.new_scores.items():
            add_labelled(page, f"Scores of the {name.replace('_', ' ')}", formatted(scores))
        for note in self.notes:
            page.add("", note)
        return page.text()

    def record(self) -> dict[str, Any]:
        """Return the findings in the types of JSON."""
        record = fit_record(self.fit, self.bootstrap)
        for name, scores in self.new_scores.items():
            record[name] = dict(zip(scores.index, scores.to_numpy(), strict=True))
        notes = self.notes + (self.bootstrap.cautions if self.bootstrap else [])
        return plain(record | {"notes": notes, "warnings": self.warnings})


@dataclass
class Findings:
    """The findings for each k, and the table of `choose_k` if there are several."""

    each_k: list[FitFindings]
    choice: pd.DataFrame | None

    def text(self) -> str:
        """Return the summary of each k, and then the table that compares them."""
        parts = [each.text() for each in self.each_k]
        if self.choice is not None:
            parts.append(describe_choice(self.choice).text())
        return f"\n\n{'-' * 100}\n\n".join(parts)

    def keep_warnings(self, messages: Sequence[str]) -> None:
        """Store these warnings, without repeats, with the findings of each k."""
        for found in self.each_k:
            found.warnings = list(dict.fromkeys(messages))

    def records(self) -> list[dict[str, Any]]:
        """Return the JSON record of each k, with its held-out loss if there are several."""
        records = [each.record() for each in self.each_k]
        if self.choice is not None:
            for record, held_out_kl in zip(records, self.choice["held_out_kl"], strict=True):
                record["held_out_kl"] = plain(held_out_kl)
        return records


def read_new_tables(table: Table, options: AnalysisOptions, read_options: dict[str, Any]) -> dict[str, Table]:
    """Read the new rows and columns to score as the table was read, and check their labels against it."""
    tables, reading = {}, read_options | {"sheet": None, "cell_range": None}
    if options.new_rows is not None:
        tables["new_rows"] = new = read_table(options.new_rows, **reading)
        match_new_lines(new, table.columns, "row")
    if options.new_columns is not None:
        tables["new_columns"] = new = read_table(options.new_columns, **reading)
        match_new_lines(transposed(new), table.rows, "column")
    return tables


def analyse(fits: Sequence[Fit], options: AnalysisOptions, new_tables: dict[str, Table]) -> Findings:
    """Work out what the options ask for, from fits of one table that differ only in k."""
    fits = sorted(fits, key=lambda fit: fit.k)
    each_k = [_analyse_fit(fit, options, new_tables) for fit in fits]
    return Findings(each_k, choice_table(fits, options.folds) if len(fits) > 1 else None)


def _analyse_fit(fit: Fit, options: AnalysisOptions, new_tables: dict[str, Table]) -> FitFindings:
    """Score the new lines and run the bootstrap. What cannot be done leaves a note."""
    found = FitFindings(fit)
    for name, table in new_tables.items() if fit.k else ():
        score, letter = (fit.score_rows, "f") if name == "new_rows" else (fit.score_columns, "g")
        try:
            found.new_scores[name] = score(table).add_prefix(letter)
        except InputError as error:
            found.notes.append(f"No scores of the {name.replace('_', ' ')}: {error}.")
    if options.bootstrap and any(each.size for each in estimates(fit).values()):
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # the summary has its cautions
            try:
                found.bootstrap = bootstrap(fit, options.bootstrap, level=options.level, align=options.align)
            except InputError as error:
                found.notes.append(f"No bootstrap: {error}.")
    return found
