"""What the spectral shortcuts lose against the exact fit

Each shortcut takes k features from one SVD, and is then given the best intercepts for them. The loss is its
extra D(P‖Q) as a share of the exact fit's gain I − D(P‖Q), so at 100% it does no better than independence.
Correspondence analysis, whose features are those of maximal correlation, is exact in the limit of weak
dependence and breaks down under strong. A line is the median and its band holds 80% of the tables.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.model.parameters import Parameters
from gslfast.solvers.plugins.spectral import correspondence, pmi_svd
from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Cases, Count, Grid, Positive
from gslfast.studies.tools import drawing, geometry

METHODS: dict[str, Callable[[np.ndarray, int], Parameters]] = {
    "correspondence analysis": correspondence,
    "SVD of PMI": pmi_svd,
    "SVD of positive PMI": partial(pmi_svd, positive=True),
}
SECONDS = 1


class Settings(Cases):
    replicates: Count = 300
    strength: Grid[Annotated[Positive, Field(le=10)]] = [0.01, 0.03, 0.1, 0.3, 1, 2]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        for strength in settings.strength:
            # Full rank, so that k dimensions must choose what to keep.
            p = case.sample("planted", rank=min(case.shape), strength=strength)
            exact, information = case.fit(p).columns["kl"], geometry.information(p)
            for method, solve in METHODS.items():
                kl = geometry.divergence(p, solve(p, case.k).log_q())
                measured = {"kl": kl, "exact_kl": exact, "mutual_information": information}
                yield case.frame(
                    strength=strength, method=method, **measured, loss=(kl - exact) / (information - exact)
                )


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    cases = drawing.by_case(frame)
    row = drawing.panels(figure, *cases, sharey=True)
    for axes, case in zip(row, cases.values(), strict=True):
        case = case.assign(
            percent=100 * case.loss,
            information=case.groupby("strength").mutual_information.transform("median"),
        )
        for method in METHODS:
            drawing.band(axes, case[case.method == method], "information", "percent", label=method)
        axes.axhline(100, color="black", linestyle="--", linewidth=0.8)
        axes.set(xscale="log", yscale="log", xlabel="median mutual information I (nats)")
    figure.supylabel("gain lost (%)", size=9)
    drawing.legend(row[0], loc="lower right")
