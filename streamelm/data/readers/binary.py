"""The papers' own downloads: IDX, small NORB's binary matrices and CIFAR-10's binary batches."""

import os
import struct

import numpy as np

from streamelm.data.files import File
from streamelm.data.raw import RawArray
from streamelm.data.readers.containers import Container
from streamelm.data.readers.members import Member
from streamelm.errors import StreamelmError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NORB_TYPES = {0x51: "<f4", 0x53: "<f8", 0x54: "<i4", 0x55: "u1", 0x56: "<i2"}
CIFAR_RECORD = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes


def read_idx(file: File) -> Container:
    with open(file.path, "rb") as stream:
        kind, ndim = stream.read(4)[2:]
        shape = struct.unpack(f">{ndim}I", stream.read(4 * ndim))
        array = RawArray(file.path, np.dtype(IDX_TYPES[kind]), shape, stream.tell())
    return Container.of_raw(array, file.name)


def read_norb(file: File) -> Container:
    with open(file.path, "rb") as stream:
        kind, ndim = struct.unpack("<B3xI", stream.read(8))
        stored = max(3, min(ndim, 32))  # at least three sizes are written
        shape = struct.unpack(f"<{stored}I", stream.read(4 * stored))[:ndim]
        array = RawArray(file.path, np.dtype(NORB_TYPES[kind]), shape, stream.tell())
    return Container.of_raw(array, file.name)


def read_cifar(file: File) -> Container:
    rows, rest = divmod(os.path.getsize(file.path), CIFAR_RECORD)
    byte = np.dtype(np.uint8)
    labels = RawArray(file.path, byte, (rows,), strides=(CIFAR_RECORD,))
    if rest or labels[:1000].max() > 9:
        raise StreamelmError(
            f"{file.name} is not a whole CIFAR-10 batch, and no other .bin file is known; save it "
            "as .npy, or word vectors as text."
        )
    images = RawArray(file.path, byte, (rows, 3, 32, 32), 1, strides=(CIFAR_RECORD, 1024, 32, 1))
    members = {
        "": Member(None, {"labels": "y"}),
        "X": Member(images, dims=("picture", "channel", "y", "x"), make_source=images.source),
        "y": Member(labels, make_source=labels.source),
    }
    return Container(file.name, members)
