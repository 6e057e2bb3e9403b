"""Write any source as zarr: an array, or a group with X and y where it is sparse or has labels."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from streamelm.compute.blas import Arithmetic
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.progress import progress_bar
from streamelm.engine.tasks import Tick
from streamelm.errors import UsageError
from streamelm.io.outputs import MARK, Output
from streamelm.io.sinks import open_sink
from streamelm.io.source import Labels, Layout, Source
from streamelm.jobs.matching import stored_chunks_note, without_labels

_VECTOR_CHUNK = 1 << 18


class _Copy:
    def cost(self, source: Source) -> Cost:
        return Cost(0, source.row_cells, needs_kernels=False)

    def bind(self, _: Arithmetic) -> Callable[[Any], np.ndarray]:
        return lambda values: values


def _write_dense(
    source: Source, engine: Engine, output: Output, attributes: dict[str, Any]
) -> None:
    layout = Layout(source.layout.row_shape, (source.rows,))
    with open_sink(output, layout, source.dtype, attributes, level=1) as sink:
        engine.map(
            _Copy(),
            without_labels(source),
            sink,
            precision="single",
            label="Converting",
            checks=False,
        )


class _Appender:
    """Writes a long vector in whole chunks."""

    def __init__(self, group: Any, name: str, dtype: Any) -> None:
        codec = ZstdCodec(level=1, checksum=True)
        self._array = group.create_array(
            name,
            shape=(0,),
            chunks=(_VECTOR_CHUNK,),
            dtype=dtype,
            compressors=codec,
            config={"write_empty_chunks": True},
        )
        self._held, self.count = np.empty(0, dtype), 0

    def append(self, values: np.ndarray, *, is_last: bool = False) -> None:
        self._held, self.count = np.concatenate([self._held, values]), self.count + len(values)
        ready = len(self._held) if is_last else len(self._held) // _VECTOR_CHUNK * _VECTOR_CHUNK
        if ready:
            self._array.append(self._held[:ready])
            self._held = self._held[ready:]


def _write_sparse(source: Source, slabs: Iterable[Any], group: Any, tick: Tick) -> None:
    """As AnnData stores CSR."""
    group.attrs.update(
        {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [source.rows, source.width],
        }
    )
    kinds = {"data": source.dtype, "indices": np.int32, "indptr": np.int64}
    data, indices, indptr = (_Appender(group, name, dtype) for name, dtype in kinds.items())
    indptr.append(np.zeros(1, np.int64))
    for slab in slabs:
        indptr.append(slab.indptr[1:].astype(np.int64) + data.count)
        data.append(slab.data)
        indices.append(slab.indices)
        tick(slab.shape[0])
    for part in (data, indices, indptr):
        part.append(np.empty(0, np.int8), is_last=True)


def _write_labels(labels: Labels, engine: Engine, folder: Path) -> None:
    if labels.names is None:
        return _write_dense(labels.source, engine, Output(str(folder)), {})
    group = zarr.create_group(folder, attributes={"encoding-type": "categorical"})
    is_text = labels.names.dtype.kind == "U"
    group.create_array(
        "categories", data=labels.names.astype(np.dtypes.StringDType()) if is_text else labels.names
    )
    return _write_dense(labels.source, engine, Output(str(folder / "codes")), {})


def convert(source: Source, engine: Engine, output: Output) -> str | None:
    """Missing values stay as they are. Returns a note for the user, if there is one."""
    note, columns = stored_chunks_note(source), source.layout.columns
    attributes = {"columns": columns} if columns and len(columns) == source.width else {}
    if not source.is_sparse and not source.labels:
        _write_dense(source, engine, output, attributes)
        return note
    if output.is_remote or output.name.endswith(".npy"):
        raise UsageError("Sparse or labelled data is written as a local zarr group; name a folder.")
    with output.staged() as stage:
        stage.mkdir()
        if source.is_sparse:
            with progress_bar("Converting", source.rows, 0, engine.settings.progress) as tick:
                _write_sparse(
                    source, source.stream(range(source.rows)), zarr.create_group(stage / "X"), tick
                )
        else:
            _write_dense(source, engine, Output(str(stage / "X")), {})
        if source.labels:
            _write_labels(source.labels, engine, stage / "y")
        zarr.open_group(
            stage,
            mode="a",
            attributes={MARK: attributes, **({"labels": "y"} if source.labels else {})},
        )
    return note
