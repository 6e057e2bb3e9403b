"""`device="cuda"`. On a machine with no GPU, a stand-in checks what is on which side of the bus."""

import importlib.util
import sys

import pytest
import scipy.sparse as sp

import stand_in_cupy
import streamelm
from streamelm import SELMAE, StreamelmError
from streamelm.backends.cuda import cupy_module
from streamelm.methods.registry import METHODS
from support import exact_beta, labelled, output, refusal, relative_error, small, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")


@pytest.fixture(params=["gpu", "stand-in"])
def device(request, monkeypatch):
    if request.param == "stand-in":
        monkeypatch.setitem(sys.modules, "cupy", stand_in_cupy)
    try:
        cupy_module()
    except StreamelmError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("method", METHODS)
def test_same_model_as_on_the_cpu(device, method):
    x, y = labelled(20_000)
    wanted = output(small(method).fit(x, y), x)
    model = small(method, device="cuda").fit(store("x.zarr", x), y)
    model.save("m.npz")
    for fitted in (model, streamelm.load("m.npz")):
        assert relative_error(output(fitted, x), wanted) < (2e-2 if method == "nmf" else 2e-3)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 2e-3), ("double", 1e-6)])
def test_accuracy(device, dtype, precision, tolerance):
    x = table(20_000, dtype=dtype)
    model = SELMAE(40, device="cuda", precision=precision).fit(x)
    assert relative_error(model.components_, exact_beta(model, x)) < tolerance


@pytest.mark.parametrize(
    "settings", [{"activation": "gaussian"}, {"class_weight": "balanced", "n_components": 600}]
)
def test_other_networks(device, settings):
    x, y = labelled(500)
    got, wanted = (
        small("elm-classifier", device=name, C=1).set_params(**settings).fit(x, y)
        for name in ("cuda", "cpu")
    )
    assert relative_error(output(got, x), output(wanted, x)) < 2e-3


def test_the_pool_uses_the_callers_device(monkeypatch, kernels):
    monkeypatch.setitem(sys.modules, "cupy", stand_in_cupy)
    monkeypatch.setattr(stand_in_cupy, "devices_used", set())
    x = table(20_000)
    with stand_in_cupy.cuda.Device(1):
        SELMAE(40, device="cuda", workers=2).fit(x).transform(x)
        assert stand_in_cupy.cuda.Device().id == 1
    assert stand_in_cupy.devices_used == {1}


def test_what_the_device_cannot_take(device, monkeypatch):
    with pytest.raises(StreamelmError, match="Sparse"):
        SELMAE(device="cuda").fit(sp.csr_array(table()))
    monkeypatch.setattr("streamelm.backends.cuda.free_bytes", lambda: 10**6)
    with pytest.raises(StreamelmError, match="on the GPU"):
        SELMAE(device="cuda").fit(table())


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")
def test_without_cupy():
    message = refusal("fit", store("x.zarr", table()), "--device", "cuda")
    assert "CuPy" in message
    assert "streamelm[gpu]" in message
