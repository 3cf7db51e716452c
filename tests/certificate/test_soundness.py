"""Run a small seeded part of the soundness benchmark."""

import numpy as np
import pytest

from benchmarks import certificate_soundness as soundness
from gslfast.solvers.certificate import thorough


@pytest.mark.parametrize("kind", soundness.KINDS)
@pytest.mark.parametrize(
    ("proof", "tables", "batch"), [("quick", 200, 20), ("thorough", 6, 2), ("ridge", 60, 10)]
)
def test_no_false_claim(kind, proof, tables, batch, monkeypatch):
    monkeypatch.setattr(thorough, "WORK", thorough.WORK // 50)
    total = soundness.run(kind, tables, proof, seed=1, batch=batch)
    assert total["tables certified"] > 0
    assert total["points known to be worse"] > 0
    assert [total[fault] for fault in soundness.FAULTS] == [0, 0]


def test_the_check_catches_a_certificate_that_trusts_every_point(monkeypatch):
    def trusting(problems, parameters, thorough):
        return np.ones(len(problems.p), bool), soundness.objective_of(problems, parameters)

    monkeypatch.setattr(soundness, "certify", trusting)
    total = soundness.run("dirichlet", 20, "quick", seed=1, batch=20)
    assert all(total[fault] > 0 for fault in soundness.FAULTS)
