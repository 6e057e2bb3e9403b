"""The formats that SciPy reads: MATLAB v5 and classic netCDF."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io

from streamelm.data.files import File
from streamelm.data.raw import RawArray
from streamelm.data.readers import cf
from streamelm.data.readers.containers import Container
from streamelm.data.readers.members import Member
from streamelm.data.readers.numpy_files import loaded


def _variables(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A struct's fields count as a group's arrays. Objects, such as strings, hold no numbers."""
    if isinstance(value, scipy.io.matlab.MatlabOpaque | str | bytes):
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _variables(f"{key}/{field}", value[field].item())
    elif value.dtype.kind == "O" and all(np.size(cell) == 1 for cell in value.flat):  # text labels
        yield key, np.array([np.ravel(cell)[0] for cell in value.flat], object)
    else:
        yield key, value


def read_matlab(file: File) -> Container:
    found = scipy.io.loadmat(os.fspath(file.path), appendmat=False, spmatrix=False)
    keys = [key for key in found if not key.startswith("__")]
    members = {path: loaded(value) for key in keys for path, value in _variables(key, found[key])}
    return Container(file.name, members)


def read_netcdf(file: File) -> Container:
    """SciPy finds where each variable lies, and the rows are then read in place."""
    members = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # that its arrays outlive the file
        with scipy.io.netcdf_file(os.fspath(file.path), mmap=True) as netcdf:
            for key, variable in netcdf.variables.items():
                data = variable.data
                offset = data.ctypes.data - netcdf._mm_buf.ctypes.data if data.size else 0
                array = RawArray(file.path, data.dtype, data.shape, offset, strides=data.strides)
                attributes = {
                    name: value.decode(errors="replace") if isinstance(value, bytes) else value
                    for name, value in variable._attributes.items()
                }
                attributes = cf.with_default_fill(attributes, data.dtype)
                members[key] = Member(array, attributes, variable.dimensions, array.source)
    return Container(file.name, members)
