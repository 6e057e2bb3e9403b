import functools
import http.server
import threading
import uuid

import numpy as np
import pytest

from streamelm.engine import plan
from streamelm.jobs import apply
from support import store, table


@pytest.fixture
def kernels(monkeypatch):
    """Send small inputs, meant for NumPy or BLAS, through the kernels that large ones get."""
    monkeypatch.setattr(plan, "SMALL_FLOPS", 0)
    monkeypatch.setattr(plan, "NARROW_BLOCK_CELLS", 0)
    monkeypatch.setattr(apply, "FEW_CELLS", 0)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STREAMELM_TRACEBACK", raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class Guarded(http.server.SimpleHTTPRequestHandler):
    """Wants a token or a password. It lists no folders and gives no ETags."""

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
    """A web server on loopback, for the test's folder."""
    handler = functools.partial(Guarded, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def _s3_server():
    from moto.server import ThreadedMotoServer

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
def bucket(_s3_server):
    """A new bucket of an S3 server on loopback, with x.zarr in it."""
    import boto3

    name = uuid.uuid4().hex
    boto3.client("s3").create_bucket(Bucket=name)
    store(f"s3://{name}/x.zarr", table())
    return f"s3://{name}"
