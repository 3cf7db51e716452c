"""Use an installed gslfast from an empty folder: every tutorial, a project and a module."""

import re
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from importlib.metadata import version
from pathlib import Path

import pandas as pd

import gslfast

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"
MODULE = """
import gslfast
module rc:
    snakefile: gslfast.snakefile()
    config: {"sweeps": {"a": {"family": "uniform", "rows": 4, "columns": 3, "replicates": 5}}}
use rule * from rc as rc_*
"""


def run(*command: str, folder: str = ".") -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def follow(page: Path) -> None:
    """Run its commands and its Python. A block whose first line names a file goes to the project's folder."""
    folder, names = Path(page.stem), {}
    folder.mkdir()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if named := re.match(r"# (Snakefile|\S+\.(?:py|yaml))\n", code):
            with (folder / named[1]).open("a" if named[1] == "Snakefile" else "w", encoding="utf-8") as file:
                file.write(code)
        elif language in ("sh", "console"):
            commands = "\n".join(re.findall(r"^\$ (.*)", code, re.MULTILINE)) or code
            folder = Path(run("bash", "-ec", f"{commands}\npwd", folder=str(folder)).splitlines()[-1])
        elif language == "python":
            with chdir(folder), redirect_stdout(None):
                exec(code, names)


package = Path(gslfast.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()

for page in sorted(TUTORIALS.glob("*.md")):
    follow(page)
assert "The hardest tables" in Path("experiments/bands/results/report.html").read_text("utf-8")

run("gslfast", "init", "project")
run("snakemake", "-n", folder="project")

Path("Snakefile").write_text(MODULE)
run("snakemake", "rc_fits", "-j", "2")
assert len(pd.read_parquet("results/fits.parquet")) == 5

libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "pandas", "snakemake"))
print(f"gslfast works on Python {sys.version.split()[0]} with {libraries}")
