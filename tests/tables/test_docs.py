import inspect
import re
from pathlib import Path

from gslfast import read_table
from gslfast.common.options import Options
from gslfast.tables.options import ReadOptions, SheetOptions

PAGE = (Path(__file__).parents[2] / "docs" / "your-data.md").read_text(encoding="utf-8")


def test_the_examples_hold(read, tmp_path, monkeypatch):
    files = re.findall(r"\(`(\w+\.csv)`\).*?```csv\n(.*?)```", PAGE, re.DOTALL)
    assert len(files) == 4
    for _, text in files[:3]:
        assert read(text).values.tolist() == [[1, 3], [2, 0]]
    for name, text in files:
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})


def test_every_option_is_documented_and_has_a_name_of_its_own():
    names = list(ReadOptions.model_fields)
    assert set(names) <= set(re.findall(r"(?m)^\| `(\w+)` \|", PAGE))
    assert {"path", *names, "unknown"} == set(inspect.signature(read_table).parameters)
    assert all(f"`{name}`" in PAGE for name in SheetOptions.model_fields.keys() - {"path"})
    assert not set(names) & set(Options.model_fields)
