"""The examples of docs/studies.md, through real Snakemake."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from gslfast.studies.registry import PAPER_ORDER, built_in, study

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


def jobs(folder, config, *arguments):
    """Run the workflow, and give the study jobs that it ran."""
    command = [
        sys.executable,
        "-m",
        "snakemake",
        *arguments,
        "-s",
        ROOT / "Snakefile",
        "-j2",
        "--configfile",
        config,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return set(re.findall(r"rule (study|draw|judge|write_report):", done.stdout + done.stderr))


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def test_the_worked_example_runs_and_repeats_only_what_changed(folder):
    module, results = folder / "mine" / "bands.py", folder / "results"
    assert jobs(folder, "mine.yaml") == {"study", "draw", "judge", "write_report"}
    [claim] = pd.read_parquet(results / "claims.parquet").to_dict("records")
    assert (claim["claim"], claim["cases"], claim["holds"]) == ("bands", 400, True)
    page = (results / "report.html").read_text("utf-8")
    assert page.index('id="claims"') < page.index("<img") < page.index("Sweep: bands") < page.index("<pre>")
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert jobs(folder, "mine.yaml") == set()

    edit(module, 'marker="o"', 'marker="s"')
    assert jobs(folder, "mine.yaml", "-n") == {"draw", "write_report"}
    edit(module, 'marker="s"', 'marker="o"')
    edit(module, "tolerance=0.75", "tolerance=0.01")
    edit(module, "One dimension", "<b>E_k^X</b> dimension")
    assert jobs(folder, "mine.yaml") == {"judge", "write_report"}
    page = (results / "report.html").read_text("utf-8")
    assert "0 of 1 hold; failed: bands" in page and "FAILS" in page and "<b>" not in page
    assert "&lt;b&gt;E<sub>k</sub><sup>X</sup>" in page

    edit(folder / "mine" / "banded.py", "gamma(20", "gamma(30")
    assert "study" in jobs(folder, "mine.yaml", "-n")
    assert "study" not in jobs(folder, "mine.yaml", "-n", "--config", "keep_old_results=True")

    edit(folder / "mine.yaml", "studies:\n  - mine/bands.py: {replicates: 100}\n", "")
    assert jobs(folder, "mine.yaml", "--config", "keep_old_results=True") == {"judge", "write_report"}
    page = (results / "report.html").read_text("utf-8")
    assert "tests no claim" in page and "Sweep: bands" in page
    assert pd.read_parquet(results / "claims.parquet").empty


def test_a_dropped_study_comes_back_without_running_and_the_end_names_failures(folder):
    def run(studies, succeeds=True):
        (folder / "own.yaml").write_text(f"output: kept\nstudies: {studies}")
        command = [sys.executable, "-m", "snakemake", "claims", "-j2", "--configfile", "own.yaml"]
        command += ["-s", ROOT / "Snakefile"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stderr

    (folder / "tally.py").write_text(
        "import pandas\nfrom gslfast.studies import Check\n"
        "def run(settings, lab):\n    open('runs', 'a').write('x')\n    return pandas.DataFrame({'a': [2]})\n"
        "def check(frame):\n    return [Check('a', frame.a, 1)]\n"
        "def draw(frame, figure): ...\n"
    )
    (folder / "broken.py").write_text(
        "def run(settings, lab):\n    1 / 0\ndef check(frame): ...\ndraw = check"
    )
    first = run("[tally.py]")
    assert "1 study to run" in first and "0 of 1 claims hold; failed: tally" in first
    assert "logs/study/broken.log: ZeroDivisionError" in run("[broken.py]", succeeds=False)
    assert not (folder / "kept" / "studies" / "tally.parquet").exists()
    again = run("[tally.py]")
    assert "to run" not in again and "failed: tally" in again
    assert (folder / "runs").read_text() == "x"


def test_sizes_and_own_tables_reach_the_studies(folder):
    (folder / "bad.csv").write_text("x,a,b\nr,1,oops\ns,3,4\n")
    with (folder / "sizes.yaml").open("a") as config:
        config.write("  bad: {path: bad.csv, k: 1}\n")
    jobs(folder, "sizes.yaml")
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


@pytest.mark.parametrize("name", sorted(set(built_in()) - {"certificate"}))
def test_the_documented_defaults_are_the_real_ones(name):
    [row] = re.findall(rf"^\| `{name}` \|.*", PAGE.partition("## The measurements")[0], re.MULTILINE)
    stated = yaml.safe_load("\n".join(re.findall(r"`(\w+: [^`]+)`", row)))
    assert study(name, stated).settings == study(name).settings
    assert study(name).is_claim == (name in PAPER_ORDER)
