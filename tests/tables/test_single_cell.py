"""AnnData, 10x Genomics, loom and BIOM."""

import gzip
import json
import sys
import zipfile

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from gslfast import InputError, InputWarning, read_table
from gslfast.tables.annotation import annotate
from gslfast.tables.convert import as_table
from gslfast.tables.paths import source_files
from gslfast.tables.size import estimate_size

COUNTS = np.array([[3, 0, 1, 9], [0, 5, 2, 4], [7, 1, 0, 2]])
ROWS, COLUMNS = ["r1", "r2", "r3"], ["c1", "c2", "c3", "c4"]
TYPES = ["Gene Expression", "Antibody Capture", "Gene Expression"]


@pytest.fixture(autouse=True)
def plain_strings():
    """anndata before 0.13 cannot write the strings of pandas 3."""
    with pd.option_context("future.infer_string", False):
        yield


def cells(matrix=COUNTS, **parts):
    obs = pd.DataFrame({"batch": pd.Categorical(list("aab"))}, ROWS)
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=COLUMNS), **parts)


def assert_whole(table):
    assert (np.asarray(table).tolist(), list(table.rows), list(table.columns)) == (
        COUNTS.tolist(),
        ROWS,
        COLUMNS,
    )


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, sparse.csc_array])
def test_an_object_its_file_and_its_backed_form_are_one_table(tmp_path, kind):
    cells(kind(COUNTS)).write_h5ad(path := tmp_path / "t.h5ad")
    for source in (cells(kind(COUNTS)), path, anndata.read_h5ad(path, backed="r")):
        assert_whole(table := as_table(source))
        assert table.row_annotations.batch.tolist() == list("aab")
    assert np.array_equal(as_table(cells(kind(COUNTS))[1:]), COUNTS[1:])
    assert estimate_size(path)[:2] == (3, 4)


def test_attributes_may_be_strings_of_fixed_length(tmp_path):
    cells(sparse.csr_matrix(COUNTS)).write_h5ad(tmp_path / "t.h5ad")

    def fix(_, node):
        for name, value in node.attrs.items():
            if np.asarray(value).dtype.kind in "UO":
                node.attrs[name] = np.array(value).astype("S")

    with h5py.File(tmp_path / "t.h5ad", "r+") as file:
        fix("", file), file.visititems(fix)
    assert_whole(read_table(tmp_path / "t.h5ad"))


def test_the_counts_are_found_or_their_absence_is_explained():
    logged, with_raw = np.log1p(COUNTS), cells(COUNTS - 2.5)
    with_raw.raw = cells()
    for adata, name in ((cells(logged, layers={"umi": COUNTS}), "umi"), (with_raw, "raw")):
        with pytest.warns(InputWarning, match=f"X does not hold counts.*'{name}' is read"):
            assert_whole(as_table(adata))
    several = cells(logged, layers={"spliced": COUNTS, "unspliced": 2 * COUNTS})
    with pytest.raises(InputError, match=r"`sheet`.*'spliced', 'unspliced'"):
        as_table(several)
    assert_whole(read_table(several, sheet="spliced"))
    with_raw.raw = cells(logged)
    for adata in (with_raw, cells(logged, uns={"log1p": {}})):
        with pytest.raises(InputError, match=r"no matrix holds counts.*log"):
            as_table(adata)
    with pytest.warns(InputWarning, match="sheet='X'"):
        assert as_table(cells(COUNTS / 2)).values.sum() == COUNTS.sum() / 2


@pytest.mark.filterwarnings("ignore:Variable names")
@pytest.mark.parametrize("transposed", [False, True])
def test_scores_go_back_into_the_object_by_label_and_it_saves(tmp_path, transposed):
    adata = cells()
    adata.var_names = ["a", "b", "a", "c"]
    with pytest.warns(InputWarning, match="repeat are numbered.*'a'"):
        table = read_table(adata, skip_columns="c")
    f, g = (
        pd.DataFrame([[1.0], [np.nan], [3]], table.rows[::-1]),
        pd.DataFrame([[4.0], [5], [6]], table.columns),
    )
    with pytest.warns(InputWarning, match="without counts.*'r2'"):
        annotate(
            adata, "gsl", *((g, f) if transposed else (f, g)), {"k": 1, "phi": pd.Series([0.5]), "df": None}
        )
    adata.write_h5ad(tmp_path / "t.h5ad")
    again = anndata.read_h5ad(tmp_path / "t.h5ad")
    assert (again.obsm["X_gsl"].tolist(), again.varm["gsl"].tolist()) == (
        [[3], [0], [1]],
        [[4], [5], [6], [0]],
    )
    assert (again.uns["gsl"]["k"], again.uns["gsl"]["phi"].tolist()) == (1, [0.5])
    with pytest.raises(InputError, match="no scores for the observations 'r1'"):
        annotate(adata, "gsl", f[:2], g, {})


def write_hdf5(path, datasets, **attributes):
    with h5py.File(path, "w") as file:
        file.update(datasets), file.attrs.update(attributes)
    return path


def compressed(group):
    return {
        f"{group}/{part}": getattr(sparse.csc_array(COUNTS), part) for part in ("data", "indices", "indptr")
    }


