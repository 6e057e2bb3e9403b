"""svmlight (libsvm) text."""

import dataclasses
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io import labels
from streamelm.io.locations import reason
from streamelm.io.source import Layout, Source

LINE = re.compile(rb"^\s*[-+.,\deE]*(\s+qid:\d+)?(\s+\d+:[-+.\w]+)+\s*(#.*)?$", re.MULTILINE)


def open_svmlight(path: Any, name: str, *, with_labels: bool) -> Source:
    from sklearn.datasets import load_svmlight_file

    from streamelm.io.sparse import spooled

    targets, lowest = [], [1]

    def batches(file: io.BufferedReader) -> Iterator[Any]:
        while lines := file.readlines(1 << 22):
            text = io.BytesIO(b"".join(lines).removeprefix(b"\xef\xbb\xbf"))
            try:
                rows, target = load_svmlight_file(text, zero_based=True)
            except (ValueError, OverflowError) as error:
                raise StreamelmError(f"{name} is not valid svmlight: {reason(error)}.") from None
            targets.append(target)
            lowest.append(rows.indices.min(initial=1))
            yield rows

    with open(path, "rb") as file:
        source = spooled(batches(file), np.float64, name)
    target = np.concatenate(targets)
    if with_labels:
        is_whole = (target % 1 == 0).all()
        source.labels = labels.from_values(target.astype(int) if is_whole else target, name)
    source.layout = dataclasses.replace(source.layout, first_index=int(min(lowest)))
    return source


def settle_columns(parts: Sequence[Any], like: Layout | None) -> None:
    """A file states neither its width nor whether it counts from 0 or 1, so its fellows have a say."""
    first = min(part.layout.first_index for part in parts)
    end = max(part.width for part in parts)
    if like and like.first_index is not None and like.first_index <= first:
        first = like.first_index
    width = max(end - first, like.full_width if like else 1)
    for part in parts:
        part.first_index = first
        part.layout = dataclasses.replace(part.layout, row_shape=(width,), first_index=first)
