"""Describe a fit in words and tables, for a person to read."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from gslfast.common.text import LONGEST_LABEL, elided, shortened, some_of
from gslfast.result import cells, criteria
from gslfast.result.data import (
    EFFECTS,
    FitData,
    assumes_independence,
    largest,
    model_of,
    observations_per_count,
    total,
)
from gslfast.result.page import Page
from gslfast.tables.variables import Variables

_MOST_LINES = 50  # of a table that is printed whole
_FEW_LINES = 15  # of a longer one
_MOST_DIMENSIONS = 5
_MOST_VARIABLES, _MOST_LEVELS = 12, 8
_MOST_PROOF_CELLS = 100_000  # of a table for certify="thorough"
_COUNTS_PER_CELL = 5  # on average, for the deviance to be near chi-squared
_STATUSES = {
    "converged": "a local minimum, not a saddle.",
    "unbounded": "the best fit found lies at infinity. kl has settled, but parameters grow without bound, so "
    "their size means nothing.",
    "stopped": "a limit ended the search first, and this is the best fit so far.",
}
_CHOICE_FORMATS = {
    "status": "",
    "kl": ".6f",
    "deviance": ".3f",
    "df": "d",
    "p_value": ".3g",
    "aic": ".2f",
    "bic": ".2f",
    "explained": ".1%",
    "ridge": ".3g",
    "dispersion": ".3g",
    "held_out_kl": ".6f",
}


def describe(fit: FitData, errors: dict[str, pd.DataFrame] | None = None) -> Page:
    """Return the summary of a fit. `errors` has the tables of a bootstrap, by name."""
    page, (rows, columns) = Page(), fit.table.shape
    title = f"Fit at k = {fit.k} of {rows:,} rows{_named(fit.f)} by {columns:,} columns{_named(fit.g)}"
    page.add(title, _setting(fit) | _verdict(fit) | _measures(fit))
    if fit.local_optima is not None and len(fit.local_optima) > 1:
        page.add("Local optima found, best first", _optima(fit.local_optima, _minimised(fit)))
    if fit.ridge_path is not None:
        path = formatted(fit.ridge_path, {"held_out_kl": ".6f", "dimensions": "d"})
        page.add("Values tried", path.set_axis([f"ridge {each:.4g}" for each in fit.ridge_path["ridge"]]))
    if fit.k:
        _add_scores(page, fit, errors or {})
    _add_effects(page, fit, errors or {})
    if 0 < len(fit.excluded) <= _MOST_LINES:
        formats = {"count": ".6g", "predicted": ".5g", "log_ratio": ".4f"}
        excluded = formatted(cells.excluded_cells(fit), formats)
        excluded.index = [" / ".join(elided(label, 18) for label in cell) for cell in excluded.index]
        page.add("Excluded cells, against what the others predict", excluded)
    return page


def describe_choice(choice: pd.DataFrame) -> Page:
    """Return the table of `choose_k`, and the k that each criterion prefers."""
    page, table = Page(), choice.set_index("k").dropna(axis="columns", how="all")
    page.add("Analysis of association", formatted(table, _CHOICE_FORMATS).rename(index="k = {}".format))
    # A criterion that some k lacks cannot say which is best.
    complete = table.dropna(axis="columns").columns.intersection(["aic", "bic", "held_out_kl"])
    if best := [f"{name} at k = {table[name].idxmin()}" for name in complete]:
        page.add("", f"Lowest: {', '.join(best)}.")
    return page


def add_labelled(page: Page, title: str, table: pd.DataFrame, by: Any = None, which: str = "first") -> None:
    """Add a table of strings. A long one is cut to its first lines, or to those that are largest in `by`."""
    if len(table) > _MOST_LINES:
        title += f" (of {len(table):,}, the {_FEW_LINES} {which})"
        table = table.head(_FEW_LINES) if by is None else table.iloc[largest(by, _FEW_LINES)]
    page.add(title, table)


def formatted(table: pd.DataFrame, formats: dict[str, str] | None = None) -> pd.DataFrame:
    """Return the columns that `formats` names as strings; by default all of them, to four decimals."""
    formats = formats or dict.fromkeys(table.columns, "z.4f")
    columns = {
        name: [_number(value, formats[name]) for value in table[name]] for name in table if name in formats
    }
    return pd.DataFrame(columns, index=table.index)


def deviance_with_tests(fits: Sequence[FitData], df: int | None) -> str:
    """State the deviance of a table's fit, or of its layers' fits, with the tests that have a meaning."""
    text = f"{sum(fit.deviance or 0 for fit in fits):z.5f}"
    if df is None:
        return f"{text}; a penalised fit has no df, p, AIC or BIC" if fits[0].ridge else text
    text += f" on {df} df"
    if (p_value := criteria.p_value(fits, df)) is not None:
        text += f", p = {p_value:.3g}"
    if (aic := criteria.aic(fits, df)) is not None:
        text += f"; AIC {aic:z.2f}, BIC {criteria.bic(fits, df):z.2f}"
        if any(fit.dispersion for fit in fits):
            text += ", which allow for the dispersion"
    return text


def search_evidence(starts: int, hits: int, optima: int, measure: str) -> str:
    """Say how far the starts of a search agreed."""
    if starts == 1:
        return "none, since a single start cannot show whether there are other optima."
    return f"{hits} of {starts:,} starts reached this {measure}; distinct local optima seen: {optima}."


def _number(value: Any, style: str) -> str:
    """Format a number by this format specification, or return "-" if it is missing."""
    return "-" if pd.isna(value) else format(value, style)


def _counted(count: int, noun: str) -> str:
    """Write a count with its noun, in the plural unless the count is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _named(scores: pd.DataFrame) -> str:
    """Return the name of the scores' index as " (name)", or "" if it has none."""
    return "" if scores.index.name is None else f" ({scores.index.name})"


