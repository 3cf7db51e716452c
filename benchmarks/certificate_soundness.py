"""Try to break the certificate: `python -m benchmarks.certificate_soundness [--quick] [--tables N]`.

Heavy multistart gives each table's best value. The proofs are then handed every point that it passed.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.reporting import report
from gslfast.common.options import Options
from gslfast.families import sample
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.solvers.certificate import certify
from gslfast.solvers.certificate import thorough as thorough_proof
from gslfast.solvers.clock import Clock
from gslfast.solvers.small.descent import SmallDescent

KINDS = ("dirichlet", "planted", "counts", "near ties", "tiny cells", "excluded")
PROOFS = ("quick", "thorough", "ridge")
FAULTS = ("false certificates", "bounds above a value reached")
STARTS = 48
_ROUNDING = 1e-13  # in this module's own kl


def draw(rng: np.random.Generator, kind: str, tables: int, longest: int) -> tuple[Problems, int]:
    """Tables of one random shape with no empty row or column, and a k for them."""
    n, m = (int(side) for side in rng.integers(3, longest + 1, 2))
    m = n if kind in ("near ties", "excluded") else m
    k = int(min(rng.choice([0, 1, 2, 3, 4], p=[0.03, 0.52, 0.27, 0.12, 0.06]), n - 2, m - 2))
    seed, concentration = int(rng.integers(2**31)), float(rng.choice([0.3, 1, 3, 10, 100, 1000]))
    if kind == "planted" or (kind == "counts" and rng.random() < 0.7):
        samples = int(n * m * 10 ** rng.uniform(*((0.7, 2) if kind == "counts" else (2, 5))))
        keys = {"rank": int(rng.integers(1, 4)), "strength": rng.uniform(0.1, 1.2)}
        p = sample("planted", (n, m), tables, seed=seed, samples=samples, **keys)
    elif kind == "near ties":
        p = sample("diagonal", (n, n), tables, seed=seed, mass=rng.uniform(0.5 / n, 2.5 / n))
        p = p * np.exp(10 ** rng.uniform(-9, -1, (tables, 1, 1)) * rng.normal(size=p.shape))
    else:
        samples = 10 * n * m if kind == "counts" else None
        p = sample("dirichlet", (n, m), tables, seed=seed, samples=samples, concentration=concentration)
    if kind == "tiny cells":
        p = p * np.where(rng.random(p.shape) < 1 / (n * m), 10 ** -rng.uniform(0, 300, p.shape), 1)
    kept = np.broadcast_to(~np.eye(n, m, dtype=bool) | (kind != "excluded"), p.shape)
    p = p * kept
    whole = p.any(axis=1).all(axis=1) & p.any(axis=2).all(axis=1)
    return Problems(p[whole] / p[whole].sum(axis=(1, 2), keepdims=True), kept[whole]), k


def with_ridge(rng: np.random.Generator, problems: Problems, k: int) -> Problems:
    """From too weak to matter up to strong enough for independence, with either kind of weights."""
    weights, tables = rng.choice(["unit", "counts"]), len(problems.p)
    ridge = 10 ** rng.uniform(-4, 0, tables) / (max(problems.shape[1:]) if weights == "unit" else 1)
    return replace(problems, model=Model(k, ridge_weights=weights), total=np.ones(tables), ridge=ridge)


def points(problems: Problems, k: int) -> Parameters:
    """With axes (tables, points): the ends of all starts, then unfinished fits, then saddles."""
    tables, (_, n, m) = np.arange(len(problems.p)), problems.shape
    if n < m:
        return points(replace(problems, p=problems.p.mT, kept=problems.kept.mT), k).transposed()

    def ends(dimensions: int, starts: int, max_iterations: int) -> Parameters:
        options = Options(max_iterations=max_iterations)
        descent = SmallDescent(problems.with_k(dimensions), tables.astype(np.uint64), options, Clock())
        found, reached = descent.explore(tables, range(starts))
        return found.parameters.padded(k)[reached]

    first, *others = [ends(k, STARTS, 300), ends(k, 2, 3), ends(k, 2, 7)]
    others += [ends(lower, 3 if lower else 1, 300) for lower in range(k)]
    return first.map(lambda *arrays: np.concatenate(arrays, axis=1), *others)


def objective_of(problems: Problems, parameters: Parameters) -> np.ndarray:
    """From the definition, in extended precision where the machine has it."""
    a, b, f, g = (getattr(parameters, name).astype(np.longdouble) for name in "abfg")
    theta = np.where(problems.kept, a[:, :, None] + b[:, None] + f @ g.transpose(0, 2, 1), -1e30).astype(
        float
    )
    with np.errstate(all="ignore"):
        theta -= theta.max(axis=(1, 2), keepdims=True)
        theta -= np.log(np.exp(theta).sum(axis=(1, 2), keepdims=True))
        kl = np.where(problems.p > 0, problems.p * (np.log(problems.p) - theta), 0).sum(axis=(1, 2))
    return np.where(np.isnan(kl), np.inf, kl) + _penalty(problems, (f @ g.mT).astype(float))


def _penalty(problems: Problems, products: np.ndarray) -> np.ndarray:
    """The nuclear norm of the weighted and centred f·g, times the ridge."""
    if problems.model.ridge_weights is None:
        return np.zeros(len(products))
    weights = [problems.p.sum(axis=axis, keepdims=True) for axis in (2, 1)]
    rows, columns = weights if problems.model.ridge_weights == "counts" else map(np.ones_like, weights)
    centred = np.nan_to_num(products, posinf=1e100, neginf=-1e100)
    for side, axis in ((rows, 1), (columns, 2)):
        centred -= (centred * side).sum(axis=axis, keepdims=True) / side.sum(axis=axis, keepdims=True)
    return problems.ridge * np.linalg.norm(np.sqrt(rows * columns) * centred, "nuc", axis=(1, 2))


def trial(problems: Problems, k: int, thorough: bool) -> Counter:
    """Counts of what was tried and what went wrong. `thorough` gets the best point and the runner-up."""
    candidates = points(problems, k)
    tables, each = candidates.a.shape[:2]
    table = np.repeat(np.arange(tables), each)
    flat = candidates.map(lambda part: part.reshape(tables * each, *part.shape[2:]))
    kl = objective_of(problems[table], flat)
    best = kl.reshape(tables, each).min(axis=1)[table]
    worse = kl > best + OPTIMALITY_TOLERANCE + _ROUNDING
    if thorough:
        picks = [
            np.where(wanted, kl, np.inf).reshape(tables, each).argmin(axis=1) for wanted in (True, worse)
        ]
        chosen = np.unique(np.arange(tables) * each + picks)
        table, flat, best, worse = table[chosen], flat[chosen], best[chosen], worse[chosen]
    certified, bound = certify(problems[table], flat, thorough=thorough)
    return Counter(
        {
            "tables": tables,
            "tables certified": len(set(table[certified])),
            "points": len(table),
            "points known to be worse": int(worse.sum()),
            FAULTS[0]: int((certified & worse).sum()),
            FAULTS[1]: int((~((bound >= 0) & (bound <= best + _ROUNDING))).sum()),
        }
    )


def run(kind: str, tables: int, proof: str, seed: int, batch: int) -> Counter:
    rng = np.random.default_rng([seed, KINDS.index(kind), PROOFS.index(proof)])
    thorough = proof == "thorough"
    total: Counter = Counter()
    while total["tables"] < tables:
        # One batch in ten is wider. Those are slow, and so smaller.
        wide = rng.random() < 0.1
        longest = (10 if wide else 5) if thorough else (20 if wide else 9)
        problems, k = draw(rng, kind, max(1, batch // 5) if wide else batch, longest)
        if len(problems.p):
            total.update(trial(with_ridge(rng, problems, k) if proof == "ridge" else problems, k, thorough))
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a hundredth of the tables")
    parser.add_argument("--tables", type=int, default=100_000, help="for the quick proof")
    parser.add_argument("--thorough-tables", type=int, default=1_500)
    parser.add_argument("--ridge-tables", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    thorough_proof.WORK //= 20  # many short searches test more than a few long ones
    lines, faults = [], 0
    for proof, tables, batch in (
        ("quick", arguments.tables, 100),
        ("thorough", arguments.thorough_tables, 5),
        ("ridge", arguments.ridge_tables, 100),
    ):
        for kind in KINDS if tables else ():
            share = tables / len(KINDS) / (100 if arguments.quick else 1)
            total = run(kind, share, proof, arguments.seed, batch)
            if not lines:
                lines += [f"| proof | kind | {' | '.join(total)} |", "|---" * (len(total) + 2) + "|"]
            lines.append(f"| {proof} | {kind} | {' | '.join(f'{count:,}' for count in total.values())} |")
            faults += sum(total[fault] for fault in FAULTS)
    report("certificate_soundness", lines)
    raise SystemExit(f"{faults} faults" if faults else 0)


if __name__ == "__main__":
    main()
