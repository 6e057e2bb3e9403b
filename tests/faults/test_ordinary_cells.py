"""Single-cell data, in each form that its tools give, reads as cells × genes."""

import tracemalloc

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from streamelm import PCA, ELMClassifier, open_data
from support import assert_is_pca_of, cells, refusal, rows_of, run

CELLS = cells()
COUNTS = CELLS.X.toarray()


def test_a_view_of_sparse_anndata():
    assert_is_pca_of(PCA(3).fit(CELLS[::2, 5:]), COUNTS[::2, 5:])


@pytest.mark.parametrize("chunks", [(250, 200), (900, 64), (250, 64)])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_a_dask_array_of_sparse_chunks(chunks, kind):
    array = da.from_array(kind(COUNTS.astype(int)), chunks, asarray=False)
    assert open_data(array).format.is_sparse
    assert_array_equal(rows_of(array, sample_axes=1), COUNTS.T)
    model = PCA(3).fit(array)
    assert_is_pca_of(model, COUNTS)
    assert_allclose(model.transform(array), model.transform(COUNTS), atol=1e-3)


@pytest.mark.parametrize("layout", ["tocsr", "tocsc", "toarray"])
def test_lazy_and_backed_anndata(layout):
    anndata.AnnData(getattr(CELLS.X, layout)(), CELLS.obs, CELLS.var).write_h5ad("a.h5ad")
    backed = anndata.read_h5ad("a.h5ad", backed="r")
    for data in (backed, anndata.experimental.read_lazy("a.h5ad")):
        model = PCA(3).fit(data)
        assert_is_pca_of(model, COUNTS)
        assert list(model.feature_names_in_) == list(CELLS.var_names)
        assert list(ELMClassifier(5).fit(data, "kind").classes_) == list("BMNT")
        model.transform(data, out="codes.h5ad", overwrite=True)
        assert list(anndata.read_h5ad("codes.h5ad").obs_names) == list(CELLS.obs_names)
    is_good = CELLS.obs["is_good"].to_numpy()
    assert_array_equal(rows_of(backed[is_good, 9:3:-1]), COUNTS[is_good, 9:3:-1])
    assert_array_equal(rows_of(backed[[7, 2]]), COUNTS[[7, 2]])
    model.transform(backed[is_good], out="good.h5ad")
    assert list(anndata.read_h5ad("good.h5ad").obs_names) == list(CELLS.obs_names[is_good])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_backed_anndata_is_not_loaded(form, rng):
    x = rng.random((5000, 1000), "f4")
    anndata.AnnData(form(x)).write_h5ad("a.h5ad")
    backed = anndata.read_h5ad("a.h5ad", backed="r")
    open_data(backed[:9])  # imports
    tracemalloc.start()
    assert_array_equal(rows_of(backed, rows="0:2"), x[:2])
    assert open_data(backed[10:]).n_rows == 4990
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_an_embedding_by_its_short_name():
    data = CELLS.copy()
    data.obsm["X_pca"] = COUNTS[:, :5]
    data.write_h5ad("a.h5ad")
    for given in (data, "a.h5ad"):
        assert_array_equal(rows_of(given, array="X_pca"), COUNTS[:, :5])


def write_counts(path, group, gene_ids):
    by_gene = scipy.sparse.csc_matrix(COUNTS.T.astype("i4"))
    with h5py.File(path, "a") as file:
        for part in ("data", "indices", "indptr", "shape"):
            file[f"{group}/{part}"] = getattr(by_gene, part)
        file[f"{group}/barcodes"] = np.array(CELLS.obs_names, "S")
        file[f"{group}/{gene_ids}"] = np.array(CELLS.var_names, "S")


def write_loom(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("matrix", data=COUNTS.T, chunks=(64, 64), compression="gzip")
        file["layers/spliced"] = 2 * COUNTS.T
        file["row_attrs/Gene"] = np.array(CELLS.var_names, "S")
        file["col_attrs/CellID"] = np.array(CELLS.obs_names, "S")
        file["col_attrs/kind"] = np.array(CELLS.obs["kind"], "S")
        file["col_attrs/umap"] = COUNTS[:, :2]


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_counts(path, "matrix", "features/id"),
        lambda path: write_counts(path, "GRCh38", "genes"),
        write_loom,
    ],
)
def test_cell_ranger_and_loom_keep_their_names(write):
    write("c.h5")
    assert_array_equal(rows_of("c.h5"), COUNTS)
    model = PCA(3).fit("c.h5")
    model.transform("c.h5", out="codes.h5ad")
    codes = anndata.read_h5ad("codes.h5ad")
    assert list(codes.obs_names) == list(CELLS.obs_names)
    assert_allclose(rows_of("codes.h5ad"), model.transform(CELLS[:, ::-1]), atol=1e-3)


def test_cell_rangers_genes_without_its_antibodies():
    write_counts("c.h5", "matrix", "features/id")
    with h5py.File("c.h5", "a") as file:
        file["matrix/features/feature_type"] = [b"Gene Expression"] * 190 + [b"Antibody"] * 10
    assert_array_equal(rows_of("c.h5", columns="gene_expression"), COUNTS[:, :190])


def test_cell_ranger_with_two_genomes():
    for genome in ("hg19", "mm10"):
        write_counts("c.h5", genome, "genes")
    assert "one of hg19, mm10 with --array" in refusal("fit", "c.h5")
    assert_array_equal(rows_of("c.h5", array="mm10"), COUNTS)


def test_the_layers_and_attributes_of_loom():
    write_loom("c.loom")
    assert_array_equal(rows_of("c.loom", array="spliced"), 2 * COUNTS)
    assert_array_equal(rows_of("c.loom", array="umap"), COUNTS[:, :2])
    assert_array_equal(rows_of("c.loom", rows="kind=B"), COUNTS[CELLS.obs["kind"] == "B"])
    run("convert", "c.loom", "-o", "c.zarr")
    assert_array_equal(rows_of("c.zarr"), COUNTS)
