"""Define the ridge penalty on the scores."""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.common.records import PerTable
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters

# A strength of 1 already shrinks every table's scores to 0, under any weights, so this cap changes no fit.
_MAX_STRENGTH = 4.0


@dataclass
class Ridge(PerTable):
    """The penalty strength/2 · (Σ rows(x) ‖f(x)‖² + Σ columns(y) ‖g(y)‖²)."""

    strength: np.ndarray  # (tables,)
    rows: np.ndarray  # (tables, n): the weights
    columns: np.ndarray
    weights: str  # the gauge in which the penalty is least
    model: Model

    @classmethod
    def of(
        cls, strength: np.ndarray, rows: np.ndarray, columns: np.ndarray, weights: str, model: Model
    ) -> "Ridge":
        """Make the penalty from the marginals, and the kind of weights to make of them."""
        groups = model.predictor.groups if model.terms else None
        most = _MAX_STRENGTH if groups is None else _MAX_STRENGTH * groups.count  # they share the weight
        return cls(np.minimum(strength, most), *model.score_weights(rows, columns, weights), weights, model)

    @property
    def curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the penalty's second derivative by each row's scores, and by each column's."""
        return self.strength[:, None] * self.rows, self.strength[:, None] * self.columns

    def balanced(self, parameters: Parameters) -> tuple[Parameters, np.ndarray]:
        """Return, of all the parameters with the same Q, those with the least penalty; and that penalty."""
        least, phi = self.model.gauge(parameters, self.rows, self.columns, self.weights)
        # The root of a φ that is only rounding would be large enough to show in the residuals.
        used = (phi > 1e-14 * phi.max(axis=1, keepdims=True, initial=0))[:, None]
        return replace(least, f=least.f * used, g=least.g * used), self.strength * phi.sum(axis=1)
