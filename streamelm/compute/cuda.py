"""The block products on a GPU, through CuPy. Sums stay there, in float64, until a task ends."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic, Block, BlockMoments, dense
from streamelm.compute.frame import Frame
from streamelm.errors import StreamelmError


def cupy_module() -> Any:
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except ImportError:
        raise StreamelmError('--device cuda needs CuPy: pip install "streamelm[gpu]".') from None
    except RuntimeError as error:
        raise StreamelmError(
            f"CuPy finds no usable GPU ({error}); check the driver, and that the gpu extra suits "
            "its CUDA version."
        ) from None
    return cupy


def free_bytes() -> int:
    cupy = cupy_module()
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


@cache
def _standardize(cupy: Any) -> Any:
    return cupy.ElementwiseKernel(
        "R raw, S shift, S factor", "T value", "value = ((S) raw - shift) * factor", "standardize"
    )


class CudaBlock(Block):
    arithmetic: "CudaArithmetic"

    @cached_property
    def values(self) -> Any:
        cupy, dtype = self.arithmetic.xp, self.arithmetic.dtype
        terms = self.frame.narrowest(np.result_type(self.raw.dtype, dtype))
        values = cupy.empty(self.raw.shape, dtype)
        _standardize(cupy)(self.raw, *map(self.arithmetic.resident, terms), values)
        return values

    @cached_property
    def moments(self) -> BlockMoments:
        values, raw = self.values, self.raw
        squares = values.astype(np.float64) ** 2
        extremes = raw.min(0).astype(np.float64), raw.max(0).astype(np.float64)
        return BlockMoments(
            values.sum(0, dtype=np.float64), squares.sum(0), *extremes, squares.sum(1)
        )


class CudaArithmetic(Arithmetic):
    """Each task has its own stream, so one's transfers overlap another's arithmetic and decoding."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.xp = cupy_module()
        self._stream = self.xp.cuda.Stream(non_blocking=True)
        self._resident: dict[int, tuple[np.ndarray, Any]] = {}

    def __enter__(self) -> None:
        self._stream.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._stream.synchronize()
        self._stream.__exit__(*error)

    def resident(self, array: np.ndarray) -> Any:
        """A copy on the device of a small array that is used for block after block."""
        if len(self._resident) > 64:
            self._resident.clear()
        if id(array) not in self._resident:  # holding the array keeps its id its own
            self._resident[id(array)] = array, self.xp.asarray(array)
        return self._resident[id(array)][1]

    def put(self, array: Any) -> Any:
        return self.xp.asarray(dense(array)).astype(self.dtype, copy=False)

    def get(self, array: Any) -> np.ndarray:
        return self.xp.asnumpy(array)

    def block(self, raw: Any, frame: Frame) -> Block:
        # Rows go in their stored dtype. CuPy stages them in pinned memory and does not wait.
        return CudaBlock(self.xp.asarray(raw), frame, self)

    def nonnegative_codes(self, gram: np.ndarray, cross: Any, sweeps: int, tolerance: float) -> Any:
        """Accelerated projected gradients: whole-matrix steps suit a GPU better than coordinates."""
        rate, matrix = float(1 / (np.linalg.norm(gram, 2) or 1)), self.put(gram)
        codes = ahead = self.xp.zeros_like(cross)
        age = self.xp.zeros((len(cross), 1), self.dtype)
        for sweep in range(1, 10 * sweeps + 1):
            moved = np.maximum(ahead + rate * (cross - ahead @ matrix), 0)
            is_downhill = ((ahead - moved) * (moved - codes)).sum(1, keepdims=True) <= 0
            age = (age + 1) * is_downhill  # a row that overshoots loses its momentum
            if sweep % 20 == 0 and bool(
                (abs(moved - ahead).max(1) <= rate * tolerance * moved.max(1)).all()
            ):
                return moved
            codes, ahead = moved, moved + age / (age + 3) * (moved - codes)
        return codes
