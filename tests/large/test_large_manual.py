import re
from pathlib import Path


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "large-tables.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["later"].status == "converged"
    assert abs(names["later"].kl - names["fit"].kl) < 1e-9
    assert names["later"].trace["kl"].is_monotonic_decreasing
