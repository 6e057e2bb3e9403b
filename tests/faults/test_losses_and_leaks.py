"""No credential is shown, no input or other output is lost, and nothing stays behind."""

import base64
import errno
import os
import pickle
import stat
from pathlib import Path

import dask.array as da
import fsspec
import h5py
import numpy as np
import psutil
import pytest
import xarray as xr
import zarr

import streamelm
from streamelm import PCA, StreamelmError
from streamelm.data.locations import Location
from streamelm.data.schema import Layout
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import Meaning, Result, open_sink
from support import invoke, refusal, run, spawn, store, table, wait_until

X = table(3000, 60)


@pytest.mark.parametrize("secret", ["my SECRET", "it's/SECRET", "a/b@c/SECRET", "SECRET#?x"])
@pytest.mark.parametrize(
    "form", ["http://ann:{1}@{0}/{2}", "http://{0}/{2}?note={1}&token=hunter2"]
)
def test_a_secret_is_sent_but_never_shown(host, form, secret):
    url = form.format(host, secret, store("x.zarr", X))
    model = PCA(2).fit(url)
    model.save("m.npz")
    streamelm.evaluate(model, url, report="r.html")
    os.truncate("x.zarr/c/1/0", 10)
    texts = [
        Path("r.html").read_text(),
        str(np.load("m.npz")["header"]),
        str(pickle.dumps(model)),
        repr(streamelm.open_data(url)),
        invoke("info", url).output,
        refusal("fit", url),
        refusal("fit", form.format(host, secret, "nothing.npy")),
        refusal("fit", "x.zarr", "--labels", form.format(host, secret, "nothing.npy")),
        refusal("transform", form.format(host, secret, "nothing.npz"), "x.zarr", "-o", "out"),
    ]
    assert not any("SECRET" in text or "hunter2" in text for text in texts)
    if "ann" in form:
        sent = Location.parse(url).secrets["headers"]["Authorization"].split()[1]
        assert base64.b64decode(sent).decode() == f"ann:{secret}"


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(("name", "mode"), [("o.npy", 0o600), ("o.npy", 0o664), ("o.zarr", 0o700)])
def test_permissions_are_kept(name, mode):
    model = PCA(2).fit(X)
    model.transform(X, out=name)
    (os.mkdir if name.endswith("zarr") else Path.touch)(Path("usual"))
    assert mode_of(name) == mode_of("usual")
    os.chmod(name, mode)
    model.transform(X, out=name, overwrite=True)
    assert mode_of(name) == mode


def test_staging_is_private(bucket):
    for name, is_folder in (("a", False), ("b", True), (f"{bucket}/m.npz", False)):
        with Output(name).staged(is_folder=is_folder) as stage:
            assert not mode_of(stage) & 0o077


def test_save_never_replaces_an_input():
    np.save("x.npy", X)
    np.save("y.npy", np.arange(3000) % 2)
    model = streamelm.SRP(2).fit("x.npy", "y.npy")
    model.save("m.npz")
    for fitted, name in (
        (model.refit(), "x.npy"),
        (model, "y.npy"),
        (streamelm.load("m.npz"), "x.npy"),
    ):
        with pytest.raises(StreamelmError, match="input"):
            fitted.save(name, overwrite=True)


def test_out_never_replaces_the_file_behind_an_object():
    model = PCA(2).fit(X)
    np.save("x.npy", X)
    xr.DataArray(X, name="v").to_netcdf("x.dat")
    with h5py.File("x.bin", "w") as file:
        file["X"] = X
    mapped = np.load("x.npy", mmap_mode="r")
    with h5py.File("x.bin") as file, xr.open_dataarray("x.dat") as array:
        for data, out in (
            (np.asarray(mapped)[10:], "x.npy"),
            (da.from_array(file["X"], 1000) * 2, "x.bin"),
            (file["X"], "x.bin"),
            (array, "x.dat"),
        ):
            with pytest.raises(StreamelmError, match="input"):
                model.transform(data, out=out, overwrite=True)


