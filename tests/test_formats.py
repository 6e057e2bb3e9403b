"""One matrix in every format gives one model."""

import gzip
import json
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import anndata
import dask.dataframe as dd
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
import xarray as xr
import zarr
from sklearn.datasets import dump_svmlight_file

import streamelm
from streamelm import SELMAE, StreamelmError, open_data
from streamelm.data.labels import values_of
from support import refusal, relative_error, run, shared, store, table

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)

X = np.maximum(table(1500, 24, dtype="u1"), 125) - np.uint8(125)
NAMES = [f"c{i}" for i in range(24)]
KINDS = np.array(["cat", "dog", "ünicorn"])[np.arange(1500) % 3]


def everything(source):
    values = source.source.read(0, source.n_rows)
    return values.toarray() if source.format.is_sparse else values


def hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("deep/values", data=X, **options)


def matlab_73(path, sparse=False):
    with h5py.File(path, "w", userblock_size=512) as file:
        if sparse:
            csc, node = sp.csc_array(X.astype(float)), file.create_group("A")
            node.update(
                {"data": csc.data, "ir": csc.indices.astype("u8"), "jc": csc.indptr.astype("u8")}
            )
            node.attrs["MATLAB_sparse"] = len(X)
        else:
            node = file.create_dataset("A", data=X.T.astype(float))
        node.attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def zipped(path):
    store("inner.zarr", X)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in Path("inner.zarr").rglob("*"):
            archive.write(file)


def shards(path):
    Path(path).mkdir()
    Path(path, "_SUCCESS").touch()
    for i, part in enumerate(np.array_split(X, 12)):
        np.save(f"{path}/part-{i}.npy", part.astype("f4") if i == 3 else part)


def annotated(matrix):
    obs = pd.DataFrame(
        {"kind": pd.Categorical(KINDS)}, index=np.arange(1500).astype(str).astype(object)
    )
    anndata.settings.allow_write_nullable_strings = True
    return anndata.AnnData(matrix, obs, layers={"twice": matrix * 2.0})


def cube():
    return xr.Dataset(
        {"v": (("t", "y", "x"), X.reshape(-1, 4, 6))}, {"t": np.arange(1500), "y": np.arange(4.0)}
    )


