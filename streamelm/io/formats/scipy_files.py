"""MATLAB v5, which is loaded whole, and classic netCDF."""

import os
from typing import Any

import numpy as np
import scipy.io

from streamelm.io.formats.containers import Container, Member
from streamelm.io.formats.numpy_files import in_memory


def matlab_container(path: Any, name: str) -> Container:
    variables = scipy.io.loadmat(os.fspath(path), appendmat=False)
    members = {}
    for key, value in variables.items():
        if not key.startswith("__"):
            is_cells = isinstance(value, np.ndarray) and value.dtype.kind == "O"
            if is_cells and all(np.size(cell) == 1 for cell in value.flat):  # text labels
                value = np.array([np.ravel(cell)[0] for cell in value.flat], object)
            members[key] = in_memory(value)
    return Container(name, members)


def netcdf_container(path: Any, name: str) -> Container:
    members = {}
    with scipy.io.netcdf_file(os.fspath(path), mmap=False) as file:
        for key, variable in file.variables.items():
            attributes = {
                k: v.decode(errors="replace") if isinstance(v, bytes) else v
                for k, v in variable._attributes.items()
            }
            members[key] = Member(variable.data, attributes, variable.dimensions)
    return Container(name, members)
