"""Classic netCDF with 64-bit data (CDF-5), which SciPy does not read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data.files import File
from streamelm.data.grid import GridSource
from streamelm.data.readers import cf
from streamelm.data.readers.containers import Container
from streamelm.data.readers.members import Member
from streamelm.data.readers.sliceable import LOCK
from streamelm.errors import StreamelmError, require

if TYPE_CHECKING:
    import netCDF4


@contextmanager
def _opened(file: File) -> Iterator[netCDF4.Dataset]:
    with LOCK, require("netCDF4", "netcdf", file.name).Dataset(os.fspath(file.path)) as dataset:
        dataset.set_auto_maskandscale(False)  # decoded as in every other format
        yield dataset


@dataclass(frozen=True)
class _Variable:
    """Opens its file for each read, so that it can be pickled."""

    file: File
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, selection: Any) -> np.ndarray:
        with _opened(self.file) as dataset:
            return dataset[self.key][selection]


def read(file: File) -> Container:
    members, size = {}, 0
    with _opened(file) as dataset:
        for key, variable in dataset.variables.items():
            array = _Variable(file, key, variable.shape, variable.dtype)
            attributes = cf.with_default_fill(vars(variable), variable.dtype)
            make_source = partial(GridSource, array, is_shared=isinstance(file.path, str))
            members[key] = Member(array, attributes, variable.dimensions, make_source)
            size += variable.size * variable.dtype.itemsize
    if os.path.getsize(file.path) < size:  # the library would read zeros
        raise StreamelmError(f"{file.name} is cut short; fetch or write it again.")
    return Container(file.name, members)
