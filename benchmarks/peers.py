"""What users run in place of streamelm, each as one process that imports only what it needs.

    python -m benchmarks.peers PEER DATA MODEL OUT [LABELS]

MODEL is streamelm's own result. A peer takes its random weights and its settings from there, so that
the answers can be compared, and so is spared the time to sample and to draw them.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

BATCH = 4096


class Job:
    def __init__(self, data: str, model: str, out: str, labels: str = "") -> None:
        self.path, self.out, self.labels = data, out, labels
        self.model: Any = np.load(model) if os.path.exists(model) else {}

    @property
    def count(self) -> int:
        return json.loads(str(self.model["header"]))["settings"]["n_components"]

    def open(self) -> Any:
        import zarr

        return zarr.open(self.path, mode="r")

    def whole(self) -> Any:
        data = self.open()
        return _csr(data, slice(0, data.attrs["shape"][0])) if "shape" in data.attrs else data[:]

    def encoder(self) -> tuple[np.ndarray, ...]:
        """Shift, factor, weights and bias, in float32."""
        part = {
            name: self.model[f"encoder.{name}"]
            for name in ("mean", "scale", "pattern", "gain", "bias")
        }
        weights = part["pattern"].astype("f4") * np.float32(part["gain"])
        return (
            part["mean"].astype("f4"),
            (1 / part["scale"]).astype("f4"),
            weights,
            part["bias"].astype("f4"),
        )


def _csr(group: Any, rows: slice) -> Any:
    from scipy.sparse import csr_array

    edges = group["indptr"][rows.start : rows.stop + 1]
    parts = (group[name][edges[0] : edges[-1]] for name in ("data", "indices"))
    return csr_array(
        (*parts, (edges - edges[0]).astype("i4")), (len(edges) - 1, group.attrs["shape"][1])
    )


def _batches(rows: int, chunk: int) -> list[slice]:
    step = chunk * max(1, BATCH // chunk)
    return [slice(start, min(rows, start + step)) for start in range(0, rows, step)]


def _in_lanes(work: Callable[[Iterable[slice]], Any], batches: list[slice]) -> list[Any]:
    """One thread for each core, each with a single BLAS thread."""
    from threadpoolctl import threadpool_limits

    cores = min(len(batches), len(os.sched_getaffinity(0)))
    with threadpool_limits(1 if cores > 1 else None), ThreadPoolExecutor(cores) as pool:
        return list(pool.map(work, [batches[lane::cores] for lane in range(cores)]))


def _batches_of(data: Any) -> list[slice]:
    stored = (data.shards or data.chunks)[0]
    return (
        _batches(data.shape[0], stored)
        if data.shape[1] < 10_000
        else [
            slice(start, min(data.shape[0], start + stored))
            for start in range(0, data.shape[0], stored)
        ]
    )


def _standardized(rows: np.ndarray, shift: np.ndarray, factor: np.ndarray) -> np.ndarray:
    x = rows.astype("f4", copy=False)
    x -= shift
    x *= factor
    return x


def _sigmoid_of_double(z: np.ndarray) -> np.ndarray:
    """sigmoid(2z), in place; tanh is NumPy's fastest way there."""
    np.tanh(z, out=z)
    z *= 0.5
    z += 0.5
    return z


