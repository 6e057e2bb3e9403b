"""The formats that SciPy loads whole: MATLAB v5, classic netCDF and Matrix Market."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io

from streamelm.io.formats.containers import Container, Member
from streamelm.io.formats.numpy_files import in_memory
from streamelm.io.formats.packed import NETCDF_FLOAT_FILL


def _variables(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A struct's fields count as a group's arrays."""
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _variables(f"{key}/{field}", value[field].item())
    elif value.dtype.kind == "O" and all(np.size(cell) == 1 for cell in value.flat):  # text labels
        yield key, np.array([np.ravel(cell)[0] for cell in value.flat], object)
    else:
        yield key, value


def matlab_container(path: Any, name: str) -> Container:
    loaded = scipy.io.loadmat(os.fspath(path), appendmat=False)
    pairs = (
        pair for key in loaded if not key.startswith("__") for pair in _variables(key, loaded[key])
    )
    return Container(name, {key: in_memory(value) for key, value in pairs})


def matrix_market_container(path: Any, name: str) -> Container:
    with open(path, "rb") as file:
        return Container(name, {"": in_memory(scipy.io.mmread(file))})


def netcdf_container(path: Any, name: str) -> Container:
    members = {}
    with scipy.io.netcdf_file(os.fspath(path), mmap=False) as file:
        for key, variable in file.variables.items():
            attributes = {
                k: v.decode(errors="replace") if isinstance(v, bytes) else v
                for k, v in variable._attributes.items()
            }
            if variable.data.dtype.kind == "f":
                attributes.setdefault("_FillValue", NETCDF_FLOAT_FILL)
            members[key] = Member(variable.data, attributes, variable.dimensions)
    return Container(name, members)
