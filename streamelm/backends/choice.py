"""Which implementation of the block products a task gets. Imports are late: numba is slow to load."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer

IN_BYTES = "bytes"


@dataclass(frozen=True, kw_only=True)
class BackendChoice:
    """What was asked for. Each worker makes of it what suits its own processor."""

    precision: str = "auto"  # or IN_BYTES, which is auto with products in 8 bits
    threads: int = 1
    in_numpy: bool = False  # for work that is done sooner than numba could load
    is_sparse: bool = False
    device: str = "cpu"
    gpu: int | None = None  # its number; by default the current one of the thread that runs
    block_rows: int = 1

    def on_callers_gpu(self) -> Self:
        """CUDA's current device is per thread, and a new thread starts on device 0."""
        if self.device != "cuda":
            return self
        from streamelm.backends.cuda import cupy_module

        return replace(self, gpu=cupy_module().cuda.Device().id)

    def make(self) -> Backend:
        if self.device == "cuda":
            from streamelm.backends.cuda import CudaBackend

            return CudaBackend(np.float64 if self.precision == "double" else np.float32, self.gpu)
        if self.in_numpy:
            return Backend(np.float32 if self.precision == "single" else np.float64)
        from streamelm.backends.compiled import CompiledBackend
        from streamelm.backends.integer import IntegerBackend

        dtype = np.float64 if self.precision == "double" else np.float32
        if self.is_sparse:
            from streamelm.backends.sparse import SparseBackend

            return SparseBackend(dtype, self.threads)
        if self.precision in ("auto", IN_BYTES) and (tile_name := winning_tile()):
            in_bytes = self.precision == IN_BYTES
            return IntegerBackend(tile_name, self.threads, self.block_rows, in_bytes=in_bytes)
        return CompiledBackend(dtype, self.threads)

    def load_kernels(self) -> None:
        """Start numba, which takes a third of a second, while the caller waits for something."""
        self.make().block(np.zeros((1, 1), np.float32), Standardizer.identity(1)).moments  # noqa: B018


def winning_tile() -> str | None:
    """The tile that beats float32 BLAS on this processor, if there is one."""
    from streamelm.backends.kernels.jit import cpu_features
    from streamelm.backends.kernels.tiles import host_tiles

    best = next(iter(host_tiles()), None)
    # With AVX-512 but no VNNI, BLAS has vectors twice as wide as the AVX2 tile's.
    return None if best == "avx2" and "avx512f" in cpu_features() else best


def multiplies_bytes() -> bool:
    """Whether products in 8 bits are faster on this processor than those in 16."""
    from streamelm.backends.kernels.tiles import TILES

    return (name := winning_tile()) is not None and TILES[name].multiplies_bytes


def precision_for(dtype: np.dtype, asked: str) -> str:
    """For mapping rows of `dtype`. Under auto, the integer kernels take what they can do exactly."""
    return (
        "double" if asked == "auto" and np.result_type(dtype, np.float32) == np.float64 else asked
    )
