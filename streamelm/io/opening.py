"""From whatever the user holds to a source."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from streamelm.errors import MissingFileError, StreamelmError
from streamelm.io import labels as label_sets
from streamelm.io import paths
from streamelm.io.concatenated import Concatenated
from streamelm.io.formats import detect, svmlight
from streamelm.io.objects import library_of, open_object
from streamelm.io.request import Request, listed
from streamelm.io.source import Labels, Layout, Source


def is_path(data: Any) -> bool:
    """Whether `data` is a path, or a list of them."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _words(value: Any) -> Any:
    if isinstance(value, str):
        return [word.strip() for word in value.split(",")]
    return [value] if isinstance(value, int) else None if value is None else list(value)


def _open_paths(typed: Sequence[Any], request: Request) -> Source:
    parts = [
        part
        for path in paths.in_order([os.fspath(path) for path in typed])
        for part in paths.expand(path)
    ]
    sources = [detect.open_part(parts[0], request)]
    later = dataclasses.replace(request, like=sources[0].layout)
    sources += [detect.open_part(part, later) for part in parts[1:]]
    unasked = {
        source.layout.array for part, source in zip(parts, sources, strict=True) if not part.inner
    }
    if len(unasked - {None}) > 1:
        raise StreamelmError(
            f"The files hold different arrays ({listed(sorted(map(str, unasked)))}); name one."
        )
    if counted := [source for source in sources if source.layout.first_index is not None]:
        svmlight.settle_columns(counted, request.like)
    return concatenated(sources)


def concatenated(sources: Sequence[Source]) -> Source:
    """The rows of all, with their labels if each has some."""
    if len(sources) == 1:
        return sources[0]
    whole = Concatenated(sources)
    if all(source.labels for source in sources):
        each = [label_sets.fitted_to(source.labels, source) for source in sources if source.labels]
        whole.labels = label_sets.concatenated(each)
    return whole


def _open_labels(labels: Any, source: Source) -> Labels:
    if isinstance(labels, str | os.PathLike):
        try:
            parts = paths.expand(labels)
        except MissingFileError:
            raise StreamelmError(
                f"The labels {labels} are neither a file nor an array or column of {source.name}."
            ) from None
        source.locations += tuple(part.location for part in parts)
        return label_sets.concatenated([detect.open_labels(part, source.rows) for part in parts])
    if isinstance(labels, Labels):
        return labels
    if library_of(labels) == "zarr" and labels.dtype.kind in "iuf":
        return Labels(open_object(labels, Request()))
    return label_sets.from_values(
        labels[...] if library_of(labels) in ("zarr", "h5py") else labels, "y"
    )


def open_data(
    data: Any,
    *,
    array: str | None = None,
    sample_axes: int | str | Sequence[int | str] | None = None,
    columns: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Any = None,
    header: bool | None = None,
    decimal: str | None = None,
    strict: bool = False,
    like: Layout | None = None,
) -> Source:
    """Open a path, a list of paths or a Python object, for any estimator to use.

    The keywords are the command line's options of the same names; see docs/inputs.md. `like` is
    a fitted model's layout, whose array, axes and columns are used where none are given.
    """
    name = labels if isinstance(labels, str) else None
    request = Request(
        array, _words(sample_axes), _words(columns), _words(drop) or (), name, header, decimal, like
    )
    if isinstance(data, Source):
        source = copy.copy(data)
    elif is_path(data):
        source = _open_paths(data if isinstance(data, list | tuple) else [data], request)
    else:
        source = open_object(data, request)
    request.check_used(source.name, source.layout)
    source.is_strict |= strict
    is_found = name and source.labels and not isinstance(data, Source) and not os.path.exists(name)
    is_column = name and source.labels and source.layout.columns is not None
    if labels is not None and not (is_found or is_column):
        source.labels = _open_labels(labels, source)
    if source.labels:
        source.labels = label_sets.fitted_to(source.labels, source)
    return source
