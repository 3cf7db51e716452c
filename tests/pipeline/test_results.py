"""What one run's files hold, against NumPy, pandas and the Python API."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import gslfast
from gslfast.families import sample
from gslfast.pipeline import upkeep
from gslfast.pipeline.config.reading import read_yaml

COUNTS = np.array([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]])
ODD = 'l\'été "a/b" $(touch hacked); {x}'
SMALL = "family: dirichlet, concentration: 4, shapes: 4x3"
CONFIG = f"""
seed: 1
output: my résultats
batch_seconds: 1000
metrics: m.py
sweeps:
  007: {{family: [dirichlet, uniform, planted, zipf, independent], shapes: 4x3, replicates: 10, k: [0, 1]}}
  no: {{family: diagonal, mass: 0.4, rows: 4, samples: [null, 1e5], smoothing: 1e-3}}
  ? {ODD}
  : {{family: uniform, shapes: 3x3}}
  counts: {{{SMALL}, samples: [6, 300], replicates: 20, ridge: [0, 2]}}
  few: {{{SMALL}, samples: 14, k: 0, replicates: 40}}
  clumped: {{{SMALL}, samples: 300, sample_dispersion: [0, 0.5], replicates: 20}}
  binomial: {{{SMALL}, samples: 300, sample_dispersion: 0.5, replicates: 20,
             likelihood: negative_binomial, dispersion: 0.5}}
  loose: {{family: planted, rank: 4, shapes: 70x60, k: 3, tolerance: 1e-3}}
  rough: {{family: dirichlet, concentration: [1, 4], shapes: 8x6, k: [0, 1], replicates: 150,
          starts: [null, 1]}}
  shrunk: {{family: dirichlet, shapes: 8x6, replicates: 300, ridge: 0.02}}
  terms: {{family: planted, rows: 5, samples: 1e4, replicates: 3,
          cell_covariates: [[uniform], [uniform, diagonal]]}}
tables:
  mental_health: {{example: mental_health, analysis: true}}
  2024: {{example: caith, smoothing: [0, 0.01], new_rows: new.csv, k: 0}}
  all: {{path: "data/*"}}
  masks: {{path: "t [1].txt", delimiter: "!", k: 0, starts: 3,
          exclude: [null, diagonal, [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]]}}
  sparse: {{path: sparse.npz, k: 0}}
  jobs: {{example: occupational_status, cell_covariates: uniform, exclude: diagonal, k: 0}}
  equal: {{example: occupational_status, equal_scores: true, exclude: diagonal}}
  picked: {{path: long.csv, variables: [row, column, n], where: {{unit: Number}}, k: 0, offset: o.npy,
           row_covariates: {{path: sheet.csv, columns: run, factors: run}}}}
  chosen: {{example: hair_eye, ridge: auto}}
figures:
  gap: {{experiment: counts, x: samples, y: kl_to_truth, where: {{ridge: 0}}, statistic: mean,
        reference: df/(2N), xscale: linear, yscale: log, ylim: [1e-6, 1],
        ylabel: "nats, $N$ and $^$", size: [5, 3]}}
"""
METRICS = """from numpy import log, nansum
def own_kl(fits):
    return nansum(fits.p * log(fits.p / fits.q), axis=(1, 2))
def top(fits):
    return fits.phi[:, 0]
def size(fits):
    return fits.total
