"""Labels: numbers stay as they are stored, and text becomes numbered names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike

from streamelm.data.files import Folder, Stored
from streamelm.data.grid import GridSource, is_masked
from streamelm.data.inputs import Input, Labels, concatenate
from streamelm.data.runs import Runs
from streamelm.data.source import Absence, Source
from streamelm.errors import StreamelmError


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    is_nan = isinstance(value, float | np.floating | datetime) and value != value  # or NaT
    return None if value is None or is_nan or str(value) in ("", "<NA>") else str(value)


class TextEncoder:
    """Numbers text labels in the order of their first appearance, a batch at a time."""

    def __init__(self) -> None:
        self._numbers: dict[str | None, int] = {None: -1}
        self._codes = [np.empty(0, np.int32)]

    def add(self, batch: Iterable[object]) -> None:
        numbers = self._numbers
        codes = [numbers.setdefault(_text(value), len(numbers) - 1) for value in batch]
        self._codes.append(np.array(codes, np.int32))

    def labels(self, name: str) -> Labels:
        names = np.array(list(self._numbers)[1:], str)
        return Labels(GridSource(np.concatenate(self._codes), name), names)


def from_text(batches: Iterable[Iterable[object]], name: str) -> Labels:
    encoder = TextEncoder()
    for batch in batches:
        encoder.add(batch)
    return encoder.labels(name)


def from_values(given: ArrayLike, name: str) -> Labels:
    values = np.asarray(given)
    if is_masked(given):
        values = values.astype(object)
        values[np.ma.getmaskarray(np.ma.asarray(given))] = None
    if values.dtype.kind == "M":
        values = np.where(np.isnat(values), "", np.datetime_as_string(values))
    if values.dtype.kind == "O" and not any(isinstance(v, str | bytes) for v in values.flat):
        numbers = [np.nan if _text(v) is None else v for v in values.flat]
        values = np.array(numbers).reshape(values.shape)
    if values.dtype.kind == "b":
        return Labels(GridSource(values.view(np.int8), name), np.array([False, True]))
    if values.dtype.kind in "SUTO":
        return from_text([values.ravel().tolist()], name)
    return Labels(GridSource(values, name))


def from_parsed(values: np.ndarray, name: str) -> Labels:
    """From floats that were parsed from text; as integers if all are whole.

    Whole numbers that float64 cannot tell apart stay floats, which are refused as classes.
    """
    is_whole = np.abs(values).max() < 2**53 and (values % 1 == 0).all()
    return from_values(values.astype(int) if is_whole else values, name)


def values_of(labels: Labels) -> np.ndarray:
    """All labels, in memory; None where a name is missing."""
    values = labels.source.read(0, labels.source.n_rows)
    if labels.names is None:
        return values
    return np.append(labels.names.astype(object), [None])[values]


def _copy_of(labels: Labels, *originals: Source) -> Labels:
    """`labels`, with the fingerprints and the locations of the sources they were copied from."""
    stored: list[Stored] = [source for source in originals if source.fingerprint()]
    stored += [Folder(place) for source in originals for place in source.locations()]
    return labels._replace(source=replace(Input.of(labels.source), files=tuple(stored)))


def reordered(labels: Labels, order: np.ndarray) -> Labels:
    """The labels in that order: a flat copy in memory, unless they are so already."""
    source = labels.source
    if np.array_equal(order.ravel(), np.arange(source.n_rows * source.format.n_features)):
        return labels
    values = np.asarray(source.read(0, source.n_rows)).ravel()[order.ravel()]
    return _copy_of(Labels(GridSource(values, source.name), labels.names), source)


def concatenated(parts: Sequence[Labels]) -> Labels:
    if len(parts) == 1:
        return parts[0]
    sources = [part.source for part in parts]
    header = next((part.header for part in parts if part.header), None)
    if all(part.names is None for part in parts):
        return Labels(concatenate(sources), header=header)
    values = (values_of(part).ravel() for part in parts)
    if all(part.names is not None and part.names.dtype.kind != "U" for part in parts):
        joined = from_values(np.concatenate(list(values)), sources[0].name)
    else:
        joined = from_text(values, sources[0].name)
    return _copy_of(joined._replace(header=header), *sources)


def one_for_each_row(labels: Labels, data: Source) -> Labels:
    """`labels` with one row for each row of `data`, in a form that can travel to a worker."""
    source = labels.source
    is_reshaped = source.n_rows != data.n_rows
    if is_reshaped and source.n_rows * source.format.n_features != data.n_rows:
        message = (
            f"There are {source.n_rows:,} labels in {source.name} for the {data.n_rows:,} rows "
            f"of {data.name}."
        )
        if labels.header and source.n_rows < data.n_rows:
            message += (
                f" The first line, {labels.header!r}, occurs only once and was taken for a header; "
                "if it is a label, put a header above it."
            )
        elif source.n_rows == data.n_rows + 1:
            message += " If the first one is a header, such as pandas' 0, delete it."
        raise StreamelmError(message)
    shapes = source.layout.shape, data.layout.sample_shape
    if is_reshaped and len({tuple(n for n in shape if n > 1) for shape in shapes}) > 1:
        raise StreamelmError(
            f"The labels in {source.name} have the shape {shapes[0]}, but the rows of "
            f"{data.name} have {shapes[1]}."
        )
    if not is_reshaped and (source.storage.is_shared or source.storage.is_in_memory):
        return labels
    return _copy_of(Labels(_Loaded(source, data.n_rows), labels.names), source)


class _Loaded(GridSource):
    """Labels copied into memory, which still know the absent chunks of their source."""

    def __init__(self, source: Source, n_rows: int) -> None:
        super().__init__(np.array(source.read(0, source.n_rows)).reshape(n_rows, -1), source.name)
        absence = source.absence()
        self._absence = absence.at(Runs(absence.rows.edges * (n_rows // source.n_rows)))

    def absence(self) -> Absence:
        return self._absence