IDX = struct.pack(">4B3I", 0, 0, 8, 3, 1500, 4, 6) + X.tobytes()
WRITERS = {
    "x.npy": lambda p: np.save(p, X),
    "fortran.npy": lambda p: np.save(p, np.asfortranarray(X.astype(">f8"))),
    "x.npz": lambda p: np.savez(p, X=X, y=KINDS),
    "packed.npz": lambda p: np.savez_compressed(p, X),
    "csr.npz": lambda p: sp.save_npz(p, sp.csr_array(X)),
    "csc.npz": lambda p: sp.save_npz(p, sp.csc_array(X), compressed=False),
    "coo.npz": lambda p: sp.save_npz(p, sp.coo_array(X)),
    "x.h5": hdf5,
    "chunked.h5": lambda p: hdf5(p, chunks=(100, 5), compression="gzip"),
    "x.nc": lambda p: cube().to_netcdf(p, engine="netcdf4"),
    "classic.nc": lambda p: cube().astype("i2").to_netcdf(p, engine="scipy"),
    "cube.zarr": lambda p: cube().to_zarr(p),
    "cube2.zarr": lambda p: cube().to_zarr(p, zarr_format=2),
    "x.zarr.zip": zipped,
    "dense.h5ad": lambda p: annotated(X).write_h5ad(p),
    "csr.h5ad": lambda p: annotated(sp.csr_matrix(X)).write_h5ad(p, compression="gzip"),
    "csc.h5ad": lambda p: annotated(sp.csc_matrix(X)).write_h5ad(p),
    "csr.zarr": lambda p: annotated(sp.csr_matrix(X)).write_zarr(p),
    "csc.zarr": lambda p: annotated(sp.csc_matrix(X)).write_zarr(p),
    "v5.mat": lambda p: scipy.io.savemat(p, {"A": X, "note": "text"}, do_compression=True),
    "sparse5.mat": lambda p: scipy.io.savemat(p, {"A": sp.csc_array(X.astype(float))}),
    "v73.mat": matlab_73,
    "sparse73.mat": lambda p: matlab_73(p, sparse=True),
    "x.parquet": lambda p: (
        pd.DataFrame(X, np.arange(1500) ** 2, NAMES)
        .assign(kind=KINDS)
        .to_parquet(p, row_group_size=400)
    ),
    "list.parquet": lambda p: pq.write_table(
        pa.table({"id": range(1500), "vector": list(X.astype("f4"))}), p
    ),
    "x.csv": lambda p: pd.DataFrame(X, columns=NAMES).assign(kind=KINDS).to_csv(p),
    "x.tsv.gz": lambda p: pd.DataFrame(X).to_csv(p, sep="\t", index=False),
    "x.txt": lambda p: np.savetxt(p, X),
    "zero_based": lambda p: dump_svmlight_file(X * 1.0, np.arange(1500) % 2, p),
    "one_based.svm": lambda p: dump_svmlight_file(
        X * 1.0, np.arange(1500) % 2, p, zero_based=False
    ),
    "images-idx3-ubyte.gz": lambda p: Path(p).write_bytes(gzip.compress(IDX)),
    "norb-dat.mat": lambda p: Path(p).write_bytes(
        struct.pack("<6I", 0x1E3D4C55, 4, 1500, 2, 3, 4) + X.tobytes()
    ),
    "shards": shards,
}


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_model(name):
    WRITERS[name](name)
    np.testing.assert_array_equal(everything(open_data(name)), X)
    assert run("info", name)["rows"] == 1500
    run("fit", name, "--L", 10, "-o", "m.npz")
    assert relative_error(streamelm.load("m.npz").components_, SELMAE(10).fit(X).components_) < 2e-3
    run("convert", name, "-o", "converted.zarr")
    np.testing.assert_array_equal(everything(open_data("converted.zarr")), X)


@pytest.mark.parametrize(
    "name",
    [
        "x.npy",
        "x.npz",
        "chunked.h5",
        "v5.mat",
        "x.parquet",
        "x.zarr.zip",
        "images-idx3-ubyte.gz",
        "norb-dat.mat",
    ],
)
def test_file_that_is_cut_short(name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:5000])
    assert name in refusal("fit", name)


def test_python_objects():
    hdf5("x.h5", chunks=(100, 24))
    wanted = SELMAE(10).fit(X)
    with h5py.File("x.h5") as file:
        makers = [
            *(
                lambda kind=kind: kind(X)
                for kind in (sp.csr_matrix, sp.csc_array, sp.lil_array, pd.DataFrame)
            ),
            lambda: pd.DataFrame(X, columns=NAMES).convert_dtypes().assign(kind=KINDS),
            lambda: file["deep/values"],
            lambda: file,
            cube,
            lambda: cube().v,
            lambda: cube().v.chunk(t=400, x=2),
            lambda: iter(np.array_split(X, 7)),
            lambda: (sp.csr_array(part) for part in np.array_split(X, 7)),
        ]
        for make in makers:
            model = SELMAE(10).fit(make())
            assert relative_error(model.components_, wanted.components_) < 1e-9
            assert relative_error(np.asarray(model.transform(make())), wanted.transform(X)) < 1e-5


def test_globs_and_several_files_come_in_natural_order():
    shards("parts")
    by_letter = sorted(map(str, Path("parts").glob("*.npy")))
    np.testing.assert_array_equal(everything(open_data("parts/part-*.npy")), X)
    assert run("info", *by_letter)["inputs"] == [f"parts/part-{i}.npy" for i in range(12)]
    np.save("parts/wrong.npy", X[:, :5])
    assert "wrong.npy has 5 columns, but parts/part-0.npy has 24" in refusal("fit", "parts")
    Path("parts/more.csv").touch()
    assert "several kinds (.csv, .npy)" in refusal("fit", "parts")