def _helper(): ...
"""


def write_counts(path, counts=COUNTS, **keywords):
    pd.DataFrame(counts, list("abcd"), list("wxyz")).to_csv(path, **keywords)


@pytest.fixture(scope="module")
def run(new_project):
    project = new_project("a project's folder")
    project.results = project.folder / "my résultats"
    project.write("m.py", METRICS)
    project.write("new.csv", ",fair,red,medium,dark,Black\nhazel,9,2,30,25,2\n")
    project.write("data/broken.csv", ",x,y\na,1,two\nb,3,4\n")
    (project.folder / "data" / "gone.csv").symlink_to("nowhere")
    write_counts(project.folder / "data" / "a.csv")
    write_counts(project.folder / "data" / "it's `a` $\\frac$ {é}.csv", COUNTS.T)
    write_counts(project.folder / "t [1].txt", sep="!")
    cells = pd.DataFrame(COUNTS, list("abcd"), list("wxyz")).stack().rename_axis(["row", "column"])
    units = pd.concat({"Number": cells, "Rate": cells / 7}, names=["unit"])
    units.rename("n").to_csv(project.folder / "long.csv")
    project.write("sheet.csv", "site,run,depth\nd,3,1\nc,2,5\nb,1,2\na,1,7\n")
    np.save(project.folder / "o.npy", np.eye(4))
    band = scipy.sparse.eye_array(400) + scipy.sparse.eye_array(400, k=1)
    scipy.sparse.save_npz(project.folder / "sparse.npz", band.tocsr())
    project.configure(CONFIG)
    project.first_printed = project.snakemake(jobs=16)
    return project


@pytest.fixture(scope="module")
def fits(run):
    return run.read()


def of(frame, experiment):
    return frame[frame.experiment == experiment].reset_index(drop=True)


def test_a_config_runs_its_own_experiments_and_no_others(run, fits):
    counts = fits.experiment.value_counts()
    assert counts[["007", "no", ODD, "2024", "all"]].tolist() == [100, 2, 1, 2, 4] and len(counts) == 20
    assert not (run.folder / "hacked").exists()
    converged = fits.query("status == 'converged' and tolerance == 1e-9")
    assert converged.pythagorean_residual.abs().max() <= 1e-9
    assert of(fits, "007").query("family == 'planted' and k == 1").kl.max() < 1e-12
    assert set(fits.query("family == 'independent'").pmi_rank) == {0}


def test_a_run_prints_few_lines_and_names_the_failures(run):
    assert "failed: data/broken.csv" in run.first_printed
    assert run.first_printed.count("in the metric top") == 1
    assert len(run.first_printed.splitlines()) < 25


@pytest.mark.parametrize("ridge", [0, 2])
def test_rows_are_those_of_fit_many(fits, ridge):
    tables = sample("dirichlet", (4, 3), 20, seed=1, samples=300, concentration=4)
    expected = gslfast.fit_many(tables, 1, seed=1, ridge=ridge)
    rows = of(fits, "counts").query(f"samples == 300 and ridge == {ridge}").reset_index(drop=True)
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_dtype=False, check_exact=True)
    assert set(rows.requested_ridge.astype(float)) == {ridge} and set(rows.requested_dispersion) == {0}


def test_a_sweep_takes_the_likelihood(fits):
    tables = sample("dirichlet", (4, 3), 20, seed=1, samples=300, sample_dispersion=0.5, concentration=4)
    expected = gslfast.fit_many(tables, 1, seed=1, likelihood="negative_binomial", dispersion=0.5)
    rows = of(fits, "binomial")
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_dtype=False, check_exact=True)


def test_a_sweep_takes_the_tolerance(fits):
    """Only a large table stops early. Newton's method, on a small one, goes on to rounding error."""
    exact = gslfast.fit_many(sample("planted", (70, 60), 1, seed=1, rank=4), 3, seed=1).iloc[0]
    row = of(fits, "loose").iloc[0]
    assert row.status == "converged" and 1e-9 < row.stationarity_residual <= 1e-3
    assert row.iterations < exact.iterations


def test_a_table_takes_where_a_sample_sheet_and_an_offset(fits):
    """The factor gives the rows c and d a level each, so only the 2×4 table of a and b is left to fit."""
    counts, fitted = COUNTS[:2], np.exp(np.eye(2, 4))
    for _ in range(200):
        fitted *= counts.sum(1, keepdims=True) / fitted.sum(1, keepdims=True)
        fitted *= counts.sum(0) / fitted.sum(0)
    row = of(fits, "picked").iloc[0]
    assert (row.deviance, row.df) == (pytest.approx(2 * np.sum(counts * np.log(counts / fitted))), 3)


def test_an_edit_to_a_sample_sheet_makes_its_fit_new(run, copy_of):
    project = copy_of(run)
    project.edit("sheet.csv", "d,3", "d,2")
    jobs = project.planner(read_yaml(project.folder / "config.yaml")).plan.jobs["solve"].values()
    assert sum(job.cost.new_fits for job in jobs if not Path(job.file).exists()) == 1


