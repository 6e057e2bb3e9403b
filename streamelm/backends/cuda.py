"""The block products on a GPU, through CuPy. Sums stay there, in float64, until a task ends."""

from collections.abc import Callable
from functools import cache, cached_property
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from streamelm.backends.base import Backend, Block, BlockMoments, DeviceArray
from streamelm.backends.standardizer import Standardizer
from streamelm.errors import StreamelmError
from streamelm.matrices import dense


def cupy_module() -> ModuleType:
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except ImportError:
        raise StreamelmError('`--device cuda` needs CuPy: pip install "streamelm[gpu]".') from None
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
def _standardize(cupy: ModuleType) -> Callable[..., DeviceArray]:
    return cupy.ElementwiseKernel(
        "R raw, S shift, S factor", "T value", "value = ((S) raw - shift) * factor", "standardize"
    )


class CudaBlock(Block):
    backend: CudaBackend

    @cached_property
    def values(self) -> DeviceArray:
        cupy, dtype = self.backend.xp, self.backend.dtype
        terms = self.standardizer.narrowest(np.result_type(self.raw.dtype, dtype))
        values = cupy.empty(self.raw.shape, dtype)
        _standardize(cupy)(self.raw, *map(self.backend.resident, terms), values)
        return values

    @cached_property
    def moments(self) -> BlockMoments:
        values, raw = self.values, self.raw
        squares = values.astype(np.float64) ** 2
        extremes = raw.min(0).astype(np.float64), raw.max(0).astype(np.float64)
        return BlockMoments(
            values.sum(0, dtype=np.float64), squares.sum(0), *extremes, squares.sum(1)
        )


class CudaBackend(Backend):
    """Each task has its own stream, so one's transfers overlap another's arithmetic and decoding."""

    def __init__(self, dtype: DTypeLike, gpu: int | None = None) -> None:
        super().__init__(dtype)
        self.xp = cupy_module()
        self._device = self.xp.cuda.Device(gpu)
        with self._device:  # a stream belongs to the device that it is made on
            self._stream = self.xp.cuda.Stream(non_blocking=True)
        self._resident: dict[int, tuple[np.ndarray, DeviceArray]] = {}

    def __enter__(self) -> None:
        self._device.__enter__()
        self._stream.__enter__()

    def __exit__(self, *error: object) -> None:
        try:
            self._stream.synchronize()
        finally:
            self._stream.__exit__(*error)
            self._device.__exit__(*error)

    def resident(self, array: np.ndarray) -> DeviceArray:
        """A copy on the device of a small array that is used for block after block."""
        if len(self._resident) > 64:
            self._resident.clear()
        if id(array) not in self._resident:  # holding the array keeps its id its own
            self._resident[id(array)] = array, self.xp.asarray(array)
        return self._resident[id(array)][1]

    def put(self, array: DeviceArray) -> DeviceArray:
        return self.xp.asarray(dense(array)).astype(self.dtype, copy=False)

    def get(self, array: DeviceArray) -> np.ndarray:
        return self.xp.asnumpy(array)

    def block(self, raw: DeviceArray, standardizer: Standardizer) -> Block:
        # Rows go in their stored dtype. CuPy stages them in pinned memory and does not wait.
        return CudaBlock(self.xp.asarray(raw), standardizer, self)

    def nonnegative_solver(
        self, gram: np.ndarray, sweeps: int, tolerance: float
    ) -> Callable[[DeviceArray], DeviceArray]:
        """FISTA with restarts: whole-matrix steps suit a GPU better than coordinates."""
        rate = float(1 / (np.linalg.norm(gram, 2) or 1))
        matrix = self.put(gram)

        def solve(cross: DeviceArray) -> DeviceArray:
            codes = ahead = self.xp.zeros_like(cross)
            age = self.xp.zeros((len(cross), 1), self.dtype)
            for sweep in range(1, 10 * sweeps + 1):
                moved = np.maximum(ahead + rate * (cross - ahead @ matrix), 0)
                is_downhill = ((ahead - moved) * (moved - codes)).sum(1, keepdims=True) <= 0
                age = (age + 1) * is_downhill  # a row that overshoots loses its momentum
                if sweep % 20 == 0:
                    is_settled = abs(moved - ahead).max(1) <= rate * tolerance * moved.max(1)
                    if bool(is_settled.all()):
                        return moved
                codes, ahead = moved, moved + age / (age + 3) * (moved - codes)
            return codes

        return solve
