import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_examples_print_what_the_page_says(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    code = "".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text("utf-8"), re.DOTALL)
    )
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE)