@pytest.mark.parametrize("name", ["csr.h5ad", "csr.zarr"])
def test_layers_and_obs(name):
    WRITERS[name](name)
    for source in (
        open_data(name, array="twice", labels="kind"),
        open_data(f"{name}/layers/twice", labels="obs/kind"),
    ):
        np.testing.assert_array_equal(everything(source), 2.0 * X)
        np.testing.assert_array_equal(values_of(source.labels)[:, 0], KINDS)
    run("fit", name, "--array", "twice", "--L", 4, "-o", "m.npz")
    run("transform", "m.npz", name, "-o", "codes.npy")  # the layer is remembered
    assert relative_error(np.load("codes.npy"), streamelm.load("m.npz").transform(2.0 * X)) < 1e-5
    assert "layers/twice" in refusal("fit", name, "--array", "thrice")


def test_labels_from_other_files_and_through_convert():
    np.save("x.npy", X)
    np.save("kinds.npy", KINDS)
    np.savez("kinds.npz", kind=KINDS, other=X)
    Path("bare.txt").write_text("\n".join(KINDS), encoding="utf-8")
    pd.Series(KINDS, name="kind").to_csv("headed.csv", index=False)
    for name in ("x.csv", "x.parquet"):
        WRITERS[name](name)
    for labels in (
        "kinds.npy",
        "kinds.npz/kind",
        "bare.txt",
        "headed.csv",
        "x.csv/kind",
        "x.parquet/kind",
    ):
        np.testing.assert_array_equal(
            values_of(open_data("x.npy", labels=labels).labels)[:, 0], KINDS
        )
    run("convert", "x.csv", "--labels", "kind", "-o", "x.zarr")
    run("convert", "x.csv", "--labels", "kind", "-o", "x.zarr", "--force")
    converted = open_data("x.zarr")
    np.testing.assert_array_equal(values_of(converted.labels)[:, 0], KINDS)
    assert converted.schema.columns == tuple(NAMES)
    np.save("few.npy", KINDS[:9])
    assert "9 labels" in refusal("info", "x.npy", "--labels", "few.npy")
    assert "neither a file nor" in refusal("info", "x.csv", "--labels", "sort")


def test_cifar_batches():
    records = np.random.default_rng(0).integers(10, size=(40, 3073), dtype="u1")
    for i, part in enumerate(np.split(records, 2), 1):
        Path(f"data_batch_{i}.bin").write_bytes(part.tobytes())
    source = open_data("data_batch_*.bin")
    assert source.schema.layout.shape == (40, 3, 32, 32)
    np.testing.assert_array_equal(
        np.hstack([values_of(source.labels), everything(source)]), records
    )


def test_svmlight_file_that_lacks_the_first_and_last_columns():
    dump_svmlight_file(X * 1.0, np.zeros(1500), "train")
    test = X[:9] * (np.arange(24) % 23 > 0)
    dump_svmlight_file(test * 1.0, np.zeros(9), "test")
    model = SELMAE(5).fit("train")
    assert relative_error(model.transform("test"), model.transform(test)) < 1e-5


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_columns_are_matched_by_name(suffix):
    frame = pd.DataFrame(X.astype(float), columns=NAMES).assign(kind=KINDS, target=1.5)
    getattr(frame, f"to_{suffix}")(f"x.{suffix}")
    getattr(frame.iloc[:, ::-1].rename(columns=str.upper), f"to_{suffix}")(f"turned.{suffix}")
    getattr(frame.drop(columns="c7"), f"to_{suffix}")(f"lacking.{suffix}")
    summary = run(
        "fit", f"x.{suffix}", "--drop", "c0,c1", "--labels", "target", "--L", 5, "-o", "m.npz"
    )
    assert summary["columns"] == NAMES[2:]
    model = streamelm.load("m.npz")
    for data in (f"turned.{suffix}", frame.iloc[:, ::-1]):
        assert relative_error(model.transform(data), model.transform(X[:, 2:])) < 1e-5
    assert "no column c7" in refusal("transform", "m.npz", f"lacking.{suffix}", "-o", "out")
    assert "kind does not hold numbers" in refusal("fit", f"x.{suffix}", "--columns", "c1,kind")


