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
from streamelm.data.inputs import Input, Labels
from streamelm.data.readers.containers import MARK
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


@dataclass(frozen=True)
class _Copy:
    width: int

    def cost(self, rows: RowFormat) -> Cost:
        return Cost(flops_per_row=0, cells_per_row=rows.cells, needs_kernels=False)

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        return np.asarray


def _write_dense(
    source: Source, engine: Engine, output: Output, attributes: dict[str, object]
) -> None:
    result = Result(
        Layout(source.layout.row_shape, (source.n_rows,)),
        source.format.dtype,
        attributes,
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


def convert(data: Dataset, engine: Engine, output: Output) -> str | None:
    """Missing values stay as they are. Returns a note for the user, if there is one."""
    if (suffix := output.location.suffix) in WITH_IDS:
        raise UsageError(f"convert writes zarr or .npy, so {output.name} cannot be {suffix}.")
    _, note = without_absent_rows(data, None)  # in the copy they would look like data
    attributes: dict[str, object] = (
        {"columns": names} if (names := data.schema.feature_names) else {}
    )
    if data.input_names:
        attributes["inputs"] = [{"name": each.name, "rows": each.n_rows} for each in data.inputs]
    if not data.format.is_sparse and not data.labels:
        _write_dense(data.source, engine, output, attributes)
        return note
    if output.location.is_url or output.location.suffix == ".npy":
        raise UsageError("Sparse or labelled data is written as a local zarr group; name a folder.")
    with output.staged(is_folder=True) as stage:
        if data.format.is_sparse:
            _write_sparse(data, engine, stage / "X")
        else:
            _write_dense(data.source, engine, Output(stage / "X"), {})
        if data.labels:
            _write_labels(data.labels, engine, stage / "y")
        zarr.open_group(
            stage,
            mode="a",
            attributes={MARK: attributes} | ({"labels": "y"} if data.labels else {}),
        )
    return note
