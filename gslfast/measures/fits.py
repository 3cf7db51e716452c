"""Hold finished fits as columns, which is what `fit_many` returns, a `Fit` holds and the pipeline stores."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.solved import Solved

if TYPE_CHECKING:
    import pandas as pd

    from gslfast.model.preparation import Block, Prepared

NULLABLE_INTEGERS = ("df", "zero_cells", "pmi_rank", "interaction_rank")  # held as floats, with NaN


class Fits(Solved):
    """Measured fits. The parameters are in the gauge of the marginals."""

    BLANKS: ClassVar[dict[str, Any]] = {
        "status": "failed",
        "error": None,
        "kl": np.nan,
        "unsmoothed_kl": np.nan,
        "mutual_information": np.nan,
        "deviance": np.nan,
        "df": np.nan,
        "zero_cells": np.nan,
        "pythagorean_residual": np.nan,
        "stationarity_residual": np.nan,
        "pmi_rank": np.nan,
        "interaction_rank": np.nan,
        "rank_gap": np.nan,
        "starts": 0,
        "hits": 0,
        "optima": 0,
        "ties": 0,
        "first_kl": np.nan,
        "miss_chance": np.nan,
        "certified": False,
        "lower_bound": 0.0,
        "iterations": 0,
        "ridge": np.nan,
        "penalty": np.nan,
        "objective": np.nan,
        "log_likelihood": np.nan,
        "dissimilarity": np.nan,
        "dispersion": np.nan,
    }

    def fitted_blocks(self, prepared: "Prepared") -> Iterator[tuple["Block", Parameters]]:
        """Yield each block without its failed tables, and the parameters of its rows and columns."""
        for whole in prepared.blocks:
            if (sound := self.columns["status"][whole.tables] != "failed").any():
                block = whole if sound.all() else whole[sound]
                yield block, self.parameters[block.tables].restricted(block.rows, block.columns)

    def row(self, table: int) -> dict[str, Any]:
        """Return one table's columns as plain Python values, with None for null."""
        row = {name: values[table : table + 1].tolist()[0] for name, values in self.columns.items()}
        row = {name: None if value != value else value for name, value in row.items()}
        return row | {name: int(row[name]) for name in NULLABLE_INTEGERS if row[name] is not None}

    def frame(self) -> "pd.DataFrame":
        """Return the columns as the table of `fit_many`."""
        import pandas as pd  # slow to import, and the pipeline's jobs do without it

        integers = {name: pd.array(self.columns[name], "Int64") for name in NULLABLE_INTEGERS}
        return pd.DataFrame(self.columns | integers)
