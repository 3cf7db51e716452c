"""What a table's size costs. Light to import."""

MAX_SCORES = 500_000_000  # (n + m)·k: 4 GB for one copy of f and g
_NEWTON_LIMIT = 5e6


def iteration_cost(n: int, m: int, k: int) -> float:
    """Vector operations in one Newton iteration, roughly."""
    n, m, d = max(n, m), min(n, m), min(k + 1, n, m)
    return (m * d) ** 2 * (n * d / 2 + m * d / 6) + n * m * (40 + d**3)


def suits_newton(n: int, m: int, k: int) -> bool:
    """Newton's cost grows with the cube of the unknowns. Near this limit L-BFGS takes as long."""
    return iteration_cost(n, m, k) <= _NEWTON_LIMIT
