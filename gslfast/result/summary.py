"""A fit in words and tables, for a person to read."""

from typing import Any

import pandas as pd

from gslfast.result import cells
from gslfast.result.data import FitData, heaviest, total
from gslfast.result.page import Page
from gslfast.text import elided, some_of

_MOST_LINES = 50  # of a table that is printed whole
_FEW_LINES = 15  # of a longer one
_MOST_DIMENSIONS = 5
_COUNTS_PER_CELL = 5  # on average, for the deviance to be near chi-squared
_STATUSES = {
    "converged": "a local minimum, not a saddle.",
    "unbounded": "the best fit found lies at infinity. kl has settled, but the scores grow without bound, so "
    "their size means nothing.",
    "stopped": "a limit ended the search first, and this is the best fit so far.",
}
_CHOICE_FORMATS = {
    **{"status": "", "kl": ".6f", "deviance": ".3f", "df": "d", "p_value": ".3g", "aic": ".2f", "bic": ".2f"},
    **{"explained": ".1%", "held_out_kl": ".6f"},
}


def describe(fit: FitData, errors: dict[str, pd.DataFrame] | None = None) -> Page:
    """`errors` has the tables of a bootstrap, by name."""
    page = Page()
    rows, columns = fit.table.shape
    title = f"Fit at k = {fit.k} of {rows:,} rows{_named(fit.f)} by {columns:,} columns{_named(fit.g)}"
    page.add(title, _setting(fit) | _verdict(fit) | _measures(fit))
    if fit.local_optima is not None and len(fit.local_optima) > 1:
        page.add("Local optima found, best first", _optima(fit.local_optima))
    if fit.k:
        _add_scores(page, fit, errors or {})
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
    counts = {
        "zero cell": fit.zero_cells,
        "excluded cell": len(fit.excluded),
        "empty row": int((fit.row_marginal == 0).sum()),
        "empty column": int((fit.column_marginal == 0).sum()),
    }
    table += [_counted(count, noun) for noun, count in counts.items() if count]
    model = ["equal row and column scores"] * fit.options.equal_scores
    model += [f"smoothing {fit.options.smoothing:g}"] * bool(fit.options.smoothing)
    return {"table": ", ".join(table)} | ({"model": ", ".join(model)} if model else {})


def _verdict(fit: FitData) -> dict[str, str]:
    facts = {"status": f"{fit.status}: {_STATUSES[fit.status]}"}
    if fit.status == "stopped":
        limits = [name for name in ("max_iterations", "max_seconds") if getattr(fit.options, name)]
        facts["advice"] = (
            f"resume continues from here, if {' or '.join(limits)} ended it."
            if limits
            else "after Ctrl-C, resume continues from here. Otherwise the optimum is too far out: try "
            f"{'more ' * bool(fit.options.smoothing)}smoothing."
        )
    if fit.status == "unbounded":
        diverging = {"diverging rows": fit.diverging_rows, "diverging columns": fit.diverging_columns}
        facts |= {name: some_of(labels) for name, labels in diverging.items() if len(labels)}
        facts["advice"] = (
            "try a lower k, or exclude fewer cells: smoothing does not hold an excluded cell in place."
            if fit.options.smoothing or not fit.zero_cells
            else "for finite scores, fit with smoothing=0.01 (--smoothing 0.01), or try a lower k."
        )
    bound = f"the global optimum (lower bound on kl {fit.lower_bound:.6g})."
    if fit.certified:
        return facts | {"certified": f"yes: proved to be {bound}"}
    facts["certified"] = f"no: not proved to be {bound}"
    if fit.status == "converged" and fit.options.certify == "quick" and fit.local_optima is not None:
        facts["certified"] += " --certify thorough tries harder." * (not fit.options.equal_scores)
    if not fit.optima:
        return facts
    facts["evidence"] = (
        f"{fit.hits} of {_counted(fit.starts, 'start')} reached this kl; "
        f"distinct local optima seen: {fit.optima}."
    )
    if fit.miss_chance is not None:
        facts["evidence"] += f" The estimated chance that a better one was missed is {fit.miss_chance:.2g}."
    if fit.ties:
        facts["ties"] = f"{_counted(fit.ties, 'other fit')} with this kl but other scores."
    return facts


def _measures(fit: FitData) -> dict[str, str]:
    facts = {"kl": f"{fit.kl:.6g} nats, of a mutual information of {fit.mutual_information:.6g}"}
    if fit.explained is not None:
        facts["kl"] += f" ({fit.explained:.1%} explained)"
    if fit.options.smoothing:
        facts["unsmoothed kl"] = f"{fit.unsmoothed_kl:.6g}"
    if fit.deviance is not None:
        facts["deviance"] = f"{fit.deviance:z.5f}"
    if fit.aic is not None:
        facts["deviance"] += f" on {fit.df} df"
        if fit.p_value is not None:
            facts["deviance"] += f", p = {fit.p_value:.3g}"
        facts["deviance"] += f"; AIC {fit.aic:z.2f}, BIC {fit.bic:z.2f}"
        if total(fit) < _COUNTS_PER_CELL * (len(fit.f) * len(fit.g) - len(fit.excluded)):
            facts["caution"] = (
                "with so few counts a cell, p, AIC and BIC are unreliable; choose k by the held-out kl."
            )
    facts["residuals"] = (
        f"Pythagorean {fit.pythagorean_residual:.1e}, stationarity {fit.stationarity_residual:.1e}"
    )
    return facts


def _optima(optima: pd.DataFrame) -> pd.DataFrame:
    shown = optima.head(_FEW_LINES)
    table = formatted(
        shown.assign(starts=shown["starts"].map(len)), {"kl": ".8g", "status": "", "starts": "d"}
    )
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def _add_scores(page: Page, fit: FitData, errors: dict[str, pd.DataFrame]) -> None:
    weights = "no" if fit.options.weights == "none" else fit.options.weights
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


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