def _solve(sums: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """By Cholesky, as ours. For few nodes NumPy's LU is done before SciPy could be imported."""
    gram, cross = (np.sum(terms, axis=0, dtype="f8") for terms in zip(*sums, strict=True))
    diagonal, ridge = gram.diagonal().copy(), 1e-7 * gram.diagonal().mean()
    while True:
        np.fill_diagonal(gram, diagonal + ridge)
        if len(gram) <= 1000:
            return np.linalg.solve(gram, cross)
        from scipy.linalg import cho_factor, cho_solve

        try:
            return cho_solve(cho_factor(gram.T, check_finite=False), cross, check_finite=False)
        except np.linalg.LinAlgError:  # float32 sums need not be positive definite
            ridge *= 1000


def numpy_loop(job: Job) -> np.ndarray:
    data, (shift, factor, weights, bias) = job.open(), job.encoder()
    weights, bias = weights / 2, bias / 2

    def lane(batches: Iterable[slice]) -> tuple[np.ndarray, np.ndarray]:
        gram, cross = np.zeros((len(bias), len(bias)), "f4"), np.zeros(weights.shape[::-1], "f4")
        for batch in batches:
            x = _standardized(data[batch], shift, factor)
            z = x @ weights
            z += bias
            h = _sigmoid_of_double(z)
            gram += h.T @ h
            cross += h.T @ x
        return gram, cross

    return _solve(_in_lanes(lane, _batches_of(data)))


def cupy_loop(job: Job) -> np.ndarray:
    """Every core decodes ahead of the GPU, and sends bytes from pinned memory on its own stream."""
    import cupy

    data = job.open()
    shift, factor, weights, bias = map(cupy.asarray, job.encoder())
    standardized = cupy.fuse(lambda rows, shift, factor: (rows.astype("f4") - shift) * factor)
    sigmoid = cupy.fuse(lambda z, bias: 1 / (1 + cupy.exp(-z - bias)))
    cupy.cuda.Device().synchronize()

    def lane(batches: Iterable[slice]) -> tuple[np.ndarray, np.ndarray]:
        with cupy.cuda.Stream(non_blocking=True):
            gram, cross = (
                cupy.zeros((len(bias), width), "f4") for width in (len(bias), len(shift))
            )
            for batch in batches:
                x = standardized(cupy.asarray(data[batch]), shift, factor)
                h = sigmoid(x @ weights, bias)
                gram += h.T @ h
                cross += h.T @ x
            return gram.get(), cross.get()

    return _solve(_in_lanes(lane, _batches_of(data)))


def scipy_sparse(job: Job) -> np.ndarray:
    group, (shift, factor, weights, bias) = job.open(), job.encoder()
    weights = weights * factor[:, None] / 2
    bias = bias / 2 - shift @ weights

    def lane(batches: Iterable[slice]) -> tuple[np.ndarray, np.ndarray]:
        gram, cross, total = (
            np.zeros((len(bias), len(bias))),
            np.zeros_like(weights),
            np.zeros(len(bias)),
        )
        for batch in batches:
            x = _csr(group, batch)
            h = _sigmoid_of_double(x @ weights + bias)
            gram += h.T @ h
            cross += x.T @ h
            total += h.sum(0)
        return gram, (cross.T - np.outer(total, shift)) * factor

    chunk = group["data"].chunks[0] * group.attrs["shape"][0] // group["data"].shape[0]
    return _solve(_in_lanes(lane, _batches(group.attrs["shape"][0], chunk)))


def dask_array(job: Job) -> np.ndarray:
    import dask.array

    shift, factor, weights, bias = job.encoder()
    x = (dask.array.from_zarr(job.open()).astype("f4") - shift) * factor
    h = dask.array.tanh(x @ (weights / 2) + bias / 2) / 2 + np.float32(0.5)
    return _solve([dask.compute(h.T @ h, h.T @ x)])


def hpelm_single(job: Job) -> np.ndarray:
    import hpelm

    data, (shift, factor, weights, bias) = job.open(), job.encoder()
    y = np.load(job.labels) if job.labels else None
    outputs = data.shape[1] if y is None else int(y.max()) + 1
    ridge = None if y is None else 1 / json.loads(str(job.model["header"]))["settings"]["C"]
    network = hpelm.ELM(data.shape[1], outputs, batch=BATCH, precision="single", norm=ridge)
    network.add_neurons(len(bias), "sigm", -weights, -bias)  # its sigmoid is 1 / (1 + exp(z))
    for batch in _batches_of(data):
        x = _standardized(data[batch], shift, factor)
        network.nnet.add_batch(x, x if y is None else 2 * np.eye(outputs, dtype="f4")[y[batch]] - 1)
    network.nnet.solve()
    return network.nnet.get_B()


def gram_pca(job: Job) -> np.ndarray:
    import scipy.linalg

    data, shift = job.open(), job.model["sample.mean"].astype("f4")
    rows, width = data.shape

    def lane(batches: Iterable[slice]) -> np.ndarray:
        sums = np.zeros((width + 1, width))
        for batch in batches:
            x = data[batch].astype("f4", copy=False)
            x -= shift
            sums[:width] += x.T @ x
            sums[width] += x.sum(0)
        return sums

    sums = np.sum(_in_lanes(lane, _batches_of(data)), axis=0)
    scatter = sums[:width] - np.outer(sums[width], sums[width] / rows)
    return scipy.linalg.eigh(scatter, subset_by_index=(width - job.count, width - 1))[1].T


def sklearn_pca(job: Job) -> np.ndarray:
    from sklearn.decomposition import PCA

    return PCA(job.count, copy=False).fit(job.whole().astype("f4", copy=False)).components_


def incremental_pca(job: Job) -> np.ndarray:
    from sklearn.decomposition import IncrementalPCA

    data, model = job.open(), IncrementalPCA(job.count, copy=False)
    for batch in _batches_of(data):
        if len(x := data[batch].astype("f4", copy=False)) >= job.count:
            model.partial_fit(x)
    return model.components_


def dask_ml_pca(job: Job) -> np.ndarray:
    """With its default of no power iterations, which is its fastest."""
    import dask.array
    from dask_ml.decomposition import PCA

    x = dask.array.from_zarr(job.open()).astype("f4")
    return PCA(job.count, svd_solver="randomized").fit(x).components_


def sklearn_nmf(job: Job) -> np.ndarray:
    from sklearn.decomposition import NMF

    x = job.whole().astype("f4")
    x /= x.max()  # on values up to 255 it stops after two rounds, at twice the error
    return NMF(job.count, random_state=0).fit(x).components_


def sklearn_autoencoder(job: Job) -> np.ndarray:
    """The nearest that scikit-learn has to `tae`; its weights are not tied."""
    from sklearn.neural_network import MLPRegressor

    x = _standardized(job.whole(), job.model["mean"], 1 / job.model["scale"])
    passes = len(job.model["frozen.losses"])
    network = MLPRegressor(
        hidden_layer_sizes=job.count,
        activation="logistic",
        solver="lbfgs",
        max_iter=passes,
        random_state=0,
    )
    return network.fit(x, x).coefs_[1]


def sklearn_projection(job: Job) -> np.ndarray:
    from scipy.sparse import csr_array
    from sklearn.random_projection import SparseRandomProjection

    x = job.whole()
    projection = SparseRandomProjection(job.count, dense_output=True).fit(x[:1])
    projection.components_ = csr_array(job.model["components"])
    return projection.transform(x)


def scipy_srp(job: Job) -> np.ndarray:
    import scipy.linalg

    x, y, subsets = job.whole(), np.load(job.labels), job.model["frozen.subsets"]
    is_sparse, eta = (
        not isinstance(x, np.ndarray),
        json.loads(str(job.model["header"]))["solution"]["metrics"]["items"]["eta"],
    )
    x, scale, members = (
        x.tocsc() if is_sparse else np.asfortranarray(x),
        job.model["scale"],
        np.eye(y.max() + 1)[y],
    )
    counts, weights = members.sum(0), np.zeros(subsets.shape)
    for row, subset in zip(weights, subsets, strict=True):
        part = x[:, subset].astype(float)
        gram, means = part.T @ part, (part.T @ members) / counts / scale[subset, None]
        gram = (gram.toarray() if is_sparse else gram) / np.outer(scale[subset], scale[subset])
        offsets = means - (means @ counts / len(y))[:, None]
        within = gram - (means * counts) @ means.T + eta * np.eye(len(subset))
        value, vector = scipy.linalg.eigh(
            (offsets * counts) @ offsets.T, within, subset_by_index=(len(subset) - 1,) * 2
        )
        row[:] = np.sqrt(value) * vector[:, 0] / np.linalg.norm(vector)
    return weights


def _write_mapped(job: Job, function: Callable[[np.ndarray], np.ndarray], level: int = -5) -> None:
    """A threaded loop that writes at the zstd level that ours has. It does not wait for the disk."""
    import zarr
    from zarr.codecs import ZstdCodec

    data = job.open()
    batches, example = _batches_of(data), function(np.zeros((1, data.shape[1]), data.dtype))
    shape, chunks = ((rows, *example.shape[1:]) for rows in (data.shape[0], batches[0].stop))
    out = zarr.create_array(
        job.out,
        shape=shape,
        chunks=chunks,
        dtype=example.dtype,
        compressors=ZstdCodec(level=level),
        overwrite=True,
    )

    def lane(batches: Iterable[slice]) -> None:
        for batch in batches:
            out[batch] = function(data[batch])

    _in_lanes(lane, batches)


def numpy_transform(job: Job) -> None:
    shift, weights = (
        job.model["mean"].astype("f4"),
        (job.model["components"] / job.model["scale"]).T.astype("f4"),
    )
    _write_mapped(job, lambda rows: np.subtract(rows, shift, dtype="f4") @ weights)


def numpy_inverse(job: Job) -> None:
    weights = (np.linalg.pinv(job.model["components"]).T * job.model["scale"]).astype("f4")
    mean = job.model["mean"].astype("f4")
    _write_mapped(job, lambda codes: np.add(out := codes @ weights, mean, out=out))


def _through_hidden_layer(job: Job, outputs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    shift, factor, weights, bias = job.encoder()
    weights, bias, outputs = weights * factor[:, None] / 2, bias / 2, outputs.astype("f4")
    return lambda rows: (
        _sigmoid_of_double(np.subtract(rows, shift, dtype="f4") @ weights + bias) @ outputs
    )


def numpy_reconstruct(job: Job) -> None:
    network, mean = (
        _through_hidden_layer(job, job.model["components"] * job.model["scale"]),
        job.model["mean"].astype("f4"),
    )
    _write_mapped(job, lambda rows: np.add(out := network(rows), mean, out=out))


def numpy_predict(job: Job) -> None:
    network = _through_hidden_layer(job, job.model["beta"])
    _write_mapped(job, lambda rows: network(rows).argmax(1).astype("u1"))


def zarr_copy(job: Job) -> None:
    _write_mapped(job, lambda rows: rows, level=1)


def _slabs(job: Job) -> Iterator[Any]:
    if job.path.endswith(".npy"):
        yield np.load(job.path)
    elif job.path.endswith(".h5"):
        import h5py

        with h5py.File(job.path) as file:
            yield from (file["X"][batch] for batch in _batches(len(file["X"]), 1))
    else:
        import pyarrow.parquet

        yield pyarrow.parquet.read_table(job.path)


def read_only(job: Job) -> None:
    """Not a peer but a floor: the format's own library reads the data, and does nothing with it."""
    if not job.path.endswith(".zarr"):
        for _ in _slabs(job):
            pass
        return
    data = job.open()
    _in_lanes(lambda batches: [data[batch].size for batch in batches], _batches_of(data))


if __name__ == "__main__":
    peer, job = globals()[sys.argv[1]], Job(*sys.argv[2:])
    if (result := peer(job)) is not None:
        np.save(job.out, result)
