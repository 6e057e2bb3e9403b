"""Cubes, stores and URLs as people have them give what a clean copy gives."""

import gzip
import json
import os
import struct
import subprocess
from pathlib import Path

import fsspec
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from conftest import Guarded
from streamelm import PCA, ELMClassifier, StreamelmError, open_data
from support import COMMAND, assert_is_pca_of, labelled, ocean, refusal, rows_of, store, table

X = table(100, 6)
MAPS = ocean(12).fillna(0)
FLAT = MAPS.to_numpy().reshape(12, -1)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "zarr"])
def test_one_file_for_each_time_step(kind):
    for i, day in enumerate(MAPS):
        if kind == "zarr":
            day.to_zarr(f"day{i}.zarr", consolidated=False)
        else:
            day.to_netcdf(f"day{i}.nc", format=kind)
    assert_array_equal(rows_of("day*"), FLAT)
    assert_array_equal(rows_of("day*", rows="time=2000-01-03"), FLAT[2:3])
    assert_array_equal(rows_of("day3.*", sample_axes="time"), FLAT[3:4])
    assert rows_of("day*", sample_axes="lat").shape == (12 * 6, 8)
    model = PCA(3).fit("day*")
    assert_allclose(model.transform("day3.*"), model.transform(MAPS)[3:4], atol=1e-4)
    model.transform("day*", out="codes.nc")
    assert_array_equal(xr.load_dataset("codes.nc")["time"], MAPS["time"])


def test_maps_that_give_no_time():
    for i, day in enumerate(MAPS):
        day.drop_vars("time").to_netcdf(f"day{i}.nc")
    assert_array_equal(rows_of("day*"), FLAT)


def test_shards_of_samples_that_note_a_time():
    for i in range(2):
        shard = xr.DataArray(X[50 * i : 50 * i + 50], {"time": i}, ("sample", "feature"), "v")
        shard.to_netcdf(f"{i}.nc")
    assert_array_equal(rows_of("*.nc"), X)


