"""A fit in words and tables, for a person to read."""

from typing import Any

import pandas as pd

from gslfast.model.distributions import is_probabilities
from gslfast.result import cells
from gslfast.result.data import EFFECTS, FitData, heaviest, model_of, observations_per_count, total
from gslfast.result.page import Page
from gslfast.text import elided, shortened, some_of

_MOST_LINES = 50  # of a table that is printed whole
_FEW_LINES = 15  # of a longer one
_MOST_DIMENSIONS = 5
_COUNTS_PER_CELL = 5  # on average, for the deviance to be near chi-squared
_STATUSES = {
    "converged": "a local minimum, not a saddle.",
    "unbounded": "the best fit found lies at infinity. kl has settled, but parameters grow without bound, so "
    "their size means nothing.",
    "stopped": "a limit ended the search first, and this is the best fit so far.",
}
_CHOICE_FORMATS = {
    **{"status": "", "kl": ".6f", "deviance": ".3f", "df": "d", "p_value": ".3g", "aic": ".2f", "bic": ".2f"},
    **{"ridge": ".4g", "explained": ".1%", "held_out_kl": ".6f"},
}


def describe(fit: FitData, errors: dict[str, pd.DataFrame] | None = None) -> Page:
    """`errors` has the tables of a bootstrap, by name."""
    page = Page()
    rows, columns = fit.table.shape
    title = f"Fit at k = {fit.k} of {rows:,} rows{_named(fit.f)} by {columns:,} columns{_named(fit.g)}"
    page.add(title, _setting(fit) | _verdict(fit) | _measures(fit))
    if fit.local_optima is not None and len(fit.local_optima) > 1:
        page.add(
            "Local optima found, best first", _optima(fit.local_optima, "objective" if fit.ridge else "kl")
        )
    if fit.ridge_path is not None:
        path = formatted(fit.ridge_path, {"held_out_kl": ".6f", "dimensions": "d"})
        page.add("Values tried", path.set_axis([f"ridge {each:.4g}" for each in fit.ridge_path["ridge"]]))
    if fit.k:
        _add_scores(page, fit, errors or {})
    _add_effects(page, fit, errors or {})
    if 0 < len(fit.excluded) <= _MOST_LINES:
        excluded = formatted(
            cells.excluded_cells(fit), {"count": ".6g", "predicted": ".5g", "log_ratio": ".4f"}
        )
        excluded.index = [" / ".join(elided(label, 18) for label in cell) for cell in excluded.index]
        page.add("Excluded cells, against what the others predict", excluded)
    return page


def describe_choice(choice: pd.DataFrame) -> Page:
    """The table of `choose_k`, and the k that each criterion prefers."""
    page, table = Page(), choice.set_index("k").dropna(axis="columns", how="all")
    page.add("Analysis of association", formatted(table, _CHOICE_FORMATS).rename(index="k = {}".format))
    best = [
        f"{name} at k = {table[name].idxmin()}" for name in ("aic", "bic", "held_out_kl") if name in table
    ]
    if best:
        page.add("", f"Lowest: {', '.join(best)}.")
    return page


def add_labelled(page: Page, title: str, table: pd.DataFrame, weights: Any = None) -> None:
    """Add a table of strings, or its heaviest or first lines if it is long."""
    if len(table) > _MOST_LINES:
        title += f" (the {_FEW_LINES} {'first' if weights is None else 'heaviest'} of {len(table):,})"
        table = table.head(_FEW_LINES) if weights is None else table.iloc[heaviest(weights, _FEW_LINES)]
    page.add(title, table)


def formatted(table: pd.DataFrame, formats: dict[str, str] | None = None) -> pd.DataFrame:
    """The columns that `formats` names as strings; by default all of them, to four decimals."""
    formats = formats or dict.fromkeys(table.columns, "z.4f")
    columns = {
        name: [_number(value, formats[name]) for value in table[name]] for name in table if name in formats
    }
    return pd.DataFrame(columns, index=table.index)


def _number(value: Any, style: str) -> str:
    return "-" if pd.isna(value) else format(value, style)


def _named(scores: pd.DataFrame) -> str:
    return "" if scores.index.name is None else f" ({scores.index.name})"


