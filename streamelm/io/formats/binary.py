"""The papers' own downloads: IDX, small NORB's binary matrices and CIFAR-10's binary batches."""

import os
import struct
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.formats.containers import Container, Member
from streamelm.io.formats.numpy_files import raw_source
from streamelm.io.raw import RawArray

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NORB_MAGIC = b"\x4c\x3d\x1e"  # follows the byte that gives the type
NORB_TYPES = {0x51: "<f4", 0x53: "<f8", 0x54: "<i4", 0x55: "u1", 0x56: "<i2"}
CIFAR_RECORD = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes


def _single(array: RawArray, name: str) -> Container:
    return Container(name, {"": Member(array.checked(name), make_source=raw_source)})


def idx_container(path: Any, name: str) -> Container:
    with open(path, "rb") as file:
        kind, ndim = file.read(4)[2:]
        shape = struct.unpack(f">{ndim}I", file.read(4 * ndim))
        return _single(RawArray(path, np.dtype(IDX_TYPES[kind]), shape, file.tell()), name)


def norb_container(path: Any, name: str) -> Container:
    with open(path, "rb") as file:
        kind, ndim = struct.unpack("<B3xI", file.read(8))
        stored = max(3, min(ndim, 32))  # at least three sizes are written
        shape = struct.unpack(f"<{stored}I", file.read(4 * stored))[:ndim]
        return _single(RawArray(path, np.dtype(NORB_TYPES[kind]), shape, file.tell()), name)


def cifar_container(path: Any, name: str) -> Container:
    rows, rest = divmod(os.path.getsize(path), CIFAR_RECORD)
    byte = np.dtype(np.uint8)
    labels = RawArray(path, byte, (rows,), strides=(CIFAR_RECORD,))
    if rest or labels[:1000].max() > 9:
        raise StreamelmError(
            f"{name} is not a whole CIFAR-10 batch, and no other .bin file is known."
        )
    pictures = RawArray(path, byte, (rows, 3, 32, 32), 1, strides=(CIFAR_RECORD, 1024, 32, 1))
    members = {
        "": Member(None, {"labels": "y"}),
        "X": Member(pictures, dims=("picture", "channel", "y", "x"), make_source=raw_source),
        "y": Member(labels, make_source=raw_source),
    }
    return Container(name, members)