def _minimised(fit: FitData) -> str:
    """Name the field that the fit minimises."""
    return "objective" if fit.ridge or fit.options.likelihood != "poisson" else "kl"


def _setting(fit: FitData) -> dict[str, str]:
    """Describe the table and the model, leaving out what does not apply."""
    facts = {
        "table": _table(fit),
        "model": _model(fit),
        "row covariates": _variables(fit.options.row_covariates, fit.row_covariate_effects, "columns"),
        "column covariates": _variables(
            fit.options.column_covariates, fit.column_covariate_effects, "columns"
        ),
        "row features": _variables(fit.options.row_features, fit.row_feature_weights, "index"),
        "column features": _variables(fit.options.column_features, fit.column_feature_weights, "index"),
        "ridge": _ridge(fit),
        "dispersion": _dispersion(fit),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _table(fit: FitData) -> str:
    """Describe a fit's table in a line: its total, its zero and excluded cells, and its empty lines."""
    if fit.options.effective_n is not None:
        parts = [
            f"total {total(fit):,.12g}",
            f"effective N = {total(fit) * observations_per_count(fit):,.6g}",
        ]
    elif fit.deviance is None:
        parts = ["probabilities"]
    else:
        parts = [f"N = {total(fit):,.12g}"]
    counts = {
        "zero cell": fit.zero_cells,
        "excluded cell": len(fit.excluded),
        "empty row": int((fit.row_marginal == 0).sum()),
        "empty column": int((fit.column_marginal == 0).sum()),
    }
    return ", ".join(parts + [_counted(count, noun) for noun, count in counts.items() if count])


def _model(fit: FitData) -> str:
    """Describe how a fit's model differs from the plain one, such as by smoothing or terms, or return ""."""
    phrases = []
    if fit.is_layer:
        phrases.append("one layer of a joint fit, whose status and evidence these are")
    if fit.options.likelihood != "poisson":
        phrases.append(fit.options.likelihood.replace("_", " "))
    if fit.options.smoothing:
        phrases.append(f"smoothing {fit.options.smoothing:g}")
    return "; ".join(phrases + [phrase for term in model_of(fit).terms for phrase in term.describe()])


def _variables(frame: pd.DataFrame | None, estimates: pd.DataFrame | None, axis: str) -> str:
    """Describe each variable as a number or a factor, noting those that `estimates` lacks on `axis`."""
    if frame is None:
        return ""
    fitted_names = [] if estimates is None else getattr(estimates, axis)
    entries = []
    for name in frame.columns[:_MOST_VARIABLES]:
        variable = Variables(frame[[name]])
        levels = variable.levels[name]
        kind = "number" if levels is None else f"factor: {some_of(levels, _MOST_LEVELS)}"
        if not any(each in fitted_names for each in variable.design_names):
            kind += "; left out as redundant"
        entries.append(f"'{elided(name, LONGEST_LABEL)}' ({kind})")
    if frame.shape[1] > _MOST_VARIABLES:
        entries.append(f"and {frame.shape[1] - _MOST_VARIABLES:,} more")
    return ", ".join(entries)


def _ridge(fit: FitData) -> str:
    """Describe a fit's ridge and how it was chosen, or return "" if it has none."""
    if not fit.ridge:
        return ""
    text = f"{fit.ridge:.4g} with {fit.options.ridge_weights} weights"
    if fit.ridge_path is not None:
        return f"{text}, chosen by held-out counts."
    if fit.options.ridge is None:
        return f"{text}, by default, to keep the scores finite. ridge=0 fits without it."
    return text


def _dispersion(fit: FitData) -> str:
    """Describe a fit's dispersion and its source, or return "" for probabilities or independent counts."""
    if fit.deviance is None or assumes_independence(fit):
        return ""
    if fit.dispersion is None:
        return "unknown, since the fit leaves too few degrees of freedom to estimate it."
    source = "estimated" if fit.options.dispersion is None else "as given"
    text = f"{fit.dispersion:.3g}, {source}: a count's variance is mean + dispersion × mean²."
    if fit.options.effective_n is None and observations_per_count(fit) != 1:
        text += f" An observation is taken to add {1 / observations_per_count(fit):.3g} to its cell."
    return text


def _is_from_elsewhere(fit: FitData) -> bool:
    """Return whether the parameters were only measured, as by `assess`, and not searched for."""
    return not (fit.optima or fit.iterations) and fit.local_optima is None and fit.trace is None


def _verdict(fit: FitData) -> dict[str, str]:
    """State the status, what diverges, the proof and the evidence."""
    facts = {"status": f"{fit.status}: {_STATUSES[fit.status]}"}
    if fit.status == "stopped" and _is_from_elsewhere(fit):
        facts["status"] = "stopped: these parameters are not at a minimum, so a fit would improve on them."
    for name, labels in (
        ("diverging rows", fit.diverging_rows),
        ("diverging columns", fit.diverging_columns),
    ):
        if len(labels):
            facts[name] = some_of(labels)
    if effects := fit.diverging_effects:
        facts["diverging effects"] = ", ".join(elided(each, 80) for each in effects[:_FEW_LINES])
        if len(effects) > _FEW_LINES:
            facts["diverging effects"] += f" and {len(effects) - _FEW_LINES:,} more"
    if fit.status != "converged" and not _is_from_elsewhere(fit):
        facts["advice"] = advice(fit)
    facts["certified"] = _proof(fit)
    if fit.certified or not (fit.optima and fit.k):
        return facts
    facts["evidence"] = search_evidence(fit.starts, fit.hits, fit.optima, _minimised(fit))
    if fit.miss_chance is not None and fit.starts > 1:
        facts["evidence"] += f" The estimated chance that a better one was missed is {fit.miss_chance:.2g}."
    if fit.ties:
        facts["ties"] = f"{_counted(fit.ties, 'other fit')} with this {_minimised(fit)} but other scores."
    return facts


def advice(fit: FitData) -> str:
    """Say what to do about a fit that did not converge."""
    cure = "a larger ridge" if fit.ridge else "a ridge"
    if fit.status == "stopped":
        if limits := [name for name in ("max_iterations", "max_seconds") if getattr(fit.options, name)]:
            return f"resume continues from here, if {' or '.join(limits)} ended it."
        if fit.diverging_effects:
            cure = "leaving out what diverges"
        return f"after Ctrl-C, resume continues from here. Else the optimum is too far out: try {cure}."
    if fit.k and fit.options.ridge == 0:
        return "for finite scores, leave out ridge=0 (--ridge 0), so that the default ridge holds them."
    return "a ridge holds only the scores: drop or merge the covariates that diverge, or exclude less."


def _proof(fit: FitData) -> str:
    """Say in words whether the fit is certified as the global optimum, with its lower bound."""
    claim = f"the global optimum (lower bound on {_minimised(fit)} {fit.lower_bound:.6g})."
    if fit.certified:
        return f"yes: proved to be {claim}"
    text = f"no: not proved to be {claim}"
    if model_of(fit).is_general:
        if fit.k and not fit.lower_bound:
            text += " There is no proof for scores in a model of this kind."
    elif fit.status == "converged" and not fit.ridge and fit.options.certify == "quick":
        n, m = fit.table.shape
        if n * m <= _MOST_PROOF_CELLS:
            text += " --certify thorough tries harder."
    return text


def _measures(fit: FitData) -> dict[str, str]:
    """Describe a fit's KL, deviance, dissimilarity and residuals, as named lines of its summary."""
    facts = {"kl": f"{fit.kl:.6g} nats"}
    if not model_of(fit).has_effects:
        facts["kl"] += f", of a mutual information of {fit.mutual_information:.6g}"
    elif fit.k:
        facts["kl"] += f", of {fit.mutual_information:.6g} at k = 0"
    if fit.k and fit.explained is not None:
        facts["kl"] += f" ({fit.explained:.1%} explained)"
    if fit.ridge:
        facts["objective"] = f"{fit.objective:.6g}, with a penalty of {fit.penalty:.6g}"
    if fit.options.smoothing:
        facts["unsmoothed kl"] = f"{fit.unsmoothed_kl:.6g}"
    if fit.deviance is not None:
        facts["deviance"] = deviance_with_tests([fit], fit.df)
        kept_cells = len(fit.f) * len(fit.g) - len(fit.excluded)
        if fit.df and total(fit) * observations_per_count(fit) < _COUNTS_PER_CELL * kept_cells:
            facts["caution"] = "with so few counts a cell, these are rough; choose k by the held-out kl."
    if fit.dissimilarity is not None:
        facts["misplaced"] = f"{fit.dissimilarity:.2%} of the table (the dissimilarity)"
    facts["residuals"] = f"stationarity {fit.stationarity_residual:.1e}"
    if fit.pythagorean_residual is not None:
        facts["residuals"] = f"Pythagorean {fit.pythagorean_residual:.1e}, {facts['residuals']}"
    return facts


def _optima(optima: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Format the best local optima as a table of `measure`, status and number of starts."""
    shown = optima.head(_FEW_LINES)
    shown = shown.assign(starts=shown["starts"].map(len))
    table = formatted(shown, {measure: ".8g", "status": "", "starts": "d"})
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def _add_scores(page: Page, fit: FitData, errors: dict[str, pd.DataFrame]) -> None:
    """Add phi, and the scores of the rows and of the columns."""
    weights = {"marginal": "marginal", "uniform": "uniform", "none": "no"}[fit.options.weights]
    if weights == "marginal" and fit.options.margins == "all":
        weights = "the whole table's marginal"
    phi = errors.get("phi", fit.phi.to_frame("phi")).rename(columns={"estimate": "phi"})
    phi = formatted(phi).rename("dimension {}".format)
    add_labelled(page, f"Intrinsic association, with {weights} weights", phi)

    dimensions = fit.f.columns[:_MOST_DIMENSIONS]
    sides: dict[Any, tuple[str, str]] = {"row": ("f", "mu")}
    if not fit.options.equal_scores:
        sides["column"] = ("g", "nu")
    for side, (name, standardised) in sides.items():
        title = "Row and column scores" if fit.options.equal_scores else f"{side.capitalize()} scores"
        names = [name]
        if fit.k <= 2:
            names.append(standardised)
            title += f"; {standardised} = {name} / sqrt(phi)"
        elif fit.k > len(dimensions):
            title += f" in the first {len(dimensions)} dimensions"
        columns = {}
        for each in names:
            for dimension in dimensions:
                columns[f"{each}{dimension}"] = getattr(fit, each)[dimension]
                if errors:
                    columns[f"se({each}{dimension})"] = errors[each][dimension]["se"]
        shares = fit.contributions(side)[dimensions].fillna(0) @ fit.phi[dimensions]
        add_labelled(page, title, formatted(pd.DataFrame(columns)), shares, "that contribute most")


def _add_effects(page: Page, fit: FitData, errors: dict[str, pd.DataFrame]) -> None:
    """Add the estimates of the model's further terms."""
    if fit.coefficients is not None:
        coefficients = errors.get("coefficients", fit.coefficients)
        add_labelled(page, "Coefficients", formatted(coefficients, dict.fromkeys(coefficients, "z.5g")))
    marginals = {"row_covariate_effects": fit.column_marginal, "column_covariate_effects": fit.row_marginal}
    for name in EFFECTS:
        effects = getattr(fit, name)
        if effects is None or not effects.size:
            continue
        shown, columns = effects.columns[:_MOST_DIMENSIONS], {}
        for label, short in zip(shown, shortened(shown, 16), strict=True):
            columns[short] = effects[label]
            if errors:
                columns[f"se({short})"] = errors[name][label]["se"]
        title = name.replace("_", " ").capitalize()
        if len(shown) < effects.shape[1]:
            title += f", in the first {len(shown)} of {effects.shape[1]:,} columns"
        table = formatted(pd.DataFrame(columns), dict.fromkeys(columns, "z.4g"))
        add_labelled(page, title, table, marginals.get(name), "heaviest" if name in marginals else "first")
