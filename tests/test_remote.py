"""A real S3 server and a real web server, on loopback."""

import functools
import http.server
import os
import threading

import boto3
import fsspec
import numpy as np
import pytest
import zarr
from moto.server import ThreadedMotoServer

import streamelm
from support import invoke, refusal, relative_error, run, store, table


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        yield
    server.stop()


@pytest.fixture
def bucket(endpoint, request):
    name = request.node.name.replace("_", "-")
    boto3.client("s3").create_bucket(Bucket=name)
    store(f"s3://{name}/x.zarr", table())
    return f"s3://{name}"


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


class Guarded(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if "token=metadata" in self.path and "/c/" not in self.path:
            return super().send_head()
        if "token=hunter2" in self.path or self.headers["Authorization"]:
            return super().send_head()
        return self.send_error(403)

    def list_directory(self, path):
        return self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path):
    handler = functools.partial(Guarded, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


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
