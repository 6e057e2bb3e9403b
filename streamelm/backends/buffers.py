"""Large arrays that come straight from the operating system and go straight back.

malloc keeps such arrays in heaps that it trims and regrows, which makes the peak memory wander and
costs a page fault for every 4 kB.
"""

import math
import mmap
import threading
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_LARGE = 1 << 20
_HUGE_PAGE = 2 << 20
_LINE = 64  # a vector that straddles two cache lines costs two loads
_MOST_SPARES = 2
_thread = threading.local()
_PRIVATE: dict[str, Any] = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _LARGE:
        memory, alignment = np.zeros(size + _LINE, np.uint8), _LINE
    else:
        pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, **_PRIVATE)
        with suppress(AttributeError, OSError):  # only Linux, and not every one, has huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory, alignment = np.frombuffer(pages, np.uint8), _HUGE_PAGE
    start = -memory.ctypes.data % alignment
    return memory[start : start + size].view(dtype).reshape(shape)


def recycled_bytes(size: int) -> np.ndarray:
    """An array in pages that this thread has used before, if no array refers to those any more.

    Fresh pages must be cleared by the system, which takes half as long as decoding a chunk.
    """
    spares: list[tuple[np.ndarray, weakref.ref]] = vars(_thread).setdefault("spares", [])
    free = [i for i, (memory, user) in enumerate(spares) if user() is None and len(memory) == size]
    memory = spares.pop(free[0])[0] if free else aligned_zeros((size,), np.uint8)
    array = np.frombuffer(memory.data, np.uint8)  # views of it refer to it, and not to `memory`
    spares[:] = [*spares[1 - _MOST_SPARES :], (memory, weakref.ref(array))]
    return array


class Buffers:
    """Arrays that are used again for each block of the same shape."""

    def __init__(self) -> None:
        self._held: dict[str, np.ndarray] = {}

    def get(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        if name in self._held and self._held[name].shape != shape:
            del self._held[name]
        if name not in self._held:
            self._held[name] = aligned_zeros(shape, dtype)
        return self._held[name]
