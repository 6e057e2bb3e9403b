"""AnnData objects: in memory, backed by a file, views, and their `raw`."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamelm.data import labels
from streamelm.data.identity import FrameIdentity
from streamelm.data.inputs import Input
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.readers.backing_files import with_absence_of
from streamelm.data.readers.columns import with_names
from streamelm.data.readers.libraries import library_of
from streamelm.data.readers.objects import open_object
from streamelm.errors import StreamelmError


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
    if asked == "X" and data.X is not None:
        return "X", data.X, data.var
    raise StreamelmError(f"{OBJECT_NAME} has no array {asked}; name one with `--array`.")


def open_anndata(data: Any, options: ReadOptions) -> Input:
    asked = options.array or (options.like and options.like.array) or "X"
    if (key := asked.removeprefix("var/")) != asked and key in data.var:
        return open_object(data.var[key].to_numpy(), ReadOptions())[0].with_schema(array=asked)
    path, matrix, var = _find(data, asked)
    if library_of(matrix) == "anndata":  # backed, or a view
        matrix = matrix[:] if hasattr(matrix, "to_memory") else matrix.copy()
    (rows,) = open_object(matrix[:] if library_of(matrix) == "h5py" else matrix, ReadOptions())
    rows = rows.with_schema(array=path, is_annotated=var is not None)
    rows = with_absence_of(rows, getattr(data, "filename", None), path)
    if hasattr(data, "obs"):
        rows = replace(rows, identity=FrameIdentity(OBJECT_NAME, load=lambda: data.obs))
        if options.labels and options.labels in data.obs:
            found = labels.from_values(data.obs[options.labels], options.labels)
            rows = replace(rows, labels=found)
    if var is None:
        return rows
    column = var.get(options.only_column)
    mask = np.asarray(column) if column is not None and column.dtype.kind == "b" else None
    return with_names(rows, list(map(str, var.index)), options, mask)
