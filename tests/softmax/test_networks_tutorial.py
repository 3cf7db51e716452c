import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

PAGE = Path(__file__).parents[2] / "docs/tutorials/networks.md"


@pytest.mark.filterwarnings("error::gslfast.InputWarning")
def test_the_tutorial_prints_what_it_says_and_finds_the_symmetry(capsys):
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            assert code in capsys.readouterr().out
    p, log_q = names["table"], log_softmax(names["hidden"] @ names["weights"].T + names["bias"], axis=1)
    assert names["network"].kl == pytest.approx((p * (np.log(250 * p) - log_q)).sum())
    assert names["asymmetry"](names["best"]) < 1e-6
