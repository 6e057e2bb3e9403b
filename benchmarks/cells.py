"""What is timed."""

from typing import Any, NamedTuple

from benchmarks.data import Data, long_store


class Cell(NamedTuple):
    command: str
    data: Data
    method: str
    size: int
    peers: tuple[str, ...]
    options: tuple[Any, ...] = ()
    cores: int | None = None  # by default, all


def _selm(data: Data, size: int, *peers: str) -> Cell:
    return Cell("fit", data, "selm", size, peers or ("numpy_loop",))


LARGE, FLOATS = Data(972_000, 2048), Data(243_000, 2048, "float32")
MIDDLE, SMALL = Data(200_000, 1001), Data(60_000, 784)
WORDS = Data(12_000, 130_000, "float32", density=0.0012)

GROUPS = {
    "headline": [
        _selm(LARGE, 1000, "numpy_loop", "hpelm_single", "dask_array"),
        _selm(Data(729_000, 2048, "float32"), 1000),
        _selm(Data(24_300, 18_432), 1000),
        _selm(Data(500_000, 800, "float32"), 100),
    ],
    "methods": [
        _selm(Data(500_000, 20_000, "float32", density=0.03), 100, "scipy_sparse"),
        Cell("fit", MIDDLE, "elm", 500, ("numpy_loop",)),
        Cell("fit", LARGE, "pca", 100, ("gram_pca",)),
        Cell(
            "fit", FLOATS, "pca", 100, ("gram_pca", "sklearn_pca", "incremental_pca", "dask_ml_pca")
        ),
        Cell("fit", WORDS, "pca", 100, ("sklearn_pca",)),
        Cell("fit", MIDDLE, "rp", 200, ("read_only",)),
        Cell("transform", MIDDLE, "rp", 200, ("sklearn_projection",), ("--density", "sqrt")),
        Cell("fit", Data(20_000, 784), "nmf", 50, ("sklearn_nmf",)),
        Cell("fit", Data(20_000, 784), "tae", 40, ("sklearn_autoencoder",), ("--max-passes", 30)),
        Cell("fit", WORDS, "srp", 1000, ("scipy_srp",)),
        Cell("fit", SMALL, "us-elm", 10, ("read_only",)),
        Cell("fit", SMALL, "ssrp", 16, ("read_only",)),
        Cell("fit", SMALL, "elm-classifier", 4000, ("hpelm_single",), ("--C", 1)),
        Cell("fit", SMALL, "elm-regressor", 1000, ("read_only",)),
        Cell("fit", SMALL, "pc-elm", 1000, ("read_only",)),
    ],
    "commands": [
        Cell("transform", LARGE, "selm", 100, ("numpy_transform",)),
        Cell("transform", FLOATS, "selm", 100, ("numpy_transform",)),
        Cell("transform", Data(1, 1001), "selm", 100, ("numpy_transform",)),
        Cell("inverse", MIDDLE, "selm", 100, ("numpy_inverse",)),
        Cell("reconstruct", MIDDLE, "selm", 100, ("numpy_reconstruct",)),
        Cell("predict", MIDDLE, "elm-classifier", 1000, ("numpy_predict",), ("--C", 1)),
        Cell("evaluate", MIDDLE, "selm", 100, ("read_only",)),
        Cell("convert", MIDDLE, "selm", 2, ("zarr_copy",)),
    ],
    "shapes": [
        _selm(Data(1000, 64, "float32"), 10),
        _selm(Data(10_000_000, 16, "float32"), 2),
        _selm(Data(3_000_000, 97), 31),
        _selm(Data(2000, 200_000), 100),
        _selm(Data(12_000, 257), 10_000),
        *(
            _selm(Data(200_000, 1001, dtype), 300)
            for dtype in ("uint8", "uint16", "float16", "float32", "float64")
        ),
    ],
    "storage": [
        _selm(Data(200_000, 1001, chunks=(16, 1001)), 300),
        _selm(Data(200_000, 1001, chunks=(200_000, 1001)), 300),
        _selm(Data(200_000, 1001, chunks=(200_000, 4)), 300),
        _selm(Data(200_000, 1001, chunks=(64, 1001), shards=(32_768, 1001)), 300),
        *(_selm(Data(200_000, 1001, codec=codec), 300) for codec in ("blosc", "none")),
        *(
            _selm(Data(200_000, 1001, "float32", suffix=suffix), 300, "read_only")
            for suffix in ("npy", "parquet")
        ),
        _selm(Data(200_000, 1001, "float32", (1024, 1001), suffix="h5"), 300, "read_only"),
    ],
}

# These need a larger machine, so they run only when they are named.
HARDWARE_GROUPS = {
    "cores": [
        *(_selm(long_store(60 * cores), 1000)._replace(cores=cores) for cores in (1, 2, 4, 8, 16)),
        _selm(LARGE, 1000)._replace(cores=16),
        _selm(long_store(960), 100)._replace(cores=16),
    ],
    "gpu": [
        Cell("fit", data, "selm", size, ("cupy_loop",), ("--device", "cuda"))
        for data, size in ((LARGE, 1000), (long_store(960), 1000), (long_store(960), 4000))
    ],
}
