import dataclasses
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, eye_array
from scipy.special import xlogy

import gslfast
from gslfast import Fit, InputError
from gslfast.common.options import Options


def assert_same(loaded, saved):
    if isinstance(saved, Fit | gslfast.Table | Options):
        for name, value in vars(saved).items():
            assert_same(getattr(loaded, name), value)
    elif isinstance(saved, dict):
        for name, value in saved.items():
            assert_same(loaded[name], value)
    elif isinstance(saved, pd.DataFrame):
        pd.testing.assert_frame_equal(loaded, saved, check_exact=True, check_freq=False)
    elif isinstance(saved, pd.Series | pd.Index):
        assert loaded.equals(saved) and loaded.name == saved.name
    elif isinstance(saved, csr_array):
        assert isinstance(loaded, csr_array) and (loaded != saved).nnz == 0
    else:
        np.testing.assert_equal(loaded, saved)


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_every_field_comes_back(tmp_path, mobility, awkward):
    counts = [[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]]
    dated = pd.DataFrame(counts, pd.date_range("2020-01-01", periods=4), [1, "two", 3.5, 4])
    masked = gslfast.fit(csr_array(counts), 0, exclude=np.eye(4, dtype=bool))
    for fit in (mobility, awkward, masked, gslfast.fit(dated, 1), gslfast.fit([[5, 0], [2, 4]], 1)):
        fit.save(tmp_path / "fit.npz")
        assert_same(Fit.load(tmp_path / "fit.npz"), fit)


def test_a_sparse_table_stays_sparse(tmp_path, health):
    labels = pd.RangeIndex(100_000)
    table = gslfast.Table(csr_array(eye_array(100_000)), labels, labels)
    dataclasses.replace(health, table=table).save(tmp_path / "fit.npz")
    assert (tmp_path / "fit.npz").stat().st_size < 3e6
    assert_same(Fit.load(tmp_path / "fit.npz").table, table)


def test_a_file_of_format_1_still_loads():
    fit = Fit.load(Path(__file__).parent / "mobility_format_1.npz")
    assert (fit.k, fit.df, fit.options.exclude, fit.table.rows.name) == (1, 28, "diagonal", "origin")
    assert np.nansum(fit.residuals("deviance") ** 2) == pytest.approx(29.14915280)
    assert "29.14915" in repr(fit)
    assert (fit.objective, fit.penalty, fit.ridge) == (fit.kl, 0, 0)
    assert fit.local_optima["objective"].tolist() == fit.local_optima["kl"].tolist()
    counts = np.asarray(fit.table)[~np.eye(8, dtype=bool)]
    saturated = xlogy(counts, counts / counts.sum()).sum()
    assert fit.log_likelihood == pytest.approx(saturated - 29.14915280 / 2)
    assert fit.dissimilarity == pytest.approx(np.nansum(abs(fit.residuals("raw"))) / 2 / counts.sum())


def test_a_file_of_format_2_still_loads():
    fit = Fit.load(Path(__file__).parent / "mobility_format_2.npz")
    assert (fit.k, fit.df, fit.options.exclude) == (1, 27, "diagonal")
    assert np.nansum(fit.residuals("deviance") ** 2) == pytest.approx(fit.deviance)
    assert fit.coefficients.loc["distance"].tolist() == pytest.approx([-0.1429, 0.0895], abs=1e-4)


def test_the_tables_annotations_come_back(tmp_path, health):
    notes = pd.DataFrame(
        {"batch": pd.Categorical([*"bbaa", None, "a"], ["b", "a"]), "name": [*"uvwxy", None]}
    )
    table = dataclasses.replace(health.table, row_annotations=notes.set_axis(health.table.rows))
    dataclasses.replace(health, table=table).save(tmp_path / "fit.npz")
    assert_same(Fit.load(tmp_path / "fit.npz").table, table)


def test_annotate_writes_what_anndata_can_save(tmp_path, caith):
    anndata = pytest.importorskip("anndata")
    # AnnData cannot write pandas 3's own strings.
    obs, var = (pd.DataFrame(index=labels.astype(object)) for labels in (caith.f.index[::-1], caith.g.index))
    adata = anndata.AnnData(caith.table.values[::-1], obs, var)
    caith.annotate(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    again = anndata.read_h5ad(tmp_path / "cells.h5ad")
    np.testing.assert_equal(again.obsm["X_gsl"], caith.f.to_numpy()[::-1])
    np.testing.assert_equal(again.varm["gsl"], caith.g.to_numpy())
    assert again.uns["gsl"]["status"] == "converged" and list(again.uns["gsl"]["phi"]) == list(caith.phi)


def test_a_newer_format_is_refused(tmp_path, health):
    def newer(name, content):
        return json.dumps(json.loads(content) | {"format_version": 99}) if name == "fit.json" else content

    health.save(tmp_path / "fit.npz")
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        Fit.load(rewritten(tmp_path / "fit.npz", tmp_path / "newer.npz", newer))


def test_a_pickled_array_is_refused(tmp_path, health):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object))
    health.save(tmp_path / "fit.npz")
    swap = lambda name, content: pickled.getvalue() if name == "0.npy" else content  # noqa: E731
    with pytest.raises(InputError, match="pickle"):
        Fit.load(rewritten(tmp_path / "fit.npz", tmp_path / "pickled.npz", swap))


def test_damaged_and_foreign_files_are_refused(tmp_path, health):
    path = tmp_path / "fit.npz"
    health.save(path)
    whole = path.read_bytes()
    for content in (b"", b"a,b\n1,2\n", whole[: len(whole) // 2], whole[:200] + b"?" + whole[201:]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a saved fit, or is damaged"):
            Fit.load(path)
    with pytest.raises(InputError, match="cannot read"):
        Fit.load(tmp_path / "absent.npz")


def test_saving_leaves_a_users_file_alone(tmp_path, health):
    np.savez(tmp_path / "counts.npz", counts=[1, 2])
    with pytest.raises(InputError, match="left alone"):
        health.save(tmp_path / "counts.npz")
    assert np.load(tmp_path / "counts.npz")["counts"].tolist() == [1, 2]
