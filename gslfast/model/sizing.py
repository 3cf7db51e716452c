"""Choose between Newton's method and L-BFGS by a table's size. This module is quick to import."""

MAX_SCORES = 500_000_000  # (n + m)·k: 4 GB for one copy of f and g
MAX_STACKED_CELLS = 2**17  # larger tables gain nothing from being fitted and measured many at a time

# Newton's cost grows with the cube of the unknowns. At the first limit L-BFGS takes as long. That happens
# only at the second on a table with terms, on one whose scores may run off to infinity, and on one with a
# short side, which leaves the tiles of L-BFGS half empty and has more optima for its few starts to miss.
_NEWTON_LIMIT, _EXTENDED_NEWTON_LIMIT = 1e6, 5e6
_LONGEST_SHORT_SIDE = 36
ROUGH_ZERO_SHARE = 0.05


def iteration_cost(n: int, m: int, k: int) -> float:
    """Return roughly the vector operations in one Newton iteration."""
    n, m, d = max(n, m), min(n, m), min(k + 1, n, m)
    return (m * d) ** 2 * (n * d / 2 + m * d / 6) + n * m * (40 + d**3)


def suits_newton(n: int, m: int, k: int, is_rough: bool = True) -> bool:
    """Say whether Newton's method is quicker than L-BFGS on a table of this size."""
    is_extended = is_rough or min(n, m) <= _LONGEST_SHORT_SIDE
    return iteration_cost(n, m, k) <= (_EXTENDED_NEWTON_LIMIT if is_extended else _NEWTON_LIMIT)