def test_sample_axes():
    raster = X.T.reshape(24, 30, 50)
    xr.Dataset({"v": (("band", "y", "x"), raster)}).to_zarr(
        "r.zarr", encoding={"v": {"chunks": (5, 7, 9)}}
    )
    run("fit", "r.zarr", "--sample-axes", "y,x", "--L", 48, "--activation", "linear", "-o", "m.npz")
    wanted = SELMAE(48, activation="linear").fit(X).transform(X)
    for suffix, read in (("zarr", lambda p: zarr.open_array(p)[:]), ("npy", np.load)):
        run("transform", "m.npz", "r.zarr", "-o", f"codes.{suffix}")
        run("inverse", "m.npz", f"codes.{suffix}", "-o", f"back.{suffix}")
        run("reconstruct", "m.npz", "r.zarr", "-o", f"clean.{suffix}")
        assert relative_error(read(f"codes.{suffix}"), wanted) < 1e-5
        for name in ("back", "clean"):
            np.testing.assert_allclose(read(f"{name}.{suffix}"), raster, atol=0.01)
    assert "band, y, x" in refusal("fit", "r.zarr", "--sample-axes", "time")


def test_rows_of_any_axes():
    rng, array = np.random.default_rng(0), np.arange(360).reshape(3, 4, 5, 6)
    for axes in [(0,), (2,), (1, 3), (0, 1, 2), (0, 1, 2, 3)]:
        source = open_data(array, sample_axes=axes)
        wanted = np.moveaxis(array, axes, range(len(axes))).reshape(source.n_rows, -1)
        for _ in range(20):
            start, stop = sorted(rng.choice(source.n_rows + 1, 2, replace=False).tolist())
            np.testing.assert_array_equal(source.source.read(start, stop), wanted[start:stop])


@pytest.mark.parametrize("kind", [2, 3, "netcdf"])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273, "_FillValue": -32768},
        {"_FillValue": 1e20, "dtype": "f4"},
    ],
)
def test_packed_and_masked_values(kind, encoding):
    data = xr.Dataset({"v": ("t", [280, 281.5, np.nan])})
    if kind == "netcdf":
        data.to_netcdf("v", encoding={"v": encoding})
    else:
        data.to_zarr("v", zarr_format=kind, encoding={"v": encoding})
    np.testing.assert_allclose(everything(open_data("v"))[:, 0], [280, 281.5, np.nan])
    assert not everything(open_data(store("plain.zarr", np.arange(3), zarr_format=2)))[0]


def test_nothing_is_unpickled():
    np.save("objects.npy", np.array([{}], object))
    np.savez("objects.npz", X=np.array([{}], object), y=X)
    Path("data_batch_1").write_bytes(pickle.dumps(X))
    for name in ("objects.npy", "objects.npz", "data_batch_1"):
        assert "pickle" in refusal("fit", name)


def test_bad_sparse_indices():
    matrix = sp.csr_array(X)
    matrix.indices[-1] = 24
    with pytest.raises(StreamelmError, match="bad indices"):
        SELMAE(5).fit(matrix)


def test_sparse_offsets_past_two_to_the_31():
    group = zarr.create_group("x.zarr", attributes={"encoding-type": "csr_matrix", "shape": [2, 5]})
    group.create_array("indptr", data=np.array([0, 2**32, 2**32 + 2]))
    for name, values in (("data", [7.0, 8.0]), ("indices", [1, 4])):
        group.create_array(name, shape=(2**32 + 2,), chunks=(1024,), dtype=type(values[0]))[-2:] = (
            values
        )
    np.testing.assert_array_equal(
        open_data("x.zarr").source.read(1, 2).toarray(), [[0, 7, 0, 0, 8]]
    )


def test_strict_refuses_absent_chunks():
    Path(store("x.zarr", X), "c/1/0").unlink()
    assert "--strict" in refusal("fit", "x.zarr", "--strict")


