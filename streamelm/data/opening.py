"""From whatever the user holds to a dataset."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from streamelm.data import labels as label_sets
from streamelm.data import paths
from streamelm.data.alignment import align_to_schema
from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Input, Labels
from streamelm.data.locations import Location, PathLike
from streamelm.data.options import ReadOptions, Request
from streamelm.data.readers import formats, objects, svmlight
from streamelm.data.schema import NoRowsError, Schema
from streamelm.errors import MissingFileError, StreamelmError, listed
from streamelm.records import digest


def is_path(data: object) -> bool:
    """Whether `data` is a path, or a list of them."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _words(value: int | str | Iterable[object]) -> list[str]:
    if isinstance(value, str | int):
        return [word.strip() for word in str(value).split(",")]
    return list(map(str, value))


def _open_paths(typed: Sequence[PathLike], options: ReadOptions) -> list[Input]:
    """An empty file among others is passed over."""
    parts = [part for path in typed for part in paths.expand(path)]
    inputs: list[Input] = []
    unasked = set()
    for part in parts:
        like = options.like or (inputs[0].schema if inputs else None)
        try:
            inputs.append(formats.open_part(part, replace(options, like=like)))
        except NoRowsError:
            if not inputs and part is parts[-1]:
                raise
            continue
        if not part.inner and inputs[-1].schema.array:
            unasked.add(inputs[-1].schema.array)
    if len(unasked) > 1:
        raise StreamelmError(
            f"The files hold different arrays ({listed(sorted(unasked))}); name one."
        )
    return svmlight.with_common_columns(inputs, options.like)


def _open_labels(labels: Any, data: Dataset) -> Labels:
    if not is_path(labels) or (isinstance(labels, list | tuple) and len(labels) == data.n_rows):
        return objects.open_labels(labels, data.schema)
    try:
        typed = labels if isinstance(labels, list | tuple) else [labels]
        parts = [part for path in typed for part in paths.expand(path)]
    except MissingFileError:
        if isinstance(labels, list | tuple):  # text labels, too few or too many
            return objects.open_labels(labels, data.schema)
        raise StreamelmError(
            f"The labels {Location.parse(labels)} are neither a file nor an array or column of "
            f"{data.name}."
        ) from None
    n_rows = data.n_rows if len(parts) == 1 else None
    return label_sets.concatenated([formats.open_labels(part, n_rows) for part in parts])


def _with_labels(data: Dataset, labels: Any) -> Dataset:
    found = label_sets.one_for_each_row(_open_labels(labels, data), data.source)
    return replace(data, labels=found)


def join_inputs(inputs: Sequence[Input], like: Schema | None) -> Dataset:
    """One dataset of the rows of all, aligned, and with their labels if each has some."""
    aligned = [align_to_schema(each, like) if like else each for each in inputs]
    first = aligned[0]
    aligned[1:] = (align_to_schema(each, first.schema, first.name) for each in aligned[1:])
    own = [label_sets.one_for_each_row(each.labels, each) for each in aligned if each.labels]
    return Dataset.of(aligned, label_sets.concatenated(own) if len(own) == len(aligned) else None)


def _open(request: Request, like: Schema | None) -> Dataset:
    data, labels = request.data, request.labels
    options = replace(
        request.options, labels=labels if isinstance(labels, str) else None, like=like
    )
    if is_path(data):
        inputs = _open_paths(data if isinstance(data, list | tuple) else [data], options)
    else:
        inputs = objects.open_object(data, options)
    options.check_used(inputs[0].name, inputs[0].schema)
    dataset = join_inputs(inputs, like)
    is_column = dataset.schema.columns is not None or dataset.schema.is_numbered
    is_found = (
        options.labels and dataset.labels and (is_column or not os.path.exists(options.labels))
    )
    if labels is not None and not is_found:
        dataset = _with_labels(dataset, labels)
    is_used_up = isinstance(data, Iterator)
    return replace(dataset, request=replace(request, data=None) if is_used_up else request)


def _way_of_reading(schema: Schema) -> str:
    text = schema.header, schema.decimal, schema.first_index
    return digest(schema.array, schema.layout.sample_axes, schema.columns, schema.n_features, text)


def open_like(data: Any, like: Schema | None, labels: Any = None, **given: Any) -> Dataset:
    """`data` as a model with the schema `like` reads it. `given` are options of `open_data`."""
    for name in given.keys() & {"sample_axes", "columns", "drop"}:
        given[name] = _words(given[name])
    if not isinstance(data, Dataset):
        return _open(Request(data, ReadOptions(**given), labels), like)
    request = data.request
    is_other = like is not None and _way_of_reading(like) != _way_of_reading(data.schema)
    if request.data is not None and (
        given or is_other or isinstance(labels, str) or data.changed()
    ):
        options = replace(request.options, **given)
        return _open(
            Request(request.data, options, request.labels if labels is None else labels), like
        )
    if like:
        data = data.with_inputs([align_to_schema(each, like) for each in data.inputs], data.labels)
    return data if labels is None else _with_labels(data, labels)


def open_data(
    data: Any,
    *,
    array: str | None = None,
    sample_axes: int | str | Sequence[int | str] | None = None,
    columns: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Any = None,
    header: bool | None = None,
    footer: int | None = None,
    decimal: str | None = None,
    strict: bool = False,
    absent: str = "refuse",
) -> Dataset:
    """Open data with reading options, to pass to any estimator or function as `X`.

    Parameters
    ----------
    data : path, list of paths or object
        A file, store, folder, glob or URL; a list of them, whose order is kept; or an array,
        sparse matrix, data frame, xarray or AnnData object, or an iterator of batches.
    array : str, optional
        The array of a group or file that holds the rows.
    sample_axes : int, str or sequence, optional
        The axes that count the rows, by number or name. By default the first.
    columns : str or sequence of str, optional
        The columns to use. By default a list column, or else the numeric ones that are not ids.
    drop : str or sequence of str, optional
        Columns to leave out.
    labels : str, path or array-like, optional
        An array or column of `data`, a file, or the labels themselves.
    header : bool, optional
        Whether a text table has a header, where its first line does not show it.
    footer : int, optional
        The lines at the end of a text table that are not data, such as totals.
    decimal : {".", ","}, optional
        A text table's decimal mark, where its numbers do not show it.
    strict : bool, default=False
        Refuse an array that lacks any chunk.
    absent : {"refuse", "fill"}, default="refuse"
        With "fill", rows that lie wholly in absent chunks are taken to hold the fill value.

    Returns
    -------
    Dataset
        The opened data. No rows are held in memory.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> bands = np.random.default_rng(0).random((6, 20, 30))
    >>> pixels = streamelm.open_data(bands, sample_axes=(1, 2))
    >>> streamelm.PCA(2).fit_transform(pixels).shape
    (600, 2)
    """
    given = {"array": array, "sample_axes": sample_axes, "columns": columns, "drop": drop}
    given |= {"header": header, "footer": footer, "decimal": decimal}
    given = {name: value for name, value in given.items() if value is not None}
    return open_like(data, None, labels, strict=strict, absent=absent, **given)
