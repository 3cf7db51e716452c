"""The arrays that a descent reads and works in."""

from typing import NamedTuple

import numpy as np

ROWS, COLUMNS = range(2)
# The fields of `Lines.fields`: a line's marginal, the ridge's curvature, and its weight in the gauge.
MASS, RIDGE, GAUGE_WEIGHT = range(3)
# The columns of `Slots.sides`: a side's first bundle, the one after its last, and four counts.
FIRST, END, FREE, FIXED, FEATURES, PAIRS = range(6)
# The points in `Workspace.points`. The anchor is the point at which the blocks were made. From HISTORY on
# come the remembered steps, and then the changes of the gradient along them.
POINT, GRADIENT, TRIAL, TRIAL_GRADIENT, DIRECTION, ANCHOR, HISTORY = range(7)


class Lines(NamedTuple):
    """What a descent knows of each table's rows and columns. Each array is (tables, bundles, ..., 16)."""

    fields: np.ndarray
    regression: np.ndarray  # a line's weight in the regression on each of its side's fixed slots
    features: np.ndarray  # a basis of the scores, orthonormal under the marginal
    null: np.ndarray  # the fit at k = 0, as a point


class Slots(NamedTuple):
    """The meaning of a point's slots. Each array has a first axis of the rows and the columns."""

    first_score: int
    end_score: int
    group: int  # a line's block of the Hessian keeps the covariances within groups of this many slots
    sides: np.ndarray
    free: np.ndarray  # the slots that are fitted, with the intercept first
    fixed: np.ndarray  # the slots of the constant and the covariates
    pairs: np.ndarray  # (2, pairs, 2): the two slots of each entry of a block


class Workspace(NamedTuple):
    """The memory of one descent. It holds all that a later call needs to go on."""

    points: np.ndarray  # (HISTORY + 2 · memory, bundles, slots, 16)
    blocks: np.ndarray  # (bundles, pairs, 16): each line's factored block of the Hessian
    reach: np.ndarray  # (bundles, 16): the square of the most that a step may change a line's logits
    variances: np.ndarray  # (2, slots): the mean square of what multiplies each slot of a side
    history: np.ndarray  # (2, memory): each remembered step's curvature, and its share in the direction
    state: np.ndarray
    signals: np.ndarray  # by which threads share a pass
