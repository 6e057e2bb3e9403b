"""Stored values mean what their format's own library says."""

import os
from pathlib import Path

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from streamelm import ELMClassifier, StreamelmError, open_data
from support import refusal, rows_of, store, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = table(60, 5, dtype="f8")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i2", {}),
        ("i4", {}),
        ("i2", {"scale_factor": 0.01, "add_offset": 3.0}),
        ("i1", {"scale_factor": 0.5}),
        ("i2", {"missing_value": np.int16([5, 100])}),
        ("i2", {"valid_min": 0}),
        ("f4", {"valid_range": [-9.0, 50.0]}),
        ("i1", {"_Unsigned": "True"}),
        ("i2", {"_Unsigned": "true", "valid_range": np.int16([6, -130]), "_FillValue": -1}),
    ],
)
def test_netcdf_gives_what_its_library_gives(kind, dtype, attributes):
    stored = np.array([[-128, -1, 0], [5, 100, netCDF4.default_fillvals[dtype]]]).astype(dtype)
    attributes = dict(attributes)
    with netCDF4.Dataset("v.nc", "w", format=kind) as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("time", "f8", ("time",))[:] = [0, 1]
        variable = file.createVariable(
            "v", dtype, ("time", "x"), fill_value=attributes.pop("_FillValue", None)
        )
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = stored
    with netCDF4.Dataset("v.nc") as file:
        np.testing.assert_allclose(rows_of("v.nc"), file["v"][:].astype(float).filled(np.nan))


def test_unsigned_in_capitals_and_a_valid_range_in_zarr():
    attributes = {"_Unsigned": "TRUE", "valid_range": [1, 200]}
    store("v.zarr", np.int8([[0, 7, -100, -1]]), attributes=attributes)
    np.testing.assert_array_equal(rows_of("v.zarr"), [[np.nan, 7, 156, np.nan]])


def test_xarray_objects_are_decoded_only_if_they_are_not_yet():
    left_over = xr.DataArray(X, attrs={"valid_range": np.array([0.0, 100.0])})
    np.testing.assert_array_equal(rows_of(left_over), X)
    packed = xr.DataArray(np.int16([[4, -9]]), attrs={"scale_factor": 0.5, "_FillValue": -9})
    np.testing.assert_array_equal(rows_of(packed), [[2, np.nan]])


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_masked_dask_arrays_and_labels(dtype):
    x = np.arange(40).reshape(10, 4).astype(dtype) % 7
    masked = da.ma.masked_equal(da.from_array(x, (3, 2)), 6)
    np.testing.assert_array_equal(rows_of(masked), np.where(x == 6, np.nan, x))
    with pytest.raises(StreamelmError, match="label of row 2 in y is missing"):
        ELMClassifier(3).fit(x, np.ma.masked_equal(np.arange(10) % 3, 2))


def test_a_null_in_a_parquet_category():
    kinds = pd.Categorical(["cat", None, "dog"] * 20)
    pd.DataFrame(X, columns=list("abcde")).assign(kind=kinds).to_parquet("t.parquet")
    assert "row 1" in refusal("fit", "t.parquet", "--labels", "kind", "--method", "elm-classifier")


@pytest.mark.parametrize(("log", "name"), [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")])
def test_table_formats_are_refused(log, name):
    os.makedirs(f"lake/{log}")
    os.mkdir("lake/day=1")
    for i in range(2):
        pd.DataFrame(X, columns=list("abcde")).to_parquet(f"lake/day=1/{i}.parquet")
    for words in (["lake"], ["lake/day=1"], ["lake/*/*.parquet"], Path("lake/day=1").iterdir()):
        assert name in refusal("fit", *words)


def test_ome_zarr_0_6_names_its_axes():
    system = {"name": "physical", "axes": [{"name": name} for name in "cyx"]}
    pyramid = {"coordinateSystems": [system], "datasets": [{"path": "0"}]}
    group = zarr.create_group("i.zarr", attributes={"ome": {"multiscales": [pyramid]}})
    group.create_array("0", data=X.reshape(3, 10, 10))
    np.testing.assert_array_equal(rows_of("i.zarr", sample_axes="y,x"), X.reshape(3, -1).T)


def test_matlab_objects_are_not_numbers():
    with h5py.File("s.mat", "w", userblock_size=512) as file:
        file["names"] = np.uint32([[3707764736, 2, 1, 1, 1, 1]])
        file["names"].attrs.update(MATLAB_class=np.bytes_("string"), MATLAB_object_decode=3)
    assert "no arrays of numbers" in refusal("fit", "s.mat")


@pytest.mark.parametrize("is_chunked", [False, True])
def test_twelve_bit_integers(is_chunked):
    kind, properties = h5py.h5t.STD_I16LE.copy(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    kind.set_precision(12)
    if is_chunked:
        properties.set_chunk((1, 2))
    with h5py.File("x.h5", "w") as file:
        h5py.h5d.create(file.id, b"X", kind, h5py.h5s.create_simple((2, 2)), properties)
        file["X"][...] = [[-5, 7], [2000, -2000]]
    np.testing.assert_array_equal(rows_of("x.h5"), [[-5, 7], [2000, -2000]])


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, {"fletcher32": True}],
)
def test_hdf5_chunks_give_what_h5py_gives(options, rng):
    x = table(300, 35, dtype="i2").astype(">i2").reshape(300, 5, 7)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", x.shape, x.dtype, chunks=(32, 2, 7), fillvalue=9, **options)[
            :, 2:
        ] = x[:, 2:]
        wanted = file["X"][...].reshape(300, -1)
    source = open_data("x.h5").source
    for start, stop in np.sort(rng.choice(301, (10, 2), replace=False)).tolist():
        np.testing.assert_array_equal(source.read(start, stop), wanted[start:stop])


def test_parquet_checksums_are_checked():
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1]}), "t.parquet", **options)
    path = Path("t.parquet")
    path.write_bytes(path.read_bytes().replace(X[30, 1].tobytes(), X[31, 1].tobytes()))
    assert "checksum" in refusal("fit", "t.parquet", "--L", 2)
