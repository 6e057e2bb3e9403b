"""As much of CuPy as streamelm calls, on NumPy. Like CuPy, it refuses to mix host and device arrays."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np


class _Current(threading.local):
    device = 0


_current = _Current()
devices_used = set()


class _Device:
    def __init__(self, device=None):
        self.id = _current.device if device is None else device

    def __enter__(self):
        self._before, _current.device = _current.device, self.id

    def __exit__(self, *_):
        _current.device = self._before


def _unwrap(value, *, may_be_host=False):
    if isinstance(value, Array):
        return value.held
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item) for item in value)
    if isinstance(value, np.ndarray) and value.ndim and not may_be_host:
        raise TypeError("a host array met a device array")
    return value


def _call(function, args, options):
    result = function(*_unwrap(args), **{key: _unwrap(value) for key, value in options.items()})
    return Array(result) if isinstance(result, np.ndarray | np.generic) else result


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, held):
        self.held = np.asarray(held)
        devices_used.add(_current.device)

    def __array__(self, *_, **__):
        raise TypeError("a device array was read on the host")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return _call(getattr(ufunc, method), args, options)

    def __array_function__(self, function, _, args, options):
        return _call(function, args, options)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.held, name)
        if callable(value):
            return lambda *args, **options: _call(value, args, options)
        return Array(value) if isinstance(value, np.ndarray) else value

    def __getitem__(self, index):
        return Array(self.held[_unwrap(index)])

    def __setitem__(self, index, value):
        self.held[_unwrap(index)] = _unwrap(value)

    def __len__(self):
        return len(self.held)

    def __int__(self):
        return int(self.held)

    def __float__(self):
        return float(self.held)

    def __bool__(self):
        return bool(self.held)


class _Stream(nullcontext):
    def __init__(self, non_blocking):
        super().__init__()
        devices_used.add(_current.device)

    def synchronize(self):
        pass


def asarray(values):
    return values if isinstance(values, Array) else Array(np.array(values))


def asnumpy(values):
    return np.array(_unwrap(values, may_be_host=True))


def zeros(*args):
    return Array(np.zeros(*args))


def zeros_like(values):
    return np.zeros_like(values)


def ElementwiseKernel(*_):
    def standardize(raw, shift, factor, out):
        out[...] = (raw.astype(shift.dtype) - shift) * factor

    return standardize


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


empty = zeros
cuda = SimpleNamespace(
    Device=_Device,
    Stream=_Stream,
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (1 << 34, 1 << 34)),
)
