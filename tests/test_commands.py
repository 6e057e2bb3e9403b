"""The commands, on real files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import zarr

import streamelm
from support import invoke, refusal, relative_error, rows_of, run, store, table


@pytest.fixture
def x():
    values = table(2000, 48).reshape(2000, 4, 4, 3)
    store("x.zarr", values, (300, 4, 4, 3))
    return values


@pytest.fixture
def model(x):
    run("fit", "x.zarr", "--L", 12, "-o", "m.npz")
    return streamelm.load("m.npz")


def test_fit_names_its_model_and_sums_up(x):
    text = invoke("fit", "x.zarr/", "--method", "elm", "--L", 12).stdout
    for word in ("2,000", "time", "NMSE", "variance explained", "global", "x.elm.npz"):
        assert word in text
    wanted = streamelm.ELMAE(12).fit(x)
    np.testing.assert_allclose(streamelm.load("x.elm.npz").components_, wanted.components_)
    assert run("info", "x.elm.npz") == wanted.summary() | {"by_size": wanted.by_size()}


@pytest.mark.parametrize("suffix", ["zarr", "npy"])
def test_transform_inverse_and_reconstruct(x, model, suffix):
    def read(name):
        return np.load(f"{name}.npy") if suffix == "npy" else zarr.open_array(f"{name}.zarr")[:]

    run("transform", "m.npz", "x.zarr", "-o", f"codes.{suffix}")
    run("inverse", "m.npz", f"codes.{suffix}", "-o", f"back.{suffix}")
    run("reconstruct", "m.npz", "x.zarr", "-o", f"clean.{suffix}")
    with np.load("m.npz") as file:  # NumPy alone can apply a model
        wanted = (x.reshape(2000, -1) - file["mean"]) / file["scale"] @ file["components"].T
    assert read("codes").dtype == np.float32
    assert relative_error(read("codes"), wanted) < 1e-6
    assert relative_error(read("back"), x) < 0.25
    np.testing.assert_allclose(read("clean"), model.reconstruct(x), atol=1e-5)


@pytest.mark.usefixtures("kernels")
def test_transform_is_the_same_on_any_workers():
    run("fit", store("x.zarr", table(40_000, 10), (30, 10)), "--L", 3, "-o", "m.npz")
    for workers in (1, 4):
        run("transform", "m.npz", "x.zarr", "-o", f"{workers}.zarr", "--workers", workers)
    np.testing.assert_array_equal(zarr.open_array("1.zarr")[:], zarr.open_array("4.zarr")[:])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.zeros((0, 4)), "no rows"),
        (np.zeros((4, 0)), "no columns"),
        (np.array([["a", "b"]], np.dtypes.StringDType()), "text"),
        (np.ones((4, 4), complex), "complex"),
    ],
)
def test_unusable_array(values, words):
    assert words in refusal("fit", store("x.zarr", values, (2, 2)))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_value_that_is_not_finite(model, value, word):
    values = table(20_000, 48).reshape(-1, 4, 4, 3)
    values[19_999, 1, 2, 0] = value
    store("bad.zarr", values)
    for words in (["fit"], ["transform", "m.npz"], ["update", "m.npz"]):
        message = refusal(*words, "bad.zarr", "-o", "out")
        assert f"{word} at row 19999, column 18 (index [19999, 1, 2, 0])" in message


def test_missing_and_ambiguous_input():
    assert "nowhere.zarr does not exist" in refusal("fit", "nowhere.zarr")
    assert "nowhere.npz does not exist" in refusal("transform", "nowhere.npz", "x", "-o", "y")
    group = zarr.create_group("g.zarr")
    for name in ("first", "second"):
        group.create_array(name, data=table(50))
    message = refusal("fit", "g.zarr")
    assert all(word in message for word in ("first", "second", "--array"))
    assert run("fit", "g.zarr", "--array", "second", "--L", 2)["rows"] == 50


@pytest.mark.parametrize(
    "words",
    [
        ("--L", 0),
        ("--L", -3),
        ("--C", 0),
        ("--C", "nan"),
        ("--workers", 0),
        ("--seed", -1),
        ("--memory", "lots"),
    ],
)
def test_bad_usage(x, words):
    assert words[0] in refusal("fit", "x.zarr", *words, status=2)


def test_wrong_shape_for_the_model(model):
    store("narrow.zarr", table(50, 47))
    store("turned.zarr", table(50, 48).reshape(50, 3, 4, 4))
    assert "47 columns" in refusal("transform", "m.npz", "narrow.zarr", "-o", "out")
    assert "codes have 12" in refusal("inverse", "m.npz", "narrow.zarr", "-o", "out")
    assert "(3, 4, 4)" in refusal("transform", "m.npz", "turned.zarr", "-o", "out")


def test_damaged_foreign_and_newer_models(model):
    whole = Path("m.npz").read_bytes()
    Path("short.npz").write_bytes(whole[: len(whole) // 2])
    Path("flipped.npz").write_bytes(whole[:3000] + bytes([whole[3000] ^ 1]) + whole[3001:])
    np.savez("foreign.npz", a=np.ones(3))
    arrays = dict(np.load("m.npz"))
    header = json.loads(str(arrays["header"])) | {"streamelm_format": 99}
    np.savez("newer.npz", **arrays | {"header": json.dumps(header)})
    for name, words in [
        ("short", "damaged"),
        ("flipped", "damaged"),
        ("foreign", "not a"),
        ("newer", "newer"),
    ]:
        assert words in refusal("transform", f"{name}.npz", "x.zarr", "-o", "out")


@pytest.mark.parametrize("name", ["out.zarr", "out.npy"])
def test_output_is_replaced_only_with_force(model, name):
    words = ["transform", "m.npz", "x.zarr", "-o", name]
    run(*words)
    assert "--force" in refusal(*words)
    run(*words, "--force")
    assert sorted(os.listdir()) == ["m.npz", name, "x.zarr"]


def test_inputs_and_other_folders_are_never_replaced(x, model):
    run("transform", "m.npz", "x.zarr", "-o", "codes.zarr")
    os.symlink("x.zarr", "link.zarr")
    os.link("m.npz", "same.npz")
    for name in ("x.zarr", "link.zarr", "x.zarr/c/0", "m.npz", "same.npz", "."):
        assert "input" in refusal("transform", "m.npz", "x.zarr", "-o", name, "--force")
    assert "input" in refusal("inverse", "m.npz", "codes.zarr", "-o", "codes.zarr", "--force")
    store("theirs.zarr", table(5))
    Path("codes.zarr/notes.txt").write_text("mine")
    for name in ("theirs.zarr", "codes.zarr"):
        assert "never replaced" in refusal("transform", "m.npz", "x.zarr", "-o", name, "--force")
    np.testing.assert_array_equal(zarr.open_array("x.zarr")[:], x)


def test_failed_run_keeps_the_old_output(x, model):
    run("transform", "m.npz", "x.zarr", "-o", "out.zarr")
    zarr.open_array("x.zarr")[-1] = np.nan
    refusal("transform", "m.npz", "x.zarr", "-o", "out.zarr", "--force")
    np.testing.assert_allclose(zarr.open_array("out.zarr")[:], model.transform(x), atol=1e-5)


def test_demo():
    text = invoke("demo").stdout
    assert "$ streamelm fit" in text
    assert zarr.open_array("streamelm-demo/codes.zarr").shape[1] == 64
    assert run("info", "streamelm-demo/model.npz")["explained"] > 0.9
    assert "<img" in Path("streamelm-demo/report.html").read_text()
    assert "--force" in refusal("demo")


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "streamelm_cli", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"numpy"}),
        (["fit", "x.zarr"], {"sklearn", "distributed", "dask.array", "pandas"}),
    ],
)
def test_start_up_imports(x, words, unwanted):
    imported = imported_by(*words)
    assert "click" in imported
    assert not imported & unwanted


def test_transform_of_floats_to_parquet_loads_neither_numba_nor_pandas():
    x = np.random.default_rng(0).standard_normal((60_000, 200), "f4")
    vectors = pyarrow.FixedSizeListArray.from_arrays(x.ravel(), 200)
    pyarrow.parquet.write_table(pyarrow.table({"id": range(len(x)), "v": vectors}), "x.parquet")
    model = streamelm.PCA(20).fit("x.parquet")
    model.save("m.npz")
    imported = imported_by("transform", "m.npz", "x.parquet", "-o", "codes.parquet")
    assert not imported & {"numba", "pandas"}
    wanted = (x - model.mean_) @ model.components_.T
    assert relative_error(rows_of("codes.parquet"), wanted) < 1e-6


def test_the_help_of_fit_has_headings():
    sections = invoke("fit", "--help").stdout.split("\n\n")
    flags = {section.split(":")[0]: section for section in sections}
    assert "--hidden N" in flags["Options"]
    assert "--eta" in flags["Settings of some methods"]
    assert "--labels" in flags["Reading the data"]
    assert "--memory" in flags["Running"]
    assert "--force" in flags["Output"]
