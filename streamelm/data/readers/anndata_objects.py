"""AnnData objects: in memory, backed by a file, views, and their `raw`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from streamelm.data import labels
from streamelm.data.dataset import Dataset
from streamelm.data.identity import FrameIdentity
from streamelm.data.inputs import Input
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.readers.backing_files import with_absence_of
from streamelm.data.readers.columns import with_names
from streamelm.data.readers.libraries import library_of
from streamelm.data.readers.objects import open_object
from streamelm.data.row_ids import frame_of
from streamelm.data.runs import Runs
from streamelm.errors import StreamelmError


def _backed_view(data: Any) -> Input | None:
    """A view's cells and genes, found by name in its file; None if names cannot find them in order."""
    if not data.file.is_open:
        data.file.open()
    (whole,) = open_object(data.file["X"], ReadOptions())
    cells, genes = frame_of(Dataset.of([whole]), []).index, pd.Index(whole.schema.names_or_numbers)
    if not (cells.is_unique and genes.is_unique):
        return None
    rows, columns = cells.get_indexer(data.obs_names), genes.get_indexer(data.var_names)
    if 0 in data.shape or min(rows.min(), columns.min()) < 0 or (np.diff(rows) <= 0).any():
        return None
    if not genes.equals(data.var_names):
        whole = with_names(whole, list(genes), ReadOptions(columns=list(data.var_names)))
    return Input.of(whole.take(Runs.between(rows, rows + 1)))


def _open_matrix(matrix: Any) -> Input:
    if isinstance(matrix, Input):
        return matrix
    if library_of(matrix) == "anndata":  # a sparse matrix in a file, or a view
        matrix = matrix.group if hasattr(matrix, "group") else matrix.copy()
    return open_object(matrix, ReadOptions())[0]


def _in_memory(table: Any) -> pd.DataFrame:
    """`obs` or `var`, which `read_lazy` leaves in the file."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def _find(data: Any, asked: str) -> tuple[str, Any, Any]:
    """The path of the array that is asked for, the array, and the `var` of its columns if any."""
    if not hasattr(data, "obs"):  # `data` is itself a `raw`
        return "raw/X", data.X, data.var
    if asked.strip("/") in ("raw", "raw/X") and data.raw is not None:
        return "raw/X", data.raw.X, data.raw.var
    if (key := asked.removeprefix("layers/")) in data.layers:
        return f"layers/{key}", data.layers[key], data.var
    if (key := asked.removeprefix("obsm/")) in data.obsm:
        return f"obsm/{key}", data.obsm[key], None
    if asked == "X" and data.isbacked and data.is_view and (rows := _backed_view(data)):
        return "X", rows, data.var
    if asked == "X" and (matrix := data.X) is not None:
        return "X", matrix, data.var
    raise StreamelmError(f"{OBJECT_NAME} has no array {asked}; name one with `--array`.")


def open_anndata(data: Any, options: ReadOptions) -> Input:
    asked = options.array or (options.like and options.like.array) or "X"
    if (key := asked.removeprefix("var/")) != asked and key in data.var:
        return open_object(data.var[key].to_numpy(), ReadOptions())[0].with_schema(array=asked)
    path, matrix, var = _find(data, asked)
    rows = _open_matrix(matrix).with_schema(array=path, is_annotated=var is not None)
    rows = with_absence_of(rows, getattr(data, "filename", None), path)
    if hasattr(data, "obs"):
        rows = replace(rows, identity=FrameIdentity(OBJECT_NAME, load=lambda: _in_memory(data.obs)))
        if options.labels and options.labels in data.obs.columns:
            found = labels.from_values(_in_memory(data.obs)[options.labels], options.labels)
            rows = replace(rows, labels=found)
    if var is None:
        return rows
    var = _in_memory(var)
    column = var.get(options.only_column)
    mask = np.asarray(column) if column is not None and column.dtype.kind == "b" else None
    return with_names(rows, list(map(str, var.index)), options, mask)