def test_a_figure_that_was_edited_by_hand_is_kept_when_its_sweep_goes(run, copy_of, sweep):
    project = copy_of(run)
    (project.results / "figures" / "sweep_007.png").write_text("edited")
    planner = project.planner(sweep() | {"output": project.results.name})
    upkeep.write_job_files(planner, [])
    assert [path.read_text() for path in project.results.glob("figures/*")] == ["edited"]


def test_coefficients_are_those_of_fit_many_and_of_fit(run, fits):
    tables = sample("planted", (5, 5), 3, seed=1, samples=10_000)
    for covariates in (["uniform"], ["uniform", "diagonal"]):
        expected = gslfast.fit_many(tables, 1, seed=1, cell_covariates=covariates).filter(like="[")
        rows = fits[fits.cell_covariates == json.dumps(covariates)]
        np.testing.assert_array_equal(rows[expected.columns], expected)
    assert of(fits, "terms")["se[diagonal]"].isna().sum() == 3
    saved = gslfast.load_fit(run.results, "jobs", 0).coefficients.loc["uniform"]
    assert of(fits, "jobs").loc[0, ["coefficient[uniform]", "se[uniform]"]].tolist() == saved.tolist()
    assert of(run.read("summary"), "jobs")["coefficient[uniform]_median"][0] == saved.estimate


def test_sample_dispersion_is_an_axis_and_leaves_the_tables_at_0_alone(fits):
    rows = of(fits, "clumped")
    plain, clumped = (rows[rows.sample_dispersion == each] for each in (0, 0.5))
    assert plain.table.tolist() == of(fits, "counts").query("samples == 300").table[:20].tolist()
    assert set(plain["size"]) == {300} and clumped["size"].nunique() > 10
    assert clumped.true_mutual_information.tolist() == plain.true_mutual_information.tolist()


def test_fits_are_compared_with_the_distribution_behind_them(run, fits):
    truths = sample("dirichlet", (4, 3), 20, seed=1, concentration=4)
    rows = of(fits, "counts").query("replicate < 8 and ridge == 0 and (samples > 6 or kl_to_truth > 1e300)")
    assert np.isinf(rows.kl_to_truth).any() and np.isfinite(rows.kl_to_truth).any()
    for row in rows.itertuples():
        p, q = truths[int(row.replicate)], gslfast.load_fits(run.results, rows.loc[row.Index]).q[0]
        with np.errstate(divide="ignore"):
            assert row.kl_to_truth == pytest.approx((p * np.log(p / q)).sum())
        assert row.true_mutual_information == pytest.approx(
            (p * np.log(p / np.outer(p.sum(1), p.sum(0)))).sum()
        )
        assert (row.true_pmi_rank, row.true_interaction_rank) == (3, 2)


def test_the_summary_is_that_of_the_fits(run, fits):
    summary = of(run.read("summary"), "rough").set_index("grid_point")
    for point, rows in of(fits, "rough").groupby("grid_point"):
        row = summary.loc[point]
        assert (row.replicates, row.converged) == (150, (rows.status == "converged").sum())
        assert row.first_start_missed == (rows.first_kl > rows.kl + 1e-7).sum()
        assert [row.kl_q05, row.kl_median, row.kl_q75] == pytest.approx(
            rows.kl.quantile([0.05, 0.5, 0.75]).tolist()
        )
        assert [row.kl_mean, row.kl_se] == pytest.approx([rows.kl.mean(), rows.kl.sem()])
    assert summary.first_start_missed.sum() > 0
    one_start = summary.query("requested_starts == 1 and k == 1")
    assert one_start.first_start_judged.tolist() == one_start.certified.tolist()
    assert (one_start.excess_kl_q95 > 0).any(), "one start and the whole search solve the same problem"


def test_a_median_beside_infinite_values_is_the_usual_one(run, fits):
    values = of(fits, "few").kl_to_truth
    assert np.isinf(values).any() and np.isfinite(values.median())
    assert of(run.read("summary"), "few").kl_to_truth_median[0] == pytest.approx(np.median(values), rel=1e-14)


def test_a_first_start_misses_under_a_ridge_though_its_kl_is_smaller(run, fits):
    gap = of(fits, "shrunk").eval("first_kl - kl")
    assert (gap < -1e-6).any()
    assert of(run.read("summary"), "shrunk").first_start_missed[0] == (abs(gap) > 1e-6).sum()


