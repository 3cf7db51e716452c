"""The examples of docs/studies.md, through real Snakemake."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from gslfast.studies.registry import built_in, load_study

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "studies.md").read_text("utf-8")
BLOCKS = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine").mkdir()
    for block in BLOCKS:
        if named := re.match(r"# (\S+)\n", block):
            (tmp_path / named[1]).write_text(block, "utf-8")
    return tmp_path


def snakemake(folder, config, *arguments):
    """Run the workflow, and give what it printed."""
    command = [sys.executable, "-m", "snakemake", *arguments, "-s", ROOT / "Snakefile", "-j2"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [*command, "--configfile", config], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def jobs(folder, config, *arguments):
    return set(
        re.findall(r"rule (study|draw|judge|write_report):", snakemake(folder, config, "-p", *arguments))
    )


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def test_the_worked_example_runs_and_repeats_only_what_changed(folder):
    module, results = folder / "mine" / "bands.py", folder / "results"
    assert jobs(folder, "mine.yaml") == {"study", "draw", "judge", "write_report"}
    [claim] = pd.read_parquet(results / "claims.parquet").to_dict("records")
    assert (claim["claim"], claim["cases"], claim["holds"]) == ("bands", 400, True)
    page = (results / "report.html").read_text("utf-8")
    assert page.index("What was found") < page.index("<nav>") < page.index('id="claims"') < page.index("<img")
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r'id="(.*?)"', page))
    assert page.count("<img") == len(re.findall(r"<figcaption>\w", page)) > 1

    edit(module, "tolerance=0.75", "tolerance=0.01")
    edit(module, "One dimension", "<b>E_k^X</b> dimension")
    assert jobs(folder, "mine.yaml") == {"judge", "write_report"}
    page = (results / "report.html").read_text("utf-8")
    assert "0 of 1 hold; failed: bands" in page and "FAILS" in page and "<b>" not in page
    assert "&lt;b&gt;E<sub>k</sub><sup>X</sup>" in page

    edit(module, 'marker="o"', 'marker="s"')
    assert jobs(folder, "mine.yaml", "-n") == {"draw", "write_report"}


def test_a_dropped_study_comes_back_without_running_and_the_end_names_failures(folder):
    def run(studies):
        (folder / "own.yaml").write_text(f"studies: {studies}")
        return snakemake(folder, "own.yaml", "claims")

    for name in ("tally", "other"):
        (folder / f"{name}.py").write_text(
            "import pandas\nfrom gslfast.studies import Check\n"
            f"def run(settings, lab):\n    open('runs', 'a').write('{name} ')\n"
            "    return pandas.DataFrame({'a': [2]})\n"
            "def check(frame):\n    return [Check('a', frame.a, 1)]\n"
            "def draw(frame, figure): ...\n"
        )
    assert "0 of 1 claims hold; failed: tally" in run("[tally.py]")
    run("[other.py]")
    assert not (folder / "results" / "studies" / "tally.parquet").exists()
    assert "failed: tally" in run("[tally.py]")
    assert (folder / "runs").read_text() == "tally other "


def test_sizes_and_own_tables_reach_the_studies(folder):
    (folder / "bad.csv").write_text("x,a,b\nr,1,oops\ns,3,4\n")
    with (folder / "sizes.yaml").open("a") as config:
        config.write("  bad: {path: bad.csv, k: 1}\n")
    snakemake(folder, "sizes.yaml", "claims", "results/figures/studies/bottleneck.png")
    claims = pd.read_parquet(folder / "results" / "claims.parquet")
    assert claims[["claim", "cases", "holds"]].values.tolist() == [
        ["lemma_3", 4000, True],
        ["theorem_2", 100, True],
    ]
    own = (
        pd.read_parquet(folder / "results" / "studies" / "bottleneck.parquet")
        .set_index(["source", "k"])
        .sort_index()
    )
    # The deviance that R's gnm reaches on caith, whose total is 5,387.
    assert 2 * 5387 * own.kl["eyes"].loc[1] == pytest.approx(64.62236371, rel=1e-6)
    assert own.status["bad"].loc[1] == "failed"


def test_the_python_example_runs():
    exec(BLOCKS[-1], {})


@pytest.mark.parametrize("name", built_in())
def test_the_documented_defaults_are_the_real_ones(name):
    [row] = re.findall(rf"^\| `{name}` \|.*", PAGE.partition("## The measurements")[0], re.MULTILINE)
    stated = yaml.safe_load("\n".join(re.findall(r"`(\w+: [^`]+)`", row)))
    assert load_study(name, stated).settings == load_study(name).settings
    common = {"replicates": 1000, "shapes": ["8x6"], "k": [1, 2]}
    defaults = load_study(name).settings.model_dump(mode="json")
    assert {key for key in common if defaults.get(key, common[key]) != common[key]} <= set(stated)
    assert load_study(name).is_claim == (PAGE.index(row) < PAGE.index("| study | what it measures"))
