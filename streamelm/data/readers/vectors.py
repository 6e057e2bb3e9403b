"""The files of nearest-neighbour benchmarks: .fvecs and .fbin, and their kin of other types."""

import os

import numpy as np

from streamelm.data.files import File
from streamelm.data.raw import RawArray
from streamelm.data.readers.containers import Container
from streamelm.errors import StreamelmError

_TYPES = {".fvecs": "<f4", ".dvecs": "<f8", ".ivecs": "<i4", ".bvecs": "u1"}
_TYPES |= {".fbin": "<f4", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}
_CHECKED_ROWS = 1000  # whose lengths are compared, spread over the file


def _damaged(file: File) -> StreamelmError:
    return StreamelmError(
        f"{file.name} does not hold whole {file.location.suffix} vectors of one length; if it is "
        "cut short, fetch it again."
    )


def read_vecs(file: File) -> Container:
    """Each vector comes after its length, an int32."""
    dtype, size = np.dtype(_TYPES[file.location.suffix]), os.path.getsize(file.path)
    width = int(np.fromfile(file.path, "<i4", 1)[0]) if size >= 4 else 0
    record = 4 + width * dtype.itemsize
    if width < 0 or size % record:
        raise _damaged(file)
    n_rows = size // record
    lengths = RawArray(file.path, np.dtype("<i4"), (n_rows,), strides=(record,))
    if (lengths[:: n_rows // _CHECKED_ROWS + 1] != width).any():
        raise _damaged(file)
    offset = 4 if n_rows else 0
    rows = RawArray(file.path, dtype, (n_rows, width), offset, strides=(record, dtype.itemsize))
    return Container.of_raw(rows, file.name)


def read_bin(file: File) -> Container:
    """The vectors come after their count and their length, as uint32."""
    dtype, size = np.dtype(_TYPES[file.location.suffix]), os.path.getsize(file.path)
    shape = tuple(np.fromfile(file.path, "<u4", 2).tolist())
    if len(shape) < 2 or size != 8 + shape[0] * shape[1] * dtype.itemsize:
        raise _damaged(file)
    return Container.of_raw(RawArray(file.path, dtype, shape, 8), file.name)
