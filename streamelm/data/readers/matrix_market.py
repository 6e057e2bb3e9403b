"""Matrix Market files, alone or with Cell Ranger's lists of barcodes and features beside them."""

import gzip
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import scipy.io

from streamelm.data.files import File
from streamelm.data.inputs import Input, Labels
from streamelm.data.locations import Location
from streamelm.data.options import ReadOptions
from streamelm.data.paths import cell_ranger_lists
from streamelm.data.readers.containers import Container
from streamelm.data.readers.members import Member
from streamelm.data.readers.numpy_files import loaded
from streamelm.errors import StreamelmError


def _fields(location: Location, count: int) -> np.ndarray:
    """The columns of a list that is to have `count` lines."""
    with location.open() as file:
        stream = gzip.open(file) if location.name.endswith(".gz") else file  # noqa: SIM115
        fields = np.loadtxt(stream, str, comments=None, delimiter="\t", ndmin=2, encoding="utf-8")
    if len(fields) != count:
        raise StreamelmError(
            f"{location} has {len(fields):,} lines, where the matrix beside it needs {count:,}."
        )
    return fields.T


class MatrixMarket:
    def __init__(self, file: File) -> None:
        self._file = file
        with open(file.path, "rb") as stream:
            self._matrix = scipy.io.mmread(stream, spmatrix=False)

    def _alone(self) -> Container:
        return Container(self._file.name, {"": loaded(self._matrix)})

    def _as_cells(self, features: Location, barcodes: Location) -> Container:
        """Cell Ranger stores genes × cells. The members get the paths that AnnData would give them."""
        genes, cells = map(_fields, (features, barcodes), self._matrix.shape, strict=True)
        members = {
            "X": loaded(self._matrix.T),
            "obs": Member(None, {"_index": "barcodes"}),
            "obs/barcodes": Member(cells[0]),
            "var": Member(None, {"_index": "id"}),
            "var/id": Member(genes[0]),
        }
        if len(genes) > 2:
            members["var/gene_expression"] = Member(genes[2] == "Gene Expression")
        return Container(self._file.name, members, open_root=lambda: nullcontext({}))

    def open(self, options: ReadOptions) -> Input:
        """Axes that are asked for, or that a model remembers, are those of the file itself."""
        is_asked = options.sample_axes or (options.like and options.like.layout.sample_axes != (0,))
        if is_asked or not (lists := cell_ranger_lists(self._file.location)):
            return self._alone().open(options)
        return self._as_cells(*lists).open(replace(options, sample_axes=(0,)))

    def open_labels(self, name: str, options: ReadOptions) -> Labels | None:
        return self._alone().open_labels(name, options)
