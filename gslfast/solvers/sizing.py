"""Which solver a table's size calls for, and what its steps cost. Light to import."""

TYPICAL_STARTS = 32
# Newton's cost grows with the cube of the unknowns. Near here the two solvers take equally long.
_NEWTON_LIMIT = 5e6


def iteration_cost(n: int, m: int, k: int) -> float:
    """Vector operations in one Newton iteration, roughly."""
    n, m, d = max(n, m), min(n, m), k + 1
    return (m * d) ** 2 * (n * d / 2 + m * d / 6) + n * m * (40 + d**3)


def is_small(n: int, m: int, k: int, equal_scores: bool = False) -> bool:
    """Whether the table is fitted as a dense array. At a saturating k that is no larger than the scores."""
    return equal_scores or k >= min(n, m) - 1 or iteration_cost(n, m, k) <= _NEWTON_LIMIT
