"""Labels: numbers stay as they are stored, and text becomes numbered names."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.concatenated import Concatenated
from streamelm.io.grid import GridSource
from streamelm.io.source import Labels, Source


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    is_missing = (
        value is None or str(value) in ("", "<NA>") or (isinstance(value, float) and value != value)
    )
    return None if is_missing else str(value)


def from_text(batches: Iterable[Iterable[Any]], name: str) -> Labels:
    numbers: dict[str | None, int] = {None: -1}
    codes = [
        np.array([numbers.setdefault(_text(v), len(numbers) - 1) for v in batch], np.int32)
        for batch in batches
    ]
    return Labels(GridSource(np.concatenate(codes), name), np.array(list(numbers)[1:], str))


def from_values(values: Any, name: str) -> Labels:
    values = np.asarray(values)
    if values.dtype.kind == "O" and not any(isinstance(v, str | bytes) for v in values.flat):
        values = np.array([np.nan if _text(v) is None else v for v in values.flat]).reshape(
            values.shape
        )
    if values.dtype.kind == "b":
        return Labels(GridSource(values.view(np.int8), name), np.array([False, True]))
    if values.dtype.kind in "SUTO":
        return from_text([values.ravel().tolist()], name)
    return Labels(GridSource(values, name))


def values_of(labels: Labels) -> np.ndarray:
    """All labels, in memory; None where a name is missing."""
    values = labels.source.read(0, labels.source.rows)
    return (
        values if labels.names is None else np.append(labels.names.astype(object), [None])[values]
    )


def concatenated(parts: Sequence[Labels]) -> Labels:
    if len(parts) == 1:
        return parts[0]
    if all(part.names is None for part in parts):
        return Labels(Concatenated([part.source for part in parts]))
    if all(part.names is not None and part.names.dtype.kind != "U" for part in parts):
        return from_values(
            np.concatenate([values_of(part).ravel() for part in parts]), parts[0].source.name
        )
    return from_text((values_of(part).ravel() for part in parts), parts[0].source.name)


def fitted_to(labels: Labels, data: Source) -> Labels:
    """`labels` with one row for each row of `data`, in a form that can travel to a worker."""
    source = labels.source
    is_reshaped = source.rows != data.rows and source.rows * source.width == data.rows
    if source.rows != data.rows and not is_reshaped:
        raise StreamelmError(
            f"There are {source.rows:,} labels in {source.name} for the {data.rows:,} rows "
            f"of {data.name}."
        )
    if is_reshaped and [n for n in source.layout.shape if n > 1] != [
        n for n in data.layout.sample_shape if n > 1
    ]:
        raise StreamelmError(
            f"The labels in {source.name} have the shape {source.layout.shape}, but the rows of "
            f"{data.name} have {data.layout.sample_shape}."
        )
    if is_reshaped or not (source.is_shared or source.is_in_memory):
        values = np.array(source.read(0, source.rows))
        return Labels(
            GridSource(values.ravel() if is_reshaped else values, source.name), labels.names
        )
    return labels
