"""The commands and examples of the docs run, and print what the docs show."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import gslfast
from gslfast.cli import main
from gslfast.pipeline.config import checked_config

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["tutorials/association-tables.md", "command-line.md", "analysis.md"])
def test_the_page_is_true(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(Path(gslfast.__file__).parent / "data", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "text":
            printed = capsys.readouterr().out
            assert [line for line in code.splitlines() if line not in printed] == []
        elif language == "csv":
            Path("sexes.csv").write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "yaml":
            assert checked_config(yaml.safe_load(code)).analyses["mobility"].options["bootstrap"] == 1000
        else:
            for session in code.split("$ gslfast ")[1:]:
                command, *shown = session.splitlines()
                assert main(shlex.split(command)) == 0
                printed = capsys.readouterr().out
                assert [line for line in shown if line not in printed] == []
