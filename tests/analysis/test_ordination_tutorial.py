import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/tutorials/ordination.md"


@pytest.mark.filterwarnings("error::gslfast.InputWarning")
def test_the_tutorial_finds_what_it_planted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            assert code in capsys.readouterr().out
    free, sites, tests = names["free"], names["sites"], names["tests"]
    assert names["k"] == 2 and free.dispersion == pytest.approx(0.25, rel=0.25)
    assert abs(free.f[1].corr(sites["moisture"])) > 0.85
    assert abs(free.f[2].corr((sites["grazing"].astype(int) == 2) * 1.0)) > 0.75
    assert tests["moisture"].p_value == tests["grazing"].p_value == 0.001 and tests["pH"].p_value > 0.1
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "ordination.png",
        "constrained.png",
        "species.png",
    }