def test_a_metric_is_a_column_and_its_failure_costs_only_its_value(run, fits):
    assert list(fits.columns[-3:]) == ["own_kl", "top", "size"]
    rows = of(fits, "007")
    np.testing.assert_allclose(rows.own_kl, rows.kl, atol=1e-14)
    assert rows.top.isna().tolist() == (rows.k == 0).tolist() and set(rows["size"]) == {1}
    assert "m.py, line 5: IndexError" in rows.warnings[0]
    assert of(fits, "mental_health").loc[0, ["top", "size"]].tolist() == pytest.approx(
        [0.1664874, 1660], abs=1e-6
    )
    assert of(run.read("summary"), "007").top_median[1] == pytest.approx(rows.top[10:20].median())


def test_an_unreadable_file_is_named_and_costs_the_others_nothing(run, fits):
    rows = of(fits, "all")
    assert rows.status.tolist() == ["converged", "failed", "failed", "converged"]
    assert rows.kl[[0, 3]].tolist() == pytest.approx([0.030548] * 2, abs=1e-6)
    np.testing.assert_array_equal(gslfast.load_fit(run.results, rows.table[3], 1).table, COUNTS.T)
    with pytest.raises(ValueError, match=r"failed.*two"):
        gslfast.load_fit(run.results, "all/data/broken.csv", 1)


def test_tables_take_options_of_reading_and_of_fitting(run, fits):
    rows = of(fits, "masks")
    assert rows.df.tolist() == [9, 5, 5]
    assert rows.kl.tolist()[1:] == pytest.approx([gslfast.fit(COUNTS, 0, exclude="diagonal").kl] * 2)
    assert gslfast.load_fit(run.results, "masks", 0).df == 9
    assert gslfast.load_fit(run.results, "masks", 0, exclude=np.eye(4, dtype=bool), starts=3).df == 5
    with pytest.raises(ValueError, match="there are: k=0"):
        gslfast.load_fit(run.results, "masks", 2)


def test_a_sparse_table_stays_sparse(run, fits):
    fit = gslfast.load_fit(run.results, "sparse", 0)
    assert fit.table.is_sparse
    assert fit.kl == of(fits, "sparse").kl[0] == pytest.approx(np.log(200), rel=1e-2)


@pytest.mark.parametrize(
    ("name", "example", "options"),
    [
        ("equal", "occupational_status", {"equal_scores": True, "exclude": "diagonal"}),
        ("chosen", "hair_eye", {"ridge": "auto"}),
    ],
)
def test_a_stored_fit_is_the_one_that_fit_gives(run, name, example, options):
    table = gslfast.read_table(gslfast.__path__[0] + f"/data/{example}.csv")
    stored, direct = gslfast.load_fit(run.results, name, 1), gslfast.fit(table, 1, seed=1, **options)
    assert (stored.kl, stored.status, stored.ridge) == (direct.kl, direct.status, direct.ridge)
    for field in ("f", "g", "ridge_path"):
        assert getattr(direct, field) is None or getattr(direct, field).equals(getattr(stored, field))
    assert stored.local_optima.kl.tolist() == direct.local_optima.kl.tolist()


def test_the_scores_are_the_published_ones(run):
    scores = run.read("scores").query("table == 'mental_health' and side == 'column'").score.to_numpy()
    np.testing.assert_allclose(
        np.abs(scores) / np.sqrt(0.1664874), [1.6775, 0.1404, 0.1370, 1.4137], atol=1e-4
    )


@pytest.mark.filterwarnings("ignore::gslfast.InputWarning")
def test_any_row_loads_as_a_fit(run, fits):
    for _, row in fits.query("status != 'failed'").groupby(["experiment", "k"]).head(1).iterrows():
        fit = gslfast.load_fit(run.results, row)
        assert (fit.kl, fit.table.shape) == (pytest.approx(row.kl, abs=1e-14), (row.rows, row["columns"]))
    assert gslfast.load_fit(run.results, 2024, 0).kl == of(fits, "2024").kl[0]


