"""Data, float64 references, and ways to run the command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from scipy.special import expit

from streamelm_cli.main import cli

COMMAND = [sys.executable, "-m", "streamelm_cli"]
SHARED = Path(__file__).parents[2] / "shared" / "data"

ACTIVATIONS = {
    "sigmoid": expit,
    "linear": lambda z: z,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "hardlim": lambda z: (z >= 0).astype(float),
    "sine": np.sin,
}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not at hand")
    return SHARED / name


def table(rows=3000, width=60, rank=8, noise=0.3, seed=0, dtype="f4"):
    """A few strong directions plus noise; as pictures' levels for an integer dtype."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, width)) / np.sqrt(rank)
    x += noise * rng.normal(size=x.shape) + rng.normal(size=width)
    if np.dtype(dtype).kind in "iu":
        x = (x * 20 + (120 if np.dtype(dtype).kind == "u" else 0)).clip(
            max(np.iinfo(dtype).min, -1e9), min(np.iinfo(dtype).max, 1e9)
        )
    return x.astype(dtype)


def labelled(rows=3000, width=40, classes=3, seed=0):
    """Non-negative rows, half of their values 0, and labels that depend on them."""
    y = np.random.default_rng(seed).integers(classes, size=rows)
    centres = np.random.default_rng(99).normal(size=(classes, width))
    x = table(rows, width, seed=seed) - table(rows, width, seed=seed).mean(0) + 0.7 * centres[y]
    return np.maximum(x, 0).astype("f4"), y


def cells(count=900, genes=200):
    """Raw counts as AnnData, with an empty cell and a gene that is never seen."""
    import anndata
    import pandas as pd
    import scipy.sparse

    rng = np.random.default_rng(0)
    kinds = rng.integers(4, size=count)
    markers = (rng.random((4, genes)) < 0.2) * rng.normal(size=(4, genes)) * 1.5
    counts = rng.poisson(np.exp(rng.normal(size=genes) - 1 + markers)[kinds]).astype("f4")
    counts[5], counts[:, 150] = 0, 0
    columns = {"kind": pd.Categorical(np.array(list("BTNM"))[kinds]), "is_good": kinds > 0}
    obs = pd.DataFrame(columns, [f"cell{i}" for i in range(count)])
    var = pd.DataFrame(index=[f"gene{i}" for i in range(genes)])
    return anndata.AnnData(scipy.sparse.csr_matrix(counts), obs, var)


def ocean(days=1100, calendar="standard"):
    """Daily maps with seasons, and land as NaN."""
    import xarray as xr

    time = xr.date_range("2000-01-01T12", periods=days, calendar=calendar)
    lat, lon = np.linspace(-75, 75, 6), np.arange(8) * 45.0
    seasons = np.sin(np.arange(days) / 58)[:, None, None] * lat[:, None] / 10
    values = 280 + seasons + table(days, 48, dtype="f8").reshape(days, 6, 8)
    values[:, 3:5, :4] = np.nan
    return xr.DataArray(
        values, {"time": time, "lat": lat, "lon": lon}, name="sst", attrs={"units": "K"}
    )


def store(path, x, chunks=None, **options):
    zarr.create_array(str(path), data=x, chunks=chunks or (700, *x.shape[1:]), **options)
    return str(path)


def tiled_store(path, chunk, copies):
    """A long store that takes the disk space of one chunk."""
    shape = (len(chunk) * copies, chunk.shape[1])
    zarr.create_array(str(path), shape=shape, chunks=chunk.shape, dtype=chunk.dtype)[
        : len(chunk)
    ] = chunk
    for i in range(1, copies):
        Path(path, f"c/{i}").mkdir()
        os.link(Path(path, "c/0/0"), Path(path, f"c/{i}/0"))
    return str(path)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def hidden(model, x):
    layer = model.encoder_
    z = (np.asarray(x, float) - layer.mean) / layer.scale @ layer.weights + layer.bias
    return ACTIVATIONS[getattr(model, "activation", "sigmoid")](z)


def scaled(model, x):
    return (np.asarray(x, float) - model.mean_) / model.scale_


def exact_beta(model, x):
    """Least squares in float64 on the model's own encoder."""
    h, target = hidden(model, x), scaled(model, x)
    if model.C is None:
        return np.linalg.lstsq(h, target)[0]
    return np.linalg.solve(np.eye(h.shape[1]) / model.C + h.T @ h, h.T @ target)


def unexplained(model, x, beta=None):
    target = scaled(model, x)
    residual = hidden(model, x) @ (model.components_ if beta is None else beta) - target
    return np.sum(residual**2) / np.sum((target - target.mean(0)) ** 2)


def small(method, **settings):
    """A quick estimator of any method."""
    from streamelm.estimators.stored import ESTIMATORS

    kind = ESTIMATORS[method]
    limits = {"max_passes": 8} if hasattr(kind, "max_passes") else {}
    limits |= {"n_hidden": 60} if method == "us-elm" else {}
    return kind(6, **limits | settings)


def output(model, x):
    """The numbers that a model of any method gives."""
    action = next(
        name for name in ("transform", "decision_function", "predict") if hasattr(model, name)
    )
    return getattr(model, action)(x)


def rows_of(data, **options):
    """All that streamelm reads in an input, as one dense array."""
    from streamelm import open_data
    from streamelm.matrices import dense

    dataset = open_data(data, **options)
    return dense(dataset.source.read(0, dataset.n_rows))


def assert_is_pca_of(model, x):
    flat = np.reshape(x, (len(x), -1)).astype(float)
    wanted = np.linalg.svd(flat - flat.mean(0), compute_uv=False) ** 2 / (len(x) - 1)
    assert model.n_samples_seen_ == len(x)
    np.testing.assert_allclose(model.explained_variance_, wanted[: model.n_components_], rtol=2e-4)


def invoke(*words):
    return CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False)


def run(*words):
    """The JSON result of a command that must succeed."""
    result = invoke(*words, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(*words, status=1):
    """The message of a command that must fail cleanly and leave nothing behind."""
    before = set(os.listdir())
    result = invoke(*words)
    assert result.exit_code == status, result.output
    assert "The run failed" not in result.stderr
    assert set(os.listdir()) == before
    return result.stderr


def spawn(*words, program=COMMAND, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*program, *map(str, words)], **pipes, **options)


def spawn_eager(*words):
    """The command, with short partitions and a checkpoint after each."""
    script = (
        "from streamelm.engine import checkpoint, cluster;"
        "checkpoint.SHORTEST_INTERVAL, checkpoint.TIME_SHARE, cluster.PARTITION_SECONDS = 0, 1, 0;"
        "from streamelm_cli.main import main; main()"
    )
    return spawn(*words, program=[sys.executable, "-c", script])


def finish(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out, err


def peak_memory(*words):
    """Of the command, in bytes. Linux only: ru_maxrss would count the memory of this process too."""
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    script = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()));"
        "from streamelm_cli.main import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return 1024 * int(done.stdout.split("VmHWM:")[1].split()[0])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
