"""What the Parquet files hold, against NumPy and pandas."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import gslfast
from gslfast.families import sample
from gslfast.pipeline import parquet
from gslfast.pipeline.console import outcome
from gslfast.pipeline.stages import sample as sample_stage

COUNTS = np.array([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]])


def write_counts(path, counts=COUNTS, **keywords):
    pd.DataFrame(counts, list("abcd"), list("wxyz")).to_csv(path, **keywords)


def test_rows_are_those_of_fit_many(project, sweep):
    project.carry_out(sweep(samples=300))
    expected = gslfast.fit_many(
        sample("dirichlet", (4, 3), 20, seed=1, samples=300, concentration=4), 1, seed=1
    )
    pd.testing.assert_frame_equal(
        project.read()[expected.columns], expected, check_dtype=False, check_exact=True
    )


def test_fits_are_compared_with_the_distribution_behind_them(project, sweep):
    project.carry_out(sweep(samples=[6, 5000]))
    truths = sample("dirichlet", (4, 3), 20, seed=1, concentration=4)
    rows = project.read().query("replicate < 8 and (samples > 6 or kl_to_truth > 1e300)")
    assert np.isinf(rows.kl_to_truth).any() and np.isfinite(rows.kl_to_truth).any()
    for row in rows.itertuples():
        p = truths[row.replicate]
        with np.errstate(divide="ignore"), pytest.warns() if np.isinf(row.kl_to_truth) else np.errstate():
            q = gslfast.load_fit(project.results, row.table, 1).joint().to_numpy()
            assert row.kl_to_truth == pytest.approx((p * np.log(p / q)).sum())
        assert row.true_mutual_information == pytest.approx(
            (p * np.log(p / np.outer(p.sum(1), p.sum(0)))).sum()
        )
        assert (row.true_pmi_rank, row.true_interaction_rank) == (3, 2)


def test_the_summary_is_that_of_the_fits(project, sweep, monkeypatch):
    for module in ("parquet", "stages.summarise"):
        monkeypatch.setattr(f"gslfast.pipeline.{module}.GROUP_ROWS", 64)
    project.carry_out(sweep(rows=8, columns=6, concentration=[1, 4], k=[0, 1], replicates=150))
    fits, summary = project.read(), project.read("summary").set_index(["concentration", "k"])
    for point, rows in fits.groupby(["concentration", "k"]):
        row = summary.loc[point]
        assert (row.replicates, row.converged) == (150, (rows.status == "converged").sum())
        assert row.first_start_missed == (rows.first_kl > rows.kl + 1e-7).sum()
        assert [row.kl_q05, row.kl_median, row.kl_q75] == pytest.approx(
            rows.kl.quantile([0.05, 0.5, 0.75]).tolist()
        )
    assert summary.first_start_missed.sum() > 0
    assert fits.table.nunique() == 300
    histograms = project.read("store/histograms")
    assert histograms.query("histogram == 'ranks'")[["x", "y", "count"]].to_numpy().tolist() == [[5, 6, 300]]
    assert histograms.query("histogram != 'ranks'")["count"].sum() == 600


def test_an_unreadable_file_is_named_and_costs_the_others_nothing(project):
    write_counts("a.csv")
    write_counts("c.csv", COUNTS.T)
    (project.folder / "b.csv").write_text(",x,y\na,1,two\nb,3,4\n")
    (project.folder / "d.csv").symlink_to("gone")
    project.carry_out({"tables": {"all": {"path": "*.csv"}}})
    fits = project.read().set_index("table")
    assert fits.status.tolist() == ["converged", "failed", "converged", "failed"]
    assert fits.kl[["all/a.csv", "all/c.csv"]].tolist() == pytest.approx([0.030548] * 2, abs=1e-6)
    assert "two" in fits.error["all/b.csv"]
    assert "2 failed" in outcome(project.plan) and "failed: b.csv: " in outcome(project.plan)
    np.testing.assert_array_equal(gslfast.load_fit("results", "all/c.csv", 1).table, COUNTS.T)
    with pytest.raises(ValueError, match=r"failed.*two"):
        gslfast.load_fit("results", "all/b.csv", 1)


def test_tables_take_options_of_reading_and_of_fitting(project):
    write_counts("t [1].txt", sep="!")
    pd.DataFrame(np.eye(4, dtype=int), list("abcd"), list("wxyz")).iloc[::-1].to_csv("mask.csv")
    masks = [None, "diagonal", "mask.csv", np.eye(4, dtype=int).tolist()]
    entry = {"path": "t [1].txt", "delimiter": "!", "exclude": masks, "k": 0, "starts": 3}
    project.carry_out({"tables": {"t": entry}})
    fits = project.read()
    assert fits.df.tolist() == [9, 5, 5, 5]
    assert fits.kl.tolist()[1:] == pytest.approx([gslfast.fit(COUNTS, 0, exclude="diagonal").kl] * 3)
    assert gslfast.load_fit("results", "t", 0).df == 9
    assert gslfast.load_fit("results", "t", 0, exclude=np.eye(4, dtype=bool), starts=3).df == 5
    with pytest.raises(ValueError, match="there are: k=0"):
        gslfast.load_fit("results", "t", 2)


def test_a_sparse_table_stays_sparse_and_is_not_fitted_again(project, monkeypatch):
    matrix = scipy.sparse.eye_array(4000) + scipy.sparse.eye_array(4000, k=1)
    scipy.sparse.save_npz("big.npz", matrix.tocsr())
    project.carry_out({"tables": {"big": {"path": "big.npz", "k": 0}}})
    (project.folder / "big.npz").unlink()
    fit = gslfast.load_fit("results", "big", 0)
    assert fit.table.is_sparse
    assert fit.kl == project.read().kl[0] == pytest.approx(np.log(2000), rel=1e-3)


def test_a_file_that_changes_during_a_run_is_not_stored_as_the_old_one(project):
    write_counts("t.csv")
    plan = project.planned_for({"tables": {"t": {"path": "t.csv"}}})
    write_counts("t.csv", COUNTS + 1)
    with pytest.raises(SystemExit, match="has changed since"):
        sample_stage.run(plan, *plan.batches, project.results / "tables.parquet")
    assert not list(project.results.rglob("*.parquet"))


def test_files_say_what_wrote_them_and_a_newer_format_is_refused(project, sweep, monkeypatch):
    project.carry_out(sweep())
    for path in project.results.rglob("*.parquet"):
        notes = json.loads(pq.read_metadata(path).metadata[b"gslfast"])
        assert (notes["format_version"], notes["version"], notes["seed"]) == (2, gslfast.__version__, 1)
    table = project.read().table[0]
    monkeypatch.setattr(parquet, "FORMAT_VERSION", 1)
    for action in (lambda: project.carry_out(sweep()), lambda: gslfast.load_fit("results", table, 1)):
        with pytest.raises(ValueError, match="format version 2, which is newer"):
            action()


def test_a_file_of_the_user_in_the_store_stays(project, sweep):
    own = [project.results / "store" / name / "own.parquet" for name in ("", "tables", "studies", "fits")]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    project.carry_out(sweep(k=0), ["prune"])
    assert {path.read_text() for path in own} == {"mine"}


def test_a_first_run_does_not_replace_a_file_of_the_user(project, sweep):
    (project.results / "store" / "own" / "folder").mkdir(parents=True)
    (project.results / "report.html").write_text("my own report")
    with pytest.raises(ValueError, match=r"report\.html is not from gslfast"):
        project.carry_out(sweep())
    assert (project.results / "report.html").read_text() == "my own report"


def test_an_analysis_keeps_its_warnings_in_a_folder_named_by_its_options(project):
    (project.folder / "new.csv").write_text(",fair,red,medium,dark,Black\nhazel,9,2,30,25,2\n")
    entry = {"example": "caith", "smoothing": [0, 0.01], "new_rows": "new.csv"}
    project.carry_out({"tables": {"t": entry}})
    folders = sorted((project.results / "tables").iterdir())
    assert [each.name for each in folders] == ["t-smoothing-0.0", "t-smoothing-0.01"]
    assert "count as zero: 'black'" in (folders[0] / "summary.txt").read_text("utf-8")


def test_an_analysis_never_costs_the_user_a_file(project):
    folder = project.results / "tables" / "t"
    project.carry_out({"tables": {"t": {"example": "caith", "analysis": True, "k": 0}}})
    mine = [folder / "notes.txt", folder / "k0" / "summary.txt"]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(gslfast.InputError, match="has changed since gslfast wrote it"):
        project.carry_out({"tables": {"t": {"example": "caith", "analysis": True, "k": 0, "starts": 2}}})
    project.carry_out({"tables": {"t": {"example": "caith"}}})
    assert {path: path.read_text() for path in folder.rglob("[!.]*.*")} == dict.fromkeys(mine, "mine")


def test_a_table_may_be_named_by_a_number(project):
    project.carry_out({"tables": {2024: {"example": "caith"}}})
    assert gslfast.load_fit("results", 2024, 1).kl == project.read().kl[0]


def test_a_median_beside_infinite_values_is_the_usual_one(project, sweep):
    project.carry_out(sweep(samples=14, k=0, replicates=40))
    values, summary = project.read().kl_to_truth, project.read("summary")
    assert np.isinf(values).any() and np.isfinite(values.median())
    assert summary.kl_to_truth_median[0] == pytest.approx(np.median(values), rel=1e-14)


def test_ridge_is_an_axis(project, sweep):
    project.carry_out(sweep(samples=200, replicates=4, ridge=[0, 2]))
    fits, tables = project.read(), sample("dirichlet", (4, 3), 4, seed=1, samples=200, concentration=4)
    assert fits.ridge.tolist() == fits.requested_ridge.astype(float).tolist() == [0] * 4 + [2] * 4
    assert fits.objective[4:].tolist() == gslfast.fit_many(tables, 1, seed=1, ridge=2).objective.tolist()
    assert gslfast.load_fit("results", fits.table[0], 1, ridge=2).penalty == pytest.approx(fits.penalty[4])


def test_the_parameters_open_in_pandas_and_give_the_stored_kl(project, sweep):
    project.carry_out(sweep(k=[0, 1]))
    tables, parameters = (
        pd.read_parquet(project.results / "store" / name) for name in ("tables", "parameters")
    )
    rows = (
        project.read()[["table", "grid_point", "kl"]]
        .merge(tables, on="table")
        .merge(parameters, on=["table", "grid_point"])
    )
    assert len(rows) == 40
    for row in rows.itertuples():
        p = row.cells.reshape(4, 3)
        log_q = row.f.reshape(4, row.k) @ row.g.reshape(3, row.k).T + row.a[:, None] + row.b
        assert (p * (np.log(p) - log_q)).sum() == pytest.approx(row.kl, abs=1e-13)


@pytest.mark.parametrize("keep", [["tables", "parameters"], ["parameters"], []])
def test_load_fits_gives_rows_in_their_order(project, sweep, keep):
    project.carry_out(sweep(samples=500, concentration=[4, 8], weights="uniform") | {"batch_seconds": 0.005})
    project.carry_out(sweep(samples=500, concentration=[4, 8], weights="uniform") | {"keep": keep}, ["prune"])
    assert {path.parent.name for path in project.results.glob("store/*/*.parquet")} == {"measures", *keep}
    rows = project.read().iloc[[33, 2, 19, 2, 20]]
    fits, one = gslfast.load_fits("results", rows), gslfast.load_fit("results", rows.iloc[0])
    np.testing.assert_allclose((fits.p * np.log(fits.p / fits.q)).sum(axis=(1, 2)), rows.kl, atol=1e-14)
    np.testing.assert_array_equal(fits.truth[2], sample("dirichlet", (4, 3), 20, seed=1, concentration=4)[19])
    for name in ("f", "g", "alpha", "beta", "phi"):
        np.testing.assert_allclose(getattr(fits, name)[0], getattr(one, name), atol=1e-12)
    assert len(one.local_optima) == one.optima


def test_load_fits_refuses_a_mix(project, sweep):
    project.carry_out(sweep(k=[0, 1]))
    with pytest.raises(gslfast.InputError, match="4x3 at k = 0 and 4x3 at k = 1"):
        gslfast.load_fits("results", project.read())


def test_terms_are_files_whose_edit_solves_again(project):
    write_counts("t.csv")
    write_counts("offset.csv", np.log(COUNTS))
    config = {"tables": {"t": {"path": "t.csv", "k": 0, "offset": [None, "offset.csv"]}}}
    assert project.carry_out(config) == 2
    assert project.read().kl.tolist() == pytest.approx([gslfast.fit(COUNTS, 0).kl, 0], abs=1e-12)
    write_counts("offset.csv", 0 * COUNTS)
    assert project.carry_out(config) == 1
    assert gslfast.load_fit("results", "t", 0, offset="offset.csv").kl == pytest.approx(project.read().kl[0])


def test_a_sweep_takes_terms(project, sweep):
    project.write("m.py", "def top(fits):\n    return fits.phi[:, 0] + fits.q.sum(axis=(1, 2))\n")
    project.carry_out(
        sweep(rows=5, columns=4, replicates=3, cell_covariates="uniform") | {"metrics": ["m.py"]}
    )
    fits = project.read()
    fit = gslfast.fit(
        sample("dirichlet", (5, 4), 3, seed=1, concentration=4)[2], 1, cell_covariates="uniform"
    )
    assert [fits.kl[2], fits.kl_to_truth[2], fits.top[2]] == pytest.approx([fit.kl, fit.kl, fit.phi[1] + 1])
    assert gslfast.load_fit("results", fits.iloc[2]).kl == pytest.approx(fit.kl)


@pytest.mark.filterwarnings("ignore::gslfast.InputWarning")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 5), {"equal_scores": True, "exclude": "diagonal"}),
        ((6, 5), {"ridge": "auto"}),
        ((150, 120), {"ridge": 3, "row_covariates": "batch"}),
    ],
    ids=["equal scores", "auto", "large"],
)
def test_a_stored_fit_is_the_one_that_fit_gives(project, shape, options):
    anndata = pytest.importorskip("anndata")
    counts = sample("planted", shape, 1, samples=10 * shape[0] * shape[1])[0]
    counts[0] = counts[:, 0] = 0
    with pd.option_context("future.infer_string", False):  # anndata cannot write Arrow strings
        data = anndata.AnnData(scipy.sparse.csr_matrix(counts))
        data.obs["batch"] = pd.Categorical.from_codes(np.arange(shape[0]) % 2, ["a", "b"])
        data.write_h5ad("t.h5ad")
    project.carry_out({"tables": {"t": {"path": "t.h5ad"} | options}})
    stored, direct = gslfast.load_fit("results", project.read().iloc[0]), gslfast.fit(data, 1, **options)
    assert (stored.kl, stored.status, stored.ridge) == (direct.kl, direct.status, direct.ridge)
    for name in ("f", "g", "ridge_path", "row_covariate_effects"):
        assert getattr(direct, name) is None or getattr(direct, name).equals(getattr(stored, name))
    assert stored.local_optima.kl.tolist() == direct.local_optima.kl.tolist()


def test_a_first_start_misses_under_a_ridge_though_its_kl_is_smaller(project, sweep):
    project.carry_out(sweep(rows=8, columns=6, concentration=1, replicates=300, ridge=0.02))
    gap = project.read().eval("first_kl - kl")
    assert (gap < -1e-6).any()
    assert project.read("summary").first_start_missed[0] == (abs(gap) > 1e-6).sum()
