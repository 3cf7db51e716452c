"""The chance that every start missed the best optimum, estimated from where they ended."""

import numpy as np

# Fits that run off to infinity stop at slightly different values, which are not different optima.
_SAME_KL, _SAME_SHARE, _ROUNDING = 2e-6, 1e-4, 1e-12


def miss_chance(
    kl: np.ndarray, valid: np.ndarray | None = None, has_zeros: np.ndarray | bool = False
) -> np.ndarray:
    """One chance per table, from `kl` (tables, starts). Starts that are not `valid` or finite do not count.

    With w distinct values in s starts the odds are 0.6 (w − ½) / (s (s + 1)), and ten times that for a table
    with zeros, whose best fit can lie at infinity in a tiny basin. See docs/certificate.md.
    """
    usable = np.isfinite(kl) if valid is None else np.isfinite(kl) & valid
    ordered = np.sort(np.where(usable, kl, np.nan), axis=1)
    apart = np.minimum(_SAME_KL, _SAME_SHARE * ordered[:, 1:]) + _ROUNDING
    novelty = np.where(has_zeros, 6.0, 0.6) * (0.5 + (np.diff(ordered, axis=1) > apart).sum(axis=1))
    starts = usable.sum(axis=1)
    return novelty / (novelty + starts * (starts + 1))
