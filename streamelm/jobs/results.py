"""What a model's results are: their shape, names and units, and the steps that lead to them."""

import posixpath
import string
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.schema import Layout, Schema
from streamelm.data.steps import PadColumns, Step, TakeColumns, ValueStep
from streamelm.data.writers.sinks import Reducer
from streamelm.errors import StreamelmError
from streamelm.matrices import Matrix
from streamelm.methods.registry import method_of
from streamelm.model.state import Model
from streamelm.preprocess.pipeline import parse, undone


@dataclass(frozen=True)
class CheckRange(ValueStep):
    """A cast would turn what the dtype cannot hold into an infinity."""

    dtype: np.dtype

    def convert(self, values: Matrix) -> Matrix:
        if (peak := np.fmax.reduce(np.abs(values), None)) > np.finfo(self.dtype).max:
            raise StreamelmError(
                f"The results reach {peak:.3g}, past {self.dtype}; widen `--dtype`."
            )
        return values


def reducer_of(model: Model) -> Reducer:
    solution = model.solution
    return Reducer(
        method=model.method,
        loadings_key=method_of(model).loadings_key or f"{model.method}_components",
        settings={name: value for name, value in vars(model.settings).items() if value is not None},
        schema=model.schema,
        columns=model.kept_columns,
        components=solution.components,
        variances=solution.variances,
        shares=solution.shares,
    )


class Rebuilt(NamedTuple):
    """The rows that `inverse` or `reconstruct` gives."""

    schema: Schema
    steps: tuple[Step, ...]  # from what the method gives
    units: str

    @property
    def name(self) -> str:
        schema = self.schema
        if schema.columns and not schema.feature_names:
            return schema.columns[0]
        return schema.attributes.get("name") or posixpath.basename(schema.array or "") or "values"


def in_order_of_codes(codes: Dataset) -> tuple[Step, ...]:
    """A table's columns may have been sorted as text, with pca10 before pca2, or else reordered."""
    names = codes.schema.feature_names or ()
    stems = {name.rstrip(string.digits) for name in names}
    if len(stems) != 1 or stems & {*names}:
        return ()
    numbers = np.array([int(name.removeprefix(min(stems))) for name in names])
    is_complete = np.array_equal(np.sort(numbers) - numbers.min(), np.arange(len(names)))
    is_mixed = is_complete and (np.diff(numbers) < 0).any()
    return (TakeColumns(np.argsort(numbers)),) if is_mixed else ()


def _layout_of_inverse(model: Model, codes: Dataset) -> Layout:
    noted, fitted = codes.inputs[0].reduced_from, model.schema.layout
    if noted and (noted.n_rows, noted.n_features) == (codes.n_rows, fitted.n_features):
        return noted
    shape = codes.schema.layout.sample_shape
    if len(shape) == len(fitted.sample_shape) > 1:
        return replace(fitted, sample_shape=shape)
    return fitted.with_rows(codes.n_rows)


def _as_stored(data: Dataset) -> tuple[Schema, tuple[Step, ...]]:
    """A grid goes back in the order in which it is stored, which its alignment has changed."""
    first = data.inputs[0]
    if not first.stored_schema or not first.stored_schema.dims:
        return data.schema, ()
    aligning, stored = first.steps[-1], first.stored_schema
    assert isinstance(aligning, TakeColumns)
    layout = replace(data.schema.layout, row_shape=stored.layout.row_shape)
    dims = layout.interleaved(data.schema.sample_dims, stored.row_dims) if data.schema.dims else ()
    return replace(stored, layout=layout, dims=dims), (TakeColumns(np.argsort(aligning.columns)),)


def rebuilt_rows(model: Model, data: Dataset, *, from_codes: bool) -> Rebuilt:
    steps, n_left = undone(model.steps, data)
    left = ",".join(map(str, parse(model.settings.preprocess)[:n_left]))
    units = f"those after {left}" if left else "the input's"
    reordering: tuple[Step, ...] = ()
    if from_codes:
        layout, schema = _layout_of_inverse(model, data), model.schema
        is_alike = layout.sample_axes == schema.layout.sample_axes
        dims = schema.dims if is_alike or not schema.dims else ("row", *schema.row_dims)
        schema = replace(schema, layout=layout, dims=dims if len(dims) == len(layout.shape) else ())
    else:
        schema, reordering = _as_stored(data)
    kept = model.kept_columns
    if any(step.selects is not None for step in model.steps):  # the other genes are not made up
        names = model.schema.names_or_numbers
        flat = Layout((len(kept),), (data.n_rows,))
        return Rebuilt(Schema(flat, tuple(names[i] for i in kept)), steps, units)
    if len(kept) < schema.n_features:
        steps += (PadColumns(kept, schema.n_features),)
    if left:
        schema = replace(
            schema, attributes={k: v for k, v in schema.attributes.items() if k != "units"}
        )
    return Rebuilt(schema, steps + reordering, units)