def _setting(fit: FitData) -> dict[str, str]:
    table = ["probabilities" if fit.deviance is None else f"N = {total(fit):,.12g}"]
    if fit.options.effective_n is not None:
        table = [
            f"total {total(fit):,.12g}",
            f"effective N = {total(fit) * observations_per_count(fit):,.6g}",
        ]
    counts = {
        "zero cell": fit.zero_cells,
        "excluded cell": len(fit.excluded),
        "empty row": int((fit.row_marginal == 0).sum()),
        "empty column": int((fit.column_marginal == 0).sum()),
    }
    table += [_counted(count, noun) for noun, count in counts.items() if count]
    model = ["one layer of a joint fit, whose status and evidence these are"] * fit.is_layer
    model += [f"smoothing {fit.options.smoothing:g}"] * bool(fit.options.smoothing)
    if fit.ridge:
        chosen = ", chosen by held-out counts" * (fit.ridge_path is not None)
        model.append(f"ridge {fit.ridge:g} with {fit.options.ridge_weights} weights{chosen}")
    model += [phrase for term in model_of(fit).terms for phrase in term.describe()]
    return {"table": ", ".join(table)} | ({"model": "; ".join(model)} if model else {})


def _advice(fit: FitData) -> str:
    """For a fit that did not converge."""
    if fit.status == "stopped":
        if limits := [name for name in ("max_iterations", "max_seconds") if getattr(fit.options, name)]:
            return f"resume continues from here, if {' or '.join(limits)} ended it."
        cure = "leaving out what diverges" if fit.ridge and fit.diverging_effects else remedy(fit)
        return f"after Ctrl-C, resume continues from here. Else the optimum is too far out: try {cure}."
    if (fit.ridge and (fit.diverging_effects or len(fit.excluded))) or not fit.k:
        return "a ridge holds only the scores: drop or merge the covariates that diverge, or exclude less."
    other = (
        "smoothing=0.01 (--smoothing 0.01)"
        if fit.zero_cells and not fit.options.smoothing
        else "excluding fewer cells"
    )
    return f"for finite scores, fit with {remedy(fit)}. A lower k or {other} may also do."


def remedy(fit: FitData) -> str:
    """The ridge that would hold the scores in."""
    if fit.ridge:
        return "a larger ridge"
    if is_probabilities(fit.table.values.sum()):  # they have no counts to hold out
        return "a small ridge, such as ridge=0.0001 (--ridge 0.0001)"
    return 'ridge="auto" (--ridge auto)'


def _verdict(fit: FitData) -> dict[str, str]:
    facts = {"status": f"{fit.status}: {_STATUSES[fit.status]}"}
    diverging = {"diverging rows": fit.diverging_rows, "diverging columns": fit.diverging_columns}
    facts |= {name: some_of(labels) for name, labels in diverging.items() if len(labels)}
    if effects := fit.diverging_effects:
        more = f" and {len(effects) - _FEW_LINES:,} more" * (len(effects) > _FEW_LINES)
        facts["diverging effects"] = ", ".join(elided(each, 80) for each in effects[:_FEW_LINES]) + more
    if fit.status != "converged":
        facts["advice"] = _advice(fit)
    measure = "objective" if fit.ridge else "kl"
    bound = f"the global optimum (lower bound on {measure} {fit.lower_bound:.6g})."
    if fit.certified:
        return facts | {"certified": f"yes: proved to be {bound}"}
    facts["certified"] = f"no: not proved to be {bound}"
    is_large = fit.trace is not None  # there the ridge's bound does not extend to terms
    if (is_large or not fit.ridge) and model_of(fit).is_general:
        facts["certified"] += " There is no proof for scores in a model of this kind." * bool(fit.k)
    elif not fit.ridge and fit.status == "converged" and fit.local_optima is not None:
        facts["certified"] += " --certify thorough tries harder." * (fit.options.certify == "quick")
    if not (fit.optima and fit.k):
        return facts
    facts["evidence"] = (
        f"{fit.hits} of {_counted(fit.starts, 'start')} reached this {measure}; "
        f"distinct local optima seen: {fit.optima}."
    )
    if fit.miss_chance is not None:
        facts["evidence"] += f" The estimated chance that a better one was missed is {fit.miss_chance:.2g}."
    if fit.ties:
        facts["ties"] = f"{_counted(fit.ties, 'other fit')} with this {measure} but other scores."
    return facts


