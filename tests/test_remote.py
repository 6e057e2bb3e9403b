"""A real S3 server and a real web server, on loopback."""

import os

import fsspec
import numpy as np
import pytest
import zarr

import streamelm
from support import invoke, refusal, relative_error, run, store, table


def test_data_model_and_output_on_s3(bucket):
    run("fit", f"{bucket}/x.zarr", "--L", 8, "-o", f"{bucket}/m.npz")
    wanted = streamelm.SELMAE(8).fit(table())
    assert relative_error(streamelm.load(f"{bucket}/m.npz").components_, wanted.components_) < 1e-9
    words = ["transform", f"{bucket}/m.npz", f"{bucket}/x.zarr", "-o"]
    run(*words, f"{bucket}/codes.npy")
    with fsspec.open(f"{bucket}/codes.npy") as file:
        assert relative_error(np.load(file), wanted.transform(table())) < 1e-6
    for more in ([], ["--force"], ["--force"]):
        run(*words, f"{bucket}/codes.zarr", *more)
        codes = zarr.open_array(f"{bucket}/codes.zarr", mode="r")[:]
        assert relative_error(codes, wanted.transform(table())) < 1e-6
        assert (
            len(fsspec.filesystem("s3", skip_instance_cache=True).find(f"{bucket}/codes.zarr")) == 2
        )


def test_s3_outputs_are_guarded(bucket):
    run("fit", f"{bucket}/x.zarr", "--L", 8, "-o", "m.npz")
    x = table(20_000)
    x[-1] = np.nan
    store("bad.zarr", x)
    words = ["transform", "m.npz", f"{bucket}/x.zarr", "-o"]
    run(*words, f"{bucket}/codes.zarr")
    assert "--force" in refusal(*words, f"{bucket}/codes.zarr")
    assert "input" in refusal(*words, f"{bucket}/x.zarr", "--force")
    assert "never replaced" in refusal(
        "transform", "m.npz", "bad.zarr", "-o", f"{bucket}/x.zarr", "--force"
    )
    assert "NaN" in refusal(
        "transform", "m.npz", "bad.zarr", "-o", f"{bucket}/codes.zarr", "--force"
    )
    codes = zarr.open_array(f"{bucket}/codes.zarr", mode="r")[:]
    assert relative_error(codes, streamelm.load("m.npz").transform(table())) < 1e-6
    assert "hunter2" not in refusal(
        "fit", "bad.zarr", "-o", bucket.replace("//", "//ann:hunter2@") + "/m.npz"
    )
    assert "does not exist" in refusal("fit", f"{bucket}/nothing.zarr")


@pytest.mark.parametrize("form", ["http://ann:hunter2@{}/{}", "http://{}/{}?token=hunter2"])
def test_web_server_and_its_credentials(host, form):
    store("x.zarr", table())
    fitted = invoke("fit", form.format(host, "x.zarr"), "--L", 8)
    assert fitted.exit_code == 0, fitted.output
    wanted = streamelm.SELMAE(8).fit(table()).components_
    assert (
        relative_error(streamelm.load(form.format(host, "x.selm.npz")).components_, wanted) < 1e-9
    )
    os.truncate("x.zarr/c/1/0", 10)
    texts = [
        fitted.output,
        invoke("info", form.format(host, "x.zarr")).output,
        refusal("fit", form.format(host, "x.zarr"), "--force"),
        refusal("fit", form.format(host, "nothing.zarr")),
        str(np.load("x.selm.npz")["header"]),
    ]
    assert "c/1/0" in texts[2]
    assert not any("hunter2" in text for text in texts)


def test_denied_access(host):
    store("x.zarr", table())
    for query in ("", "?token=metadata"):
        assert "denied" in refusal("fit", f"http://{host}/x.zarr{query}")


def test_shards_on_a_server_without_ranges(host):
    store(
        "x.zarr", table(20_000), chunks=(100, table().shape[1]), shards=(20_000, table().shape[1])
    )
    rows = streamelm.open_data(f"http://{host}/x.zarr?token=hunter2").source
    with pytest.raises(streamelm.StreamelmError, match="does not answer range requests"):
        rows.read(5000, 5100)
