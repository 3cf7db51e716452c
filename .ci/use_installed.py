"""Use an installed gslfast from an empty folder: the API, the command line, a project and a module."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd

import gslfast

GNM_DEVIANCE = 3.570562  # of mental_health at k = 1
CONFIG = """
sweeps: {a: {family: dirichlet, rows: 5, columns: 4, samples: 1e4, replicates: 30, k: [0, 1]}}
tables: {health: {example: mental_health, bootstrap: 50}}
studies: [lemma_3]
"""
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


package = Path(gslfast.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()

table = str(package / "data" / "mental_health.csv")
assert abs(gslfast.fit(table, k=1).deviance - GNM_DEVIANCE) < 1e-5
assert abs(json.loads(run("gslfast", "fit", table, "-k", "1", "--json"))["deviance"] - GNM_DEVIANCE) < 1e-5

run("gslfast", "init", "project")
run("snakemake", "-n", folder="project")
Path("project/config.yaml").write_text(CONFIG)
run("snakemake", "-j", "16", folder="project")
assert pd.read_parquet("project/results/fits.parquet").status.value_counts().sum() == 61
assert pd.read_parquet("project/results/claims.parquet").holds.tolist() == [True]
assert "data:image/png" in Path("project/results/report.html").read_text("utf-8")
assert abs(gslfast.load_fit("project/results", "health", 1).deviance - GNM_DEVIANCE) < 1e-5

Path("Snakefile").write_text(MODULE)
run("snakemake", "rc_fits", "-j", "2")
assert len(pd.read_parquet("results/fits.parquet")) == 5

libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "pandas", "snakemake"))
print(f"gslfast works on Python {sys.version.split()[0]} with {libraries}")