@pytest.mark.parametrize("lost", [[], ["tables"], ["tables", "parameters"]])
def test_load_fits_gives_rows_in_their_order_whatever_was_kept(run, fits, tmp_path, lost):
    shutil.copytree(run.results, tmp_path / "copy", ignore=lambda _, names: set(lost) & set(names))
    rows = of(fits, "counts").query("samples == 300").iloc[[33, 2, 19, 2, 20]]
    many, one = gslfast.load_fits(tmp_path / "copy", rows), gslfast.load_fit(tmp_path / "copy", rows.iloc[0])
    np.testing.assert_allclose(np.nansum(many.p * np.log(many.p / many.q), axis=(1, 2)), rows.kl, atol=1e-14)
    np.testing.assert_array_equal(many.truth[2], sample("dirichlet", (4, 3), 20, seed=1, concentration=4)[19])
    for name in ("f", "g", "alpha", "beta", "phi"):
        np.testing.assert_allclose(getattr(many, name)[0], getattr(one, name), atol=1e-12)
    assert len(one.local_optima) == one.optima


def test_load_fits_refuses_a_mix(run, fits):
    with pytest.raises(gslfast.InputError, match="4x3 at k = 0 and 4x3 at k = 1"):
        gslfast.load_fits(run.results, of(fits, "007"))


def test_the_store_opens_in_pandas_and_gives_the_stored_kl(run, fits):
    tables, parameters = (pd.read_parquet(run.results / "store" / name) for name in ("tables", "parameters"))
    rows = (
        of(fits, "007")[["table", "grid_point", "kl"]]
        .merge(tables)
        .merge(parameters, on=["table", "grid_point"])
    )
    assert len(rows) == 100
    for row in rows.itertuples():
        p = row.cells.reshape(4, 3)
        log_q = row.f.reshape(4, row.k) @ row.g.reshape(3, row.k).T + row.a[:, None] + row.b
        assert (p * (np.log(p) - log_q)).sum() == pytest.approx(row.kl, abs=1e-13)


def test_files_say_what_wrote_them(run):
    for path in run.results.rglob("*.parquet"):
        notes = json.loads(pq.read_metadata(path).metadata[b"gslfast"])
        assert (notes["format_version"], notes["version"]) == (3, gslfast.__version__)
        assert path.parent != run.results or notes["seed"] == 1


def test_an_analysis_keeps_its_warnings_in_a_folder_named_by_its_options(run):
    folders = sorted((run.results / "tables").iterdir())
    assert [each.name for each in folders] == ["2024-smoothing-0.0", "2024-smoothing-0.01", "mental_health"]
    assert "'black'" in (folders[0] / "summary.txt").read_text("utf-8")


def test_every_figure_and_log_is_written(run):
    drawn = {path.stem for path in run.results.glob("figures/*.png")}
    assert drawn == {path.stem for path in run.results.glob("figures/*.pdf")}
    assert drawn > {"kl_by_k", "ranks", "residuals", "first_start", "scores", "sweep_007", "sweep_no", "gap"}
    assert all("done in" in path.read_text() for path in run.results.glob("logs/solve/*.log"))
    read = "".join(path.read_text() for path in run.results.glob("logs/sample/*.log"))
    assert "6 rows x 4 columns, total 1,660" in read


def test_every_column_is_described(run):
    page = (Path(__file__).parents[2] / "docs" / "results.md").read_text("utf-8")
    for table in ("fits", "summary", "scores", "timings", "traces"):
        for column in run.read(table).columns.difference(["own_kl", "top", "size"]):
            generic = re.sub(r".*(_q\d+|_median|_mean|_se)$", r"NAME\1", column)
            assert "`" + re.sub(r"\[.*\]", "[NAME]", generic) + "`" in page


def test_an_unchanged_config_runs_no_job_and_changes_nothing(run):
    before = run.snapshot()
    assert "Nothing to be done" in run.snakemake()
    assert run.snapshot() == before


def test_what_is_deleted_is_made_again(run, copy_of):
    project = copy_of(run)
    lost = [project.results / name for name in ("figures/ranks.pdf", "tables/mental_health/k1/rows.csv")]
    for path in lost:
        path.unlink()
    assert "of which 0 are new" in project.snakemake()
    assert all(path.exists() for path in lost)
    assert project.dry_run() == (0, set())
