"""svmlight (libsvm) text."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamelm.data import labels
from streamelm.data.files import File
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.schema import Schema
from streamelm.data.source import RowFormat
from streamelm.data.steps import ValueStep
from streamelm.errors import StreamelmError, reason
from streamelm.matrices import Matrix


@dataclass(frozen=True)
class SvmlightFile:
    file: File

    def open(self, options: ReadOptions) -> Input:
        from sklearn.datasets import load_svmlight_file

        from streamelm.data.sparse import spooled

        name = self.file.name
        targets = []
        lowest = [1]

        def batches(stream: io.BufferedReader) -> Iterator[Matrix]:
            while lines := stream.readlines(1 << 22):
                text = io.BytesIO(b"".join(lines).removeprefix(b"\xef\xbb\xbf"))
                try:
                    rows, target = load_svmlight_file(text, zero_based=True)
                except (ValueError, OverflowError) as error:
                    raise StreamelmError(
                        f"{name} is not valid svmlight: {reason(error)}."
                    ) from None
                targets.append(target)
                lowest.append(int(rows.indices.min(initial=1)))
                yield rows

        with open(self.file.path, "rb") as stream:
            source = spooled(batches(stream), np.float64, name)
        found = None if options.labels else labels.from_parsed(np.concatenate(targets), name)
        return Input(source, Schema(source.layout, first_index=min(lowest)), labels=found)

    def open_labels(self, name: str, options: ReadOptions) -> Labels | None:
        return None if name else self.open(ReadOptions()).labels


@dataclass(frozen=True)
class Renumber(ValueStep):
    """The columns from `first` on, padded to `n_features`."""

    first: int
    n_features: int

    def format(self, rows: RowFormat) -> RowFormat:
        return rows._replace(n_features=self.n_features)

    def convert(self, values: Matrix) -> Matrix:
        rows = values[:, self.first :]
        rows.resize(values.shape[0], self.n_features)
        return rows


def with_common_columns(inputs: list[Input], like: Schema | None) -> list[Input]:
    """Give the svmlight inputs one width and first index: the model's, or else that of them all."""
    bases = [each.schema.first_index for each in inputs if each.schema.first_index is not None]
    if not bases:
        return inputs
    first = like.first_index if like and like.first_index is not None else min(bases)
    end = max(each.format.n_features for each in inputs if each.schema.first_index is not None)
    n_features = max(end - first, like.n_features if like else 1)

    def renumbered(each: Input) -> Input:
        if each.schema.first_index is None:
            return each
        lost = ("0",) if each.schema.first_index < first else ()
        schema = Schema(replace(each.layout, row_shape=(n_features,)), first_index=first)
        return replace(each.with_step(Renumber(first, n_features), schema), lost_columns=lost)

    return list(map(renumbered, inputs))
