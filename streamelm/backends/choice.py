"""Which implementation of the block products a task gets. Imports are late: numba is slow to load."""

from dataclasses import dataclass

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer


@dataclass(frozen=True, kw_only=True)
class BackendChoice:
    """What was asked for. Each worker makes of it what suits its own processor."""

    precision: str = "auto"
    threads: int = 1
    in_numpy: bool = False  # for work that is done sooner than numba could load
    is_sparse: bool = False
    device: str = "cpu"
    block_rows: int = 1

    def make(self) -> Backend:
        if self.device == "cuda":
            from streamelm.backends.cuda import CudaBackend

            return CudaBackend(np.float64 if self.precision == "double" else np.float32)
        if self.in_numpy:
            return Backend(np.float32 if self.precision == "single" else np.float64)
        from streamelm.backends.compiled import CompiledBackend
        from streamelm.backends.integer import IntegerBackend

        dtype = np.float64 if self.precision == "double" else np.float32
        if self.is_sparse:
            from streamelm.backends.sparse import SparseBackend

            return SparseBackend(dtype, self.threads)
        if self.precision == "auto" and (tile_name := winning_tile()):
            return IntegerBackend(tile_name, self.threads, self.block_rows)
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


def precision_for(dtype: np.dtype, asked: str) -> str:
    """For mapping rows of `dtype`. Under auto, the integer kernels take what they can do exactly."""
    return (
        "double" if asked == "auto" and np.result_type(dtype, np.float32) == np.float64 else asked
    )
