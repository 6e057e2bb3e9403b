"""Compile numba kernels on first use, and keep them on disk where that is possible."""

import contextlib
import hashlib
import pickle
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import caching, codegen, config, serialize
from numba.core.runtime import rtsys


@cache
def cpu_features() -> set[str]:
    """The instruction sets that numba compiles for, which its variables can restrict."""
    flags = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return {flag[1:] for flag in flags.split(",") if flag.startswith("+")}


@cache
def _sources() -> bytes:
    """A digest of all kernels' files. numba itself notices a change only in a kernel's own."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


class _KernelCache(caching.FunctionCache):
    """What `cache=True` sets up, but quicker to load, and a failure costs only a compilation.

    Before it loads a kernel, numba imports and registers everything that it can compile. That takes
    a third of a second, and only compiling needs it. pyproject.toml bounds numba's version for this.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            entry = self._cache_file.load(self._index_key(signature, context.codegen()))
            # Damaged machine code would unpickle, and then crash or give wrong numbers.
            if entry and entry[0] == hashlib.sha256(entry[1]).digest():
                return self._impl.rebuild(context, pickle.loads(entry[1]))
        except Exception:  # a damaged pickle can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # a damaged index would fail the next save too
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        code = serialize.dumps(self._impl.reduce(compiled))
        key = self._index_key(signature, compiled.codegen)
        with contextlib.suppress(Exception):  # a full disk, or a damaged index that had to stay
            self._impl.locator.ensure_cache_path()
            self._cache_file.save(key, (hashlib.sha256(code).digest(), code))


class Kernel:
    """A serial function that numba compiles, without the GIL, for each kind of arguments.

    Its floating-point arguments are finite: the engine has checked every block.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function: Any = function
        self._compiled: dict[tuple, Callable[..., Any]] = {}
        self._by_kinds: dict[tuple, Callable[..., Any]] = {}  # a quicker key than the signature
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        kinds = tuple([(a.dtype, a.flags.num) for a in args if isinstance(a, np.ndarray)])
        if (kernel := self._by_kinds.get(kinds)) is None:
            signature = tuple(map(numba.typeof, args))
            with self._lock:
                if signature not in self._compiled:
                    self._compiled[signature] = self._compile(signature)
                kernel = self._by_kinds[kinds] = self._compiled[signature]
        return kernel(*args)

    def _compile(self, signature: tuple) -> Callable[..., Any]:
        # numba numbers a function's cache files without a lock, so processes that compile
        # different variants at once can swap them. A name for each variant rules that out.
        source = self._function
        constants = [cell.cell_contents for cell in source.__closure__ or ()]
        variant = repr((signature, constants, sorted(cpu_features()), _sources())).encode()
        function = FunctionType(source.__code__, source.__globals__, closure=source.__closure__)
        function.__qualname__ = f"{source.__name__}_{hashlib.sha256(variant).hexdigest()[:12]}"
        kernel = numba.njit(nogil=True, error_model="numpy", fastmath=True)(function)
        with contextlib.suppress(RuntimeError, OSError):  # raised where no folder is writable
            kernel._cache = _KernelCache(function)
        return kernel