def _measures(fit: FitData) -> dict[str, str]:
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
        facts["deviance"] = f"{fit.deviance:z.5f}"
        facts["deviance"] += "; a penalised fit has no df, p, AIC or BIC" * bool(fit.ridge)
    if fit.aic is not None:
        facts["deviance"] = deviance_with_tests(fit)
        kept_cells = len(fit.f) * len(fit.g) - len(fit.excluded)
        if total(fit) * observations_per_count(fit) < _COUNTS_PER_CELL * kept_cells:
            facts["caution"] = (
                "with so few counts a cell, p, AIC and BIC are unreliable; choose k by the held-out kl."
            )
    if fit.dissimilarity is not None:
        facts["misplaced"] = f"{fit.dissimilarity:.2%} of the table (the dissimilarity)"
    facts["residuals"] = f"stationarity {fit.stationarity_residual:.1e}"
    if fit.pythagorean_residual is not None:
        facts["residuals"] = f"Pythagorean {fit.pythagorean_residual:.1e}, {facts['residuals']}"
    return facts


def deviance_with_tests(fit: Any) -> str:
    """Of a `Fit` or a `LayeredFit` that has degrees of freedom."""
    p_value = "" if fit.p_value is None else f", p = {fit.p_value:.3g}"
    return f"{fit.deviance:z.5f} on {fit.df} df{p_value}; AIC {fit.aic:z.2f}, BIC {fit.bic:z.2f}"


def _optima(optima: pd.DataFrame, measure: str) -> pd.DataFrame:
    shown = optima.head(_FEW_LINES)
    table = formatted(
        shown.assign(starts=shown["starts"].map(len)), {measure: ".8g", "status": "", "starts": "d"}
    )
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def _add_scores(page: Page, fit: FitData, errors: dict[str, pd.DataFrame]) -> None:
    weights: str = "no" if fit.options.weights == "none" else fit.options.weights
    weights = (
        "the whole table's marginal" if (weights, fit.options.margins) == ("marginal", "all") else weights
    )
    phi = errors.get("phi", fit.phi.to_frame("phi")).rename(columns={"estimate": "phi"})
    add_labelled(
        page, f"Intrinsic association, with {weights} weights", formatted(phi).rename("dimension {}".format)
    )
    dimensions = fit.f.columns[:_MOST_DIMENSIONS]
    sides = [("Row", "f", "mu", fit.row_marginal), ("Column", "g", "nu", fit.column_marginal)]
    for side, name, standard, marginal in (
        [("Row and column", *sides[0][1:])] if fit.options.equal_scores else sides
    ):
        columns = {}
        title = f"{side} scores" + f" in the first {len(dimensions)} dimensions" * (len(dimensions) < fit.k)
        for each in [name, standard][: 1 + (fit.k <= 2)]:
            for dimension in dimensions:
                columns[f"{each}{dimension}"] = getattr(fit, each)[dimension]
                if errors:
                    columns[f"se({each}{dimension})"] = errors[each][dimension]["se"]
        title += f"; {standard} = {name} / sqrt(phi)" * (fit.k <= 2)
        add_labelled(page, title, formatted(pd.DataFrame(columns)), marginal)


def _add_effects(page: Page, fit: FitData, errors: dict[str, pd.DataFrame]) -> None:
    if fit.coefficients is not None:
        coefficients = errors.get("coefficients", fit.coefficients)
        add_labelled(page, "Coefficients", formatted(coefficients, dict.fromkeys(coefficients, "z.5g")))
    for name, weights in zip(EFFECTS, (fit.column_marginal, fit.row_marginal, None, None), strict=True):
        if (effects := getattr(fit, name)) is not None and effects.size:
            columns, title = {}, name.replace("_", " ").capitalize()
            for label, short in zip(
                effects.columns[:_MOST_DIMENSIONS], shortened(effects.columns, 16), strict=False
            ):
                columns[short] = effects[label]
                if errors:
                    columns[f"se({short})"] = errors[name][label]["se"]
            title += f", in the first {_MOST_DIMENSIONS} of {effects.shape[1]:,} columns" * (
                effects.shape[1] > _MOST_DIMENSIONS
            )
            add_labelled(
                page, title, formatted(pd.DataFrame(columns), dict.fromkeys(columns, "z.4g")), weights
            )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