def test_missing_library_is_named(monkeypatch):
    hdf5("x.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert 'pip install "streamelm[hdf5]"' in refusal("fit", "x.h5")


def test_files_written_by_other_software():
    folder = shared("foreign")
    for entry in json.loads((folder / "MANIFEST.json").read_text()):
        for key, facts in entry["arrays"].items():
            if not facts.get("shape"):
                assert "X" in refusal("info", folder / entry["file"])
            elif not key.startswith("bcsd"):  # that one counts the sentinels in
                array = None if key in ("/", "numeric columns") else key.split()[0]
                source = open_data(folder / entry["file"], array=array)
                values = everything(source).astype(float)
                assert list(source.schema.layout.shape) == facts["shape"]
                assert np.isnan(values).sum() == facts["nan"]
                assert np.nansum(values) == pytest.approx(facts["finite_sum"], abs=1e-6)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_gaps_with_no_value_named(kind):
    with netCDF4.Dataset("v.nc", "w", format=kind) as file:
        file.createDimension("t", 4)
        variable = file.createVariable("v", "f4", ("t",))
        variable.valid_range = np.float32([0, 9])
        variable[:] = np.ma.array([1, 2, -999, 4], mask=[0, 1, 0, 0])
    with netCDF4.Dataset("v.nc") as file:
        for data in ("v.nc", file["v"]):
            np.testing.assert_array_equal(everything(open_data(data))[:, 0], [1, np.nan, np.nan, 4])


def test_genes_axes_and_layers_must_match():
    cells = annotated(sp.csr_matrix(X))
    cells.var_names = NAMES
    cells.write_h5ad("a.h5ad")
    turned = cells[:, ::-1].copy()
    del turned.layers["twice"]
    turned.write_h5ad("b.h5ad")
    model = SELMAE(4).fit("a.h5ad")
    for data in ("b.h5ad", turned):
        assert relative_error(model.transform(data), model.transform(X)) < 1e-5
    run("fit", "a.h5ad", "--array", "twice", "--L", 3, "-o", "m.npz")
    assert "no array layers/twice" in refusal("transform", "m.npz", "b.h5ad", "-o", "out")
    square = cube().v[:, :, :4]
    model = SELMAE(3).fit(square)
    np.testing.assert_array_equal(
        model.transform(square.transpose("x", "t", "y")), model.transform(square)
    )


def test_other_tables_in_python():
    frame = pd.DataFrame(X, columns=NAMES).assign(kind=KINDS)
    pairs = zip(np.split(X, 3), np.split(KINDS, 3), strict=True)
    embedded = pd.DataFrame({"id": range(1500), "vector": list(X), "kind": KINDS})
    for data in (
        pa.Table.from_pandas(frame),
        dd.from_pandas(frame, 3),
        pairs,
        embedded,
        frame.assign(**{"Unnamed: 0": 1}),
    ):
        source = open_data(data, labels="kind")
        np.testing.assert_array_equal(everything(source), X)
        np.testing.assert_array_equal(values_of(source.labels)[:, 0], KINDS)


def test_features_by_samples_links_and_structs():
    sp.save_npz("csr.npz", sp.csr_array(X.T))
    sp.save_npz("csc.npz", sp.csc_array(X.T))
    scipy.io.mmwrite("m.mtx", sp.coo_array(X.T.astype(int)))
    scipy.io.savemat("s.mat", {"data": {"X": X.T}})
    with h5py.File("far.h5", "w") as far, h5py.File("near.h5", "w") as near:
        far["values"], near["other"], near["X"] = X.T, X, h5py.ExternalLink("far.h5", "values")
    for name in ("csr.npz", "csc.npz", "m.mtx", "s.mat", "near.h5"):
        np.testing.assert_array_equal(everything(open_data(name, sample_axes=1)), X)


def test_tables_of_labels():
    np.save("x.npy", X)
    pd.Series(KINDS, name="kind").to_csv("series.csv")
    pd.DataFrame({"id": range(1500), "kind": KINDS}).to_csv("both.csv", index=False)
    pd.Series(KINDS[1:], name="kind").to_csv("short.csv", index=False)
    np.testing.assert_array_equal(
        values_of(open_data("x.npy", labels="series.csv").labels)[:, 0], KINDS
    )
    assert "both.csv/kind" in refusal("info", "x.npy", "--labels", "both.csv")
    assert "1,499 labels" in refusal("info", "x.npy", "--labels", "short.csv")
