"""The chance that every start missed the best optimum, estimated from where they ended."""

import numpy as np

_SAME_KL = 1e-9
_PRIOR_OPTIMA = 0.1


def miss_chance(kl: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """For each table, from `kl` (tables, starts). Starts that are not `valid` or not finite do not count."""
    usable = np.isfinite(kl) if valid is None else np.isfinite(kl) & valid
    ordered = np.sort(np.where(usable, kl, np.nan), axis=1)
    starts = usable.sum(axis=1)
    position = np.arange(kl.shape[1])
    opens = np.ones(kl.shape, bool)
    opens[:, 1:] = np.diff(ordered, axis=1) > _SAME_KL
    rank = position - np.maximum.accumulate(np.where(opens, position, 0), axis=1) + 1
    seen = (2 * rank * (position < starts[:, None])).sum(axis=1)
    novelty = (opens.sum(axis=1) - 1 + _PRIOR_OPTIMA) / np.log(starts + 2)
    return novelty / (novelty + seen)