@pytest.mark.parametrize("is_inlined", [False, True])
@pytest.mark.parametrize("engine", ["netcdf4", "scipy", "zarr"])
def test_out_never_replaces_a_file_behind_xarray_arithmetic(engine, is_inlined):
    model = PCA(2).fit(X)
    whole = xr.Dataset({"v": (("time", "x"), X)}, {"time": np.arange(len(X), dtype="i4")})
    names = [f"part{i}.{'zarr' if engine == 'zarr' else 'nc'}" for i in range(3)]
    for i, name in enumerate(names):
        part = whole.isel(time=slice(1000 * i, 1000 * (i + 1)))
        if engine == "zarr":
            part.to_zarr(name, zarr_format=2)
        else:
            part.to_netcdf(name, engine=engine)
    with xr.open_mfdataset(names, engine=engine, inline_array=is_inlined) as opened:
        for data in (opened.v * 2 - opened.v, (opened + 0)[["v"]], (opened.v + 0).data):
            for name in names:
                with pytest.raises(StreamelmError, match="overwrite an input"):
                    model.transform(data, out=name, overwrite=True)
            model.transform(data, out="codes.npy", overwrite=True)
            np.testing.assert_allclose(np.load("codes.npy"), model.transform(X), atol=1e-4)


def test_out_never_replaces_the_file_that_loaded_values_came_from():
    xr.DataArray(X, {"time": np.arange(len(X))}, ("time", "x"), "v").to_netcdf("x.nc")
    with pytest.raises(StreamelmError, match="overwrite an input"):
        PCA(2).fit(X).transform(xr.load_dataarray("x.nc") * 2, out="x.nc", overwrite=True)


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.csv.bz2", "x.csv.xz", "x.zarr.zip"])
def test_a_default_name_has_no_suffix_of_the_input(name):
    assert Location.parse(name).stem == "x"


def test_brackets_in_an_s3_path_are_no_glob(bucket):
    model = PCA(2).fit(X)
    for name in ("run1", "run[1]", "run[1]", "run[1]"):
        model.transform(X, out=f"{bucket}/{name}.zarr", overwrite=True)
    for name in ("run1", "run[1]"):
        assert (
            len(fsspec.filesystem("s3", skip_instance_cache=True).find(f"{bucket}/{name}.zarr"))
            == 2
        )
    np.testing.assert_allclose(
        zarr.open_array(f"{bucket}/run1.zarr", mode="r")[:], model.transform(X), atol=1e-5
    )


@pytest.mark.parametrize("name", ["o.zarr", "o.npy", "{}/o.zarr", "{}/o.npy"])
@pytest.mark.parametrize("force", [False, True])
def test_of_two_runs_one_wins_whole(bucket, name, force):
    name, result = name.format(bucket), Result(Layout((2,), (3,)), np.dtype("f4"))
    outputs = Output(name, force), Output(name, force)

    def write(number, meanwhile):
        with open_sink(
            outputs[number], result, Meaning(streamelm.open_data(np.ones((1, 1))))
        ) as sink:
            sink.write(0, np.full((3, 2), number + 1, "f4"))
            meanwhile()

    failures = []

    def second_run():
        try:
            write(1, lambda: None)
        except StreamelmError as error:
            failures.append((1, str(error)))

    try:
        write(0, second_run)
    except StreamelmError as error:
        failures.append((0, str(error)))
    ((loser, message),) = failures
    assert "Another run" in message
    assert (streamelm.open_data(name).source.read(0, 3) == 2 - loser).all()


def test_a_kill_while_text_is_copied_leaves_nothing():
    os.mkdir("scratch")
    Path("t.csv").write_text("a,b,c\n" + "1.5,2.5,3.5\n" * 8_000_000)
    command = spawn("info", "t.csv", env=os.environ | {"TMPDIR": os.path.abspath("scratch")})
    process = psutil.Process(command.pid)
    wait_until(
        lambda: any(
            "scratch/streamelm" in os.path.realpath(fd)
            for fd in Path(f"/proc/{process.pid}/fd").iterdir()
        )
    )
    command.kill()
    command.communicate()
    assert os.listdir("scratch") == []


def test_a_full_disk_is_found_before_a_raster_is_mapped(monkeypatch):
    run(
        "fit",
        store("r.zarr", X.T.reshape(60, 50, 60)),
        "--sample-axes",
        "1,2",
        "--L",
        3,
        "-o",
        "m.npz",
    )

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    assert "No space left" in refusal("reconstruct", "m.npz", "r.zarr", "-o", "out.npy")


def test_a_model_is_on_the_disk_before_it_has_its_name(monkeypatch):
    seen, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda handle: (seen.append(os.path.exists("m.npz")), fsync(handle))
    )
    PCA(2).fit(X).save("m.npz")
    assert seen == [False, True]  # the file, and then its folder