@pytest.mark.parametrize("kind", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("is_unlimited", [False, True])
def test_classic_netcdf(kind, is_unlimited):
    with netCDF4.Dataset("v.nc", "w", format=f"NETCDF3_{kind}") as file:
        file.createDimension("time", None if is_unlimited else 100)
        file.createDimension("x", 6)
        file.createVariable("time", "f8", "time")[:] = range(100)
        variable = file.createVariable("v", "i2", ("time", "x"), fill_value=-999)
        variable.scale_factor = 0.25
        variable[:] = np.ma.masked_greater(X, 2)
        wanted = variable[:].filled(np.nan)
    Path("v.nc.gz").write_bytes(gzip.compress(Path("v.nc").read_bytes()))
    with netCDF4.Dataset("v.nc") as file:
        for given in ("v.nc", "v.nc.gz", file["v"]):
            assert_array_equal(rows_of(given), wanted)
            assert not open_data(given).source.storage.is_in_memory
    os.truncate("v.nc", 1000)
    refusal("fit", "v.nc")


def test_a_netcdf_variable_that_has_no_file():
    with netCDF4.Dataset("nowhere.nc", "w", diskless=True) as file:
        file.createDimension("x", 6)
        file.createDimension("time", 100)
        variable = file.createVariable("v", "i2", ("x", "time"))
        variable.scale_factor = 0.25
        variable[:] = np.ma.masked_greater(X.T, 2)
        assert_array_equal(rows_of(variable, sample_axes="time"), variable[:].filled(np.nan).T)
        assert rows_of(file, array="v").shape == (6, 100)
        with pytest.raises(StreamelmError, match="variables v"):
            open_data(file)


def test_an_object_that_can_only_be_sliced():
    values, sizes = table(60_000, 100), []

    class Sliced:
        shape, dtype = values.shape, values.dtype

        def __getitem__(self, selection):
            sizes.append(values[selection].size)
            return values[selection]

    model = PCA(3).fit(Sliced())
    assert_is_pca_of(model, values)
    assert_allclose(model.transform(Sliced()), model.transform(values), atol=1e-4)
    assert max(sizes) < values.size


def test_a_sibling_that_zarr_cannot_open():
    zarr.create_group("g.zarr", zarr_format=2).create_array("data", data=X)
    metadata = json.loads(Path("g.zarr/data/.zarray").read_text())
    os.mkdir("g.zarr/notes")
    unknown = {"dtype": "|O", "filters": [{"id": "pickle"}]}
    Path("g.zarr/notes/.zarray").write_text(json.dumps(metadata | unknown))
    assert_array_equal(rows_of("g.zarr"), X)
    assert_array_equal(rows_of("g.zarr/data"), X)


def test_rectilinear_chunks_are_refused():
    metadata = json.loads(Path(store("x.zarr", X), "zarr.json").read_text())
    edges = {"kind": "inline", "chunk_shapes": [[30, 70], [6]]}
    metadata["chunk_grid"] = {"name": "rectilinear", "configuration": edges}
    Path("x.zarr/zarr.json").write_text(json.dumps(metadata))
    assert "chunks of one size" in refusal("fit", "x.zarr")


def test_kerchunk_references_are_refused():
    Path("refs.json").write_text(json.dumps({"version": 1, "refs": {"v/0.0": ["v.nc", 0, 8]}}))
    assert "give those files" in refusal("fit", "refs.json")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_group_over_http(host, version):
    url = f"http://{host}/g.zarr?token=hunter2"
    MAPS.to_zarr("g.zarr", zarr_format=version, consolidated=False)
    message = refusal("fit", url)
    assert "--array" in message
    assert "hunter2" not in message
    assert_array_equal(rows_of(url, array="sst"), FLAT)
    zarr.consolidate_metadata("g.zarr")
    assert_array_equal(rows_of(url), FLAT)


def test_a_url_with_no_known_suffix(host):
    images = table(50, 16, dtype="u1")
    header = struct.pack(">4B3I", 0, 0, 8, 3, 50, 4, 4)
    Path("images-idx3-ubyte.gz").write_bytes(gzip.compress(header + images.tobytes()))
    assert_array_equal(rows_of(f"http://{host}/images-idx3-ubyte.gz?token=hunter2"), images)


def test_a_download_outlasts_a_busy_server(host, monkeypatch):
    np.save("x.npy", X)
    failures = [503, 429]
    serve = Guarded.do_GET
    monkeypatch.setattr(
        Guarded, "do_GET", lambda self: self.send_error(failures.pop()) if failures else serve(self)
    )
    url = f"http://{host}/x.npy?token=hunter2"
    assert_array_equal(rows_of(url), X)
    monkeypatch.setattr("streamelm.data.locations._RETRY_WAITS", (0, 0))
    failures += [503] * 20
    message = refusal("fit", url)
    assert "503" in message
    assert "hunter2" not in message


def test_a_folder_on_s3(bucket):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame[:50].to_parquet(f"{bucket}/t.parquet/year=9/part.parquet")
    frame[50:].to_parquet(f"{bucket}/t.parquet/year=10/part.parquet")
    system = fsspec.filesystem("s3")
    system.pipe(f"{bucket}/t.parquet/_SUCCESS", b"")
    assert_array_equal(rows_of(f"{bucket}/t.parquet"), X)
    assert_array_equal(rows_of(f"{bucket}/t.parquet", rows="year=10"), X[50:])
    for i in range(2):
        store(f"{bucket}/stores/{i}.zarr", X[50 * i : 50 * i + 50])
    assert_array_equal(rows_of(f"{bucket}/stores"), X)
    system.pipe(f"{bucket}/t.parquet/_delta_log/0.json", b"{}")
    assert "Delta Lake" in refusal("fit", f"{bucket}/t.parquet")


def test_a_public_bucket(bucket):
    system = fsspec.filesystem("s3")
    system.invalidate_cache()
    system.chmod(f"{bucket}/x.zarr", "public-read", recursive=True)
    secrets = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
    env = {name: os.environ[name] for name in os.environ.keys() - secrets} | {"HOME": os.getcwd()}
    words = [*COMMAND, "info", f"{bucket}/x.zarr", "--json"]
    assert b"FSSPEC_S3_ANON=true" in subprocess.run(words, env=env, capture_output=True).stderr
    found = subprocess.check_output(words, env=env | {"FSSPEC_S3_ANON": "true"})
    assert b"3000" in found


def test_a_matlab_file_that_also_holds_a_string():
    def element(kind, data):
        return struct.pack("<2I", kind, len(data)) + data + bytes(-len(data) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("<2I", kind, 0)) + b"".join(parts))

    scipy.io.savemat("x.mat", {"data": X})
    handle = matrix(13, element(5, struct.pack("<2i", 1, 1)), element(1, b""), element(6, bytes(4)))
    names = (element(1, word) for word in (b"title", b"MCOS", b"string"))
    with open("x.mat", "ab") as file:
        file.write(matrix(17, *names, handle))
    assert_array_equal(rows_of("x.mat"), X)


@pytest.mark.parametrize("size", [512, 1 << 17])
@pytest.mark.parametrize("chunks", [None, (10, 6)])
def test_an_hdf5_user_block(size, chunks):
    with h5py.File("x.h5", "w", userblock_size=size) as file:
        file.create_dataset("data", data=X, chunks=chunks)
    assert_array_equal(rows_of("x.h5"), X)


def test_score_takes_a_path():
    x, y = labelled(300)
    np.savez("d.npz", X=x, y=y)
    model = ELMClassifier(50).fit("d.npz", "y")
    assert model.score("d.npz", "y") == model.score(x, y)


def test_help_into_a_windows_pipe():
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"--method" in subprocess.check_output([*COMMAND, "fit", "--help"], env=env)


def test_a_clone_shares_its_client():
    from distributed import Client

    with Client(n_workers=0, dashboard_address=None, host="127.0.0.1") as client:
        assert clone(PCA(2, scheduler=client)).scheduler is client


def test_a_mistyped_keyword_of_refit():
    with pytest.raises(StreamelmError, match="n_component"):
        PCA(2).fit(X).refit(n_component=3)