def test_loom_biom_and_cell_ranger_2(tmp_path):
    loom = {"matrix": COUNTS, "row_attrs/Gene": ROWS, "col_attrs/CellID": COLUMNS}
    biom = compressed("sample/matrix") | {
        "observation/ids": ROWS,
        "sample/ids": COLUMNS,
        "observation/matrix": 0,
    }
    old = compressed("mm10") | {"mm10/genes": ROWS, "mm10/barcodes": COLUMNS, "mm10/shape": [3, 4]}
    for name, datasets in (("t.loom", loom), ("t.biom", biom), ("t.h5", old)):
        assert_whole(read_table(write_hdf5(tmp_path / name, datasets, shape=[3, 4])))
    labels = {
        "rows": [{"id": row} for row in ROWS],
        "columns": [{"id": each} for each in COLUMNS],
        "shape": [3, 4],
    }
    entries = [[row, column, int(count)] for (row, column), count in np.ndenumerate(COUNTS) if count]
    for kind, data in (("dense", COUNTS.tolist()), ("sparse", entries)):
        (tmp_path / "t.biom").write_text(json.dumps(labels | {"matrix_type": kind, "data": data}))
        assert_whole(read_table(tmp_path / "t.biom"))
    with pytest.raises(InputError, match="too large"):
        read_table(write_hdf5(tmp_path / "t.h5", old | {"mm10/shape": [10**9, 4]}))
    with pytest.raises(InputError, match="not supported"):
        read_table(write_hdf5(tmp_path / "t.h5", {"x": COUNTS}))


def test_loom_labels_beyond_ascii(tmp_path):
    loom = {
        "matrix": COUNTS,
        "row_attrs/Gene": [b"CD8&#945;", b"A&amp;B", b"r3"],
        "col_attrs/CellID": COLUMNS,
    }
    assert list(read_table(write_hdf5(tmp_path / "t.loom", loom)).rows) == ["CD8α", "A&B", "r3"]


def test_a_qiime_artifact(tmp_path):
    ids = {"observation/ids": ROWS, "sample/ids": COLUMNS, "observation/matrix": 0}
    biom = write_hdf5(tmp_path / "t.biom", compressed("sample/matrix") | ids, shape=[3, 4])

    def artifact(kind, name="feature-table.biom"):
        with zipfile.ZipFile(tmp_path / "t.qza", "w") as archive:
            archive.writestr("0a1b/metadata.yaml", f"uuid: 0a1b\ntype: {kind}\n")
            archive.writestr("0a1b/provenance/metadata.yaml", "type: SampleData[Sequences]\n")
            archive.write(biom, f"0a1b/data/{name}")
        return tmp_path / "t.qza"

    assert_whole(read_table(artifact("FeatureTable[Frequency]")))
    with pytest.warns(InputWarning, match="RelativeFrequency.*holds no counts"):
        read_table(artifact("FeatureTable[RelativeFrequency]"))
    with pytest.raises(InputError, match=r"of the type FeatureData\[Taxonomy\]"):
        read_table(artifact("FeatureData[Taxonomy]", "taxonomy.tsv"))


def write_folder(folder, prefix, name, features):
    with gzip.open(folder / f"{prefix}matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, sparse.coo_array(COUNTS))
    (folder / f"{prefix}{name}").write_text("".join("\t".join(line) + "\n" for line in features))
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(COLUMNS))
    return folder


def test_one_type_of_feature_is_read(tmp_path):
    features = {
        "matrix/features/id": ROWS,
        "matrix/features/name": ROWS,
        "matrix/features/feature_type": TYPES,
    }
    datasets = compressed("matrix") | features | {"matrix/barcodes": COLUMNS, "matrix/shape": [3, 4]}
    folder = write_folder(tmp_path, "GSM1_", "features.tsv", zip(ROWS, ROWS, TYPES, strict=True))
    assert len(source_files(folder)) == 3
    for path in (folder, write_hdf5(tmp_path / "t.h5", datasets)):
        with pytest.warns(InputWarning, match="'Antibody Capture' are left out"):
            assert np.array_equal(read_table(path), COUNTS[[0, 2]])
        assert list(read_table(path, feature_type="Antibody Capture").rows) == ["r2"]
        assert_whole(read_table(path, feature_type=TYPES[:2]))
        with pytest.raises(InputError, match="'Gene Expression', 'Antibody Capture'"):
            read_table(path, feature_type="Peaks")


def test_peaks_are_named_by_their_place_and_two_samples_are_not_guessed_between(tmp_path):
    peaks = [("chr1", f"{start}", f"{start + 5}") for start in (10, 20, 30)]
    assert read_table(write_folder(tmp_path, "a_", "peaks.bed", peaks)).rows[0] == "chr1:10-15"
    with pytest.raises(InputError, match="exactly one"):
        read_table(write_folder(tmp_path, "b_", "peaks.bed", peaks))


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [("h5py", "t.h5ad", "h5ad"), ("anndata", "t.h5ad", "h5ad"), ("h5py", "t.loom", "hdf5")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, name, extra):
    cells().write_h5ad(tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"gslfast\[{extra}\]"):
        read_table(tmp_path / name)
