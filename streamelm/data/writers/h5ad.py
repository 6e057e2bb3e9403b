"""Write AnnData: `obs`, `var`, and the results where scanpy looks for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data.readers.containers import MAIN_ARRAY
from streamelm.data.row_ids import frame_of
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import Meaning, Reducer, Result, Sink
from streamelm.errors import StreamelmError, require
from streamelm.matrices import dense

if TYPE_CHECKING:
    import pandas as pd


def scores_key(reducer: Reducer) -> str:
    return f"X_{reducer.method}"


def loadings(reducer: Reducer) -> dict[str, np.ndarray]:
    """The entries of `varm`, with one row for each of the model's genes."""
    if reducer.components is None:
        return {}
    return {reducer.loadings_key: dense(reducer.components).T}


def facts(reducer: Reducer) -> dict[str, dict[str, Any]]:
    """The entries of `uns`."""
    found = {"variance": reducer.variances, "variance_ratio": reducer.shares}
    found = {key: value for key, value in found.items() if value is not None}
    return {reducer.method: {**found, "params": reducer.settings}}


class RowSink(Sink):
    """Writes into a two-dimensional array, from one thread at a time."""

    is_ordered = True

    def write(self, start: int, values: np.ndarray) -> None:
        self.array[start : start + len(values)] = values


def _gene_names(meaning: Meaning) -> list[str]:
    schema = meaning.reducer.schema if meaning.reducer else meaning.columns
    if schema is None:
        return []
    names = schema.names_or_numbers
    return [names[i] for i in meaning.reducer.columns] if meaning.reducer else list(names)


def _storable(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index, dates and lists as text, which is how AnnData can store them."""
    frame = frame.reset_index() if frame.index.nlevels > 1 else frame.copy()
    frame.index = frame.index.astype(str).astype(object)
    for name in frame:
        column = frame[name]
        if column.dtype == object and (typed := column.convert_dtypes()).dtype != "string":
            column = typed
        if column.dtype == object or column.dtype.kind in "mM":
            column = column.astype(object).map(str, na_action="ignore")
            column = column.astype("category") if column.hasnans else column
        frame[name] = column
    return frame


@contextmanager
def write(output: Output, result: Result, meaning: Meaning) -> Iterator[Sink]:
    anndata = require("anndata", "anndata", "An .h5ad output")
    import h5py
    import pandas as pd

    obs = _storable(frame_of(meaning.data, meaning.keep))
    reducer = meaning.reducer
    if taken := {"_index", *(() if result.layout.row_shape else [meaning.name])} & set(obs):
        raise StreamelmError(
            f"The output needs the name of the input's column {min(taken)}; leave it out with `--keep`."
        )
    shape = result.layout.n_rows, result.layout.n_features
    parts = {"var": pd.DataFrame(index=pd.Index(_gene_names(meaning), dtype=object)), "obsm": {}}
    if reducer:
        parts |= {"varm": loadings(reducer), "uns": facts(reducer)}
    with (
        output.staged() as stage,
        h5py.File(stage, "w") as root,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for key, part in parts.items():
            anndata.io.write_elem(root, key, part)
        if result.layout.row_shape:
            name = scores_key(reducer) if reducer else meaning.name
            key = "X" if meaning.columns else f"obsm/{name}"
            array = root.create_dataset(key, shape, result.dtype)
            array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
            root.attrs[MAIN_ARRAY] = key
            yield RowSink(result, array)
        else:
            column = np.empty(shape, result.dtype)
            yield RowSink(result, column)
            is_text = result.dtype.kind == "U"
            obs = obs.assign(**{meaning.name: pd.Categorical(column[:, 0]) if is_text else column})
        anndata.io.write_elem(root, "obs", obs)
