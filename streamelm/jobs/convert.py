"""Write any source as zarr: an array, or a group with X and y where it is sparse or has labels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import ZstdCodec

from streamelm.backends.base import Backend
from streamelm.data.dataset import Dataset
from streamelm.data.identity import GridIdentity
from streamelm.data.inputs import Input, Labels
from streamelm.data.readers.containers import MARK
from streamelm.data.readers.noted_grids import as_note
from streamelm.data.row_ids import axes_of
from streamelm.data.schema import Layout
from streamelm.data.source import RowFormat, Source
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import WITH_IDS, Meaning, Result, open_sink
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.progress import progress_bar
from streamelm.errors import UsageError
from streamelm.jobs.prepare import without_absent_rows
from streamelm.matrices import Matrix

_VECTOR_CHUNK = 1 << 18
MOST_NOTED_ROWS = 1 << 20


@dataclass(frozen=True)
class _Copy:
    width: int

    def cost(self, rows: RowFormat) -> Cost:
        return Cost(flops_per_row=0, cells_per_row=rows.cells, needs_kernels=False)

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        return np.asarray


def _write_dense(
    source: Source,
    engine: Engine,
    output: Output,
    attributes: dict[str, object],
    dims: tuple[str, ...] = (),
) -> None:
    result = Result(
        Layout(source.layout.row_shape, (source.n_rows,)),
        source.format.dtype,
        attributes,
        dims,
        compresses_well=True,
    )
    data = Dataset.of([Input.of(source)])
    with open_sink(output, result, Meaning(data)) as sink:
        engine.map(
            _Copy(source.format.n_features), data, sink, precision="single", label="Converting"
        )


class _Appender:
    """Writes a long vector in whole chunks."""

    def __init__(self, group: zarr.Group, name: str, dtype: DTypeLike) -> None:
        codec = ZstdCodec(level=1, checksum=True)
        self._array = group.create_array(
            name,
            shape=(0,),
            chunks=(_VECTOR_CHUNK,),
            dtype=dtype,
            compressors=codec,
            config={"write_empty_chunks": True},
        )
        self._held = np.empty(0, dtype)
        self.count = 0

    def append(self, values: np.ndarray, *, is_last: bool = False) -> None:
        self._held = np.concatenate([self._held, values])
        self.count += len(values)
        ready = len(self._held) if is_last else len(self._held) // _VECTOR_CHUNK * _VECTOR_CHUNK
        if ready:
            self._array.append(self._held[:ready])
            self._held = self._held[ready:]


def _write_sparse(data: Dataset, engine: Engine, folder: Path) -> None:
    """As AnnData stores CSR."""
    marks = {
        "encoding-type": "csr_matrix",
        "encoding-version": "0.1.0",
        "shape": [data.n_rows, data.n_features],
    }
    group = zarr.create_group(folder, attributes=marks)
    dtypes = {
        "data": data.format.dtype,
        "indices": np.dtype(np.int32),
        "indptr": np.dtype(np.int64),
    }
    values, indices, indptr = (_Appender(group, name, dtype) for name, dtype in dtypes.items())
    indptr.append(np.zeros(1, np.int64))
    slab_rows = engine.plan(data, Cost.of_reading(data)).slab_rows
    with progress_bar("Converting", data.n_rows, 0, engine.settings.progress) as tick:
        for slab in data.source.stream(range(data.n_rows), slab_rows):
            assert not isinstance(slab, np.ndarray)
            indptr.append(slab.indptr[1:].astype(np.int64) + values.count)
            values.append(slab.data)
            indices.append(slab.indices)
            tick(slab.shape[0])
    for part in (values, indices, indptr):
        part.append(np.empty(0, np.int8), is_last=True)


def _write_labels(labels: Labels, engine: Engine, folder: Path) -> None:
    if labels.names is not None:
        group = zarr.create_group(folder, attributes={"encoding-type": "categorical"})
        is_text = labels.names.dtype.kind == "U"
        group.create_array(
            "categories",
            data=labels.names.astype(np.dtypes.StringDType()) if is_text else labels.names,
        )
        folder /= "codes"
    _write_dense(labels.source, engine, Output(folder), {})


def _keeps_row_coordinates(data: Dataset) -> bool:
    """Those along one axis, such as the times, if they are few enough for an attribute."""
    is_grid = all(isinstance(each.identity, GridIdentity) for each in data.inputs)
    return is_grid and len(data.schema.sample_dims) == 1 and data.n_rows <= MOST_NOTED_ROWS


def _grid(data: Dataset) -> tuple[tuple[str, ...], dict[str, object]]:
    """The names of the copy's axes, and the note of their coordinates."""
    schema = data.schema
    along_rows = axes_of(data).coordinates if _keeps_row_coordinates(data) else {}
    first = schema.sample_dims[0] if len(schema.sample_dims) == 1 else "row"
    return (first, *schema.row_dims), as_note(schema.coordinates | along_rows, schema.attributes)


def convert(data: Dataset, engine: Engine, output: Output) -> list[str]:
    """Missing values stay as they are. Returns notes for the user."""
    if (suffix := output.location.suffix) in WITH_IDS:
        raise UsageError(f"convert writes zarr or .npy, so {output.name} cannot be {suffix}.")
    _, note = without_absent_rows(data, None)  # in the copy they would look like data
    notes = [note] if note else []
    is_bare = output.location.suffix == ".npy"
    has_ids = data.unused_columns or data.schema.is_annotated or data.schema.coordinates
    if has_ids and (is_bare or not _keeps_row_coordinates(data)):
        notes.append(
            "The copy has the rows in their order, but not their ids, names or coordinates."
        )
    attributes: dict[str, object] = (
        {"columns": names} if (names := data.schema.feature_names) else {}
    )
    dims: tuple[str, ...] = ()
    if data.schema.dims:
        dims, attributes["grid"] = _grid(data)
    if data.input_names:
        attributes["inputs"] = [{"name": each.name, "rows": each.n_rows} for each in data.inputs]
    if not data.format.is_sparse and not data.labels:
        _write_dense(data.source, engine, output, attributes, dims)
        return notes
    if output.location.is_url or is_bare:
        raise UsageError("Sparse or labelled data is written as a local zarr group; name a folder.")
    with output.staged(is_folder=True) as stage:
        if data.format.is_sparse:
            _write_sparse(data, engine, stage / "X")
        else:
            _write_dense(data.source, engine, Output(stage / "X"), {}, dims)
        if data.labels:
            _write_labels(data.labels, engine, stage / "y")
        zarr.open_group(
            stage,
            mode="a",
            attributes={MARK: attributes} | ({"labels": "y"} if data.labels else {}),
        )
    return notes
