"""How often the bootstrap's 95% intervals and ellipses hold the truth.

Each fit below stands for a population. Samples of its table's size are drawn from its Q, and each is fitted
and bootstrapped as a user's table would be.
"""

import argparse
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

import gslfast
from benchmarks.reporting import markdown, report
from gslfast.result.data import total
from gslfast.result.views import confidence_ellipses

SCORES = ("f", "mu", "g", "nu")
EXAMPLES = Path(gslfast.__file__).parent / "data"
CASES = [
    ("mental_health", 1, {}),
    ("caith", 2, {}),
    ("hair_eye", 1, {}),
    ("occupational_status", 1, {"exclude": "diagonal"}),
]


def coverage(truth: gslfast.Fit, samples: int, replicates: int) -> dict[str, float]:
    """The share of intervals, of each kind, that hold the true value."""
    random, q, held = np.random.default_rng(0), truth.joint().to_numpy(), defaultdict(list)
    for sample in range(samples):
        counts = random.multinomial(round(total(truth)), q.ravel() / q.sum()).reshape(q.shape)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gslfast.InputWarning)
            fit = gslfast.fit(counts, truth.k, **vars(truth.options))
            errors = gslfast.bootstrap(fit, replicates, seed=sample) if fit.status == "converged" else None
        if errors is None:
            held["phi"] += [False] * truth.k
            continue
        held["phi"] += list((errors.phi["low"] <= truth.phi) & (truth.phi <= errors.phi["high"]))
        signs = np.sign((fit.f.to_numpy() * truth.f.to_numpy()).sum(axis=0))
        for name in SCORES:
            true = getattr(truth, name).to_numpy() * signs
            low, high = (getattr(errors, name).xs(end, axis=1, level=1).to_numpy() for end in ("low", "high"))
            held["f, g" if name in ("f", "g") else "mu, nu"] += list(((low <= true) & (true <= high)).flat)
            if truth.k == 2 and name in ("f", "g"):
                offsets = (true - getattr(fit, name).to_numpy())[:, :, None]
                held["ellipses"] += list(
                    (np.linalg.solve(confidence_ellipses(errors, name, [1, 2]), offsets) ** 2).sum(
                        axis=(1, 2)
                    )
                    <= 1
                )
    return {name: float(np.mean(each)) for name, each in held.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    samples, replicates = (40, 200) if parser.parse_args().quick else (400, 500)
    kinds = ["phi", "f, g", "mu, nu", "ellipses"]

    def row(name: str, k: int, options: dict[str, str]) -> list[object]:
        shares = coverage(gslfast.fit(EXAMPLES / f"{name}.csv", k, **options), samples, replicates)
        return [
            ", ".join([name, *options.values()]),
            k,
            *(f"{shares[kind]:.1%}" if kind in shares else "" for kind in kinds),
        ]

    header = [f"table: {samples} samples, {replicates} replicates each", "k", *kinds]
    report("bootstrap_coverage", markdown(header, (row(*case) for case in CASES)))


if __name__ == "__main__":
    main()
