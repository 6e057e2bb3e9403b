"""Threads inside a task, and the limit on BLAS's own threads."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_limits: list[int] = []
_original_limits: dict[str, int] = {}


def in_threads(work: Callable[[tuple[int, int]], None], threads: int) -> None:
    """Call work((i, threads)) for each i, side by side."""
    if threads == 1:
        return work((0, 1))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [(i, threads) for i in range(threads)]))
    return None


@lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> list:
    """Finding the libraries takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _apply_limits() -> None:
    # threadpoolctl ignores every thread but the one that last set an OpenBLAS limit.
    OpenBLASController.clear_controlling_thread(force=True)
    for library in _libraries(len(sys.modules)):
        original = _original_limits.setdefault(library.filepath, library.num_threads)
        library.set_num_threads(min([original, *_limits]))
    OpenBLASController.clear_controlling_thread()
    if not _limits:
        _original_limits.clear()


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold every loaded BLAS to `limit` threads.

    The limit is process-wide. Unlike threadpoolctl's own contexts, these may overlap in any order:
    the lowest limit holds, and the last one out restores the original.
    """
    with _lock:
        _limits.append(limit)
        _apply_limits()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(limit)
            _apply_limits()
