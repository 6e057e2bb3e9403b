"""coslat and weights: multiply each column by a number."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from streamelm.data.alignment import order_on_axes
from streamelm.data.dataset import Dataset
from streamelm.data.locations import Location
from streamelm.data.opening import open_like
from streamelm.data.row_ids import axes_of
from streamelm.data.schema import Axes, Coordinate
from streamelm.data.steps import Batch, MissingValueError, Step, TakeColumns, ValueStep
from streamelm.errors import MissingFileError, StreamelmError, UsageError
from streamelm.matrices import Matrix, dense
from streamelm.preprocess.base import Columns, Fitted, Recipe, Setting, as_floats, with_stored
from streamelm.preprocess.measuring import ColumnMoments


@dataclass(frozen=True, eq=False)
class Rescale(ValueStep):
    factor: np.ndarray
    offset: np.ndarray | float = 0

    def convert(self, values: Matrix) -> Matrix:
        return values * self.factor + self.offset


@dataclass(frozen=True, eq=False)
class Weigh(Fitted, kind="weights"):
    weights: np.ndarray

    def __call__(self, batch: Batch) -> Batch:
        values = as_floats(batch.values)
        weights = self.weights.astype(values.dtype)
        if isinstance(values, np.ndarray):
            return with_stored(batch, values * weights)
        return with_stored(batch, values.data * weights[values.indices])

    def undo(self, columns: Columns, data: Dataset) -> Step:
        """Nothing is left of a column with the weight 0, so it comes back as NaN."""
        return Rescale(1 / np.where(self.weights == 0, np.nan, self.weights)[columns])


def is_latitude(name: str, coordinate: Coordinate) -> bool:
    said = coordinate.attributes
    is_north = said.get("units", "").lower().startswith(("degrees_n", "degree_n"))
    return (
        is_north or name.lower() in ("lat", "latitude") or said.get("standard_name") == "latitude"
    )


class CosLat(Recipe):
    name = "coslat"

    def _latitudes(self, data: Dataset) -> np.ndarray:
        schema = data.schema
        found = [each for name, each in schema.coordinates.items() if is_latitude(name, each)]
        if not found or found[0].values.dtype.kind not in "iuf":
            raise StreamelmError(
                f"coslat needs a latitude coordinate along the columns, and {data.name} has none; "
                "give the weights with weights=PATH."
            )
        degrees = found[0].spread(schema.row_sizes).astype(float)
        if found[0].attributes.get("units", "").lower().startswith("rad"):
            degrees = np.rad2deg(degrees)
        if (np.abs(degrees) > 90.001).any():
            raise StreamelmError(f"The latitudes of {data.name} are not between −90 and 90.")
        return degrees

    def check_suits(self, data: Dataset) -> None:
        self._latitudes(data)

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        cosines = np.cos(np.deg2rad(self._latitudes(setting.data)))
        return _weigh(np.sqrt(np.where(cosines < 1e-12, 0, cosines)), setting, self)


def _weigh(weights: np.ndarray, setting: Setting, recipe: Recipe) -> Weigh:
    """They may be NaN where a column is always missing."""
    if not np.isfinite(kept := weights[setting.columns].astype(float)).all():
        column = setting.columns[~np.isfinite(kept)][0]
        raise MissingValueError(  # the fit then looks for such columns, and comes back without them
            f"{recipe} gives no finite weight for column {column}, which has data."
        )
    return Weigh(kept)


def _on_columns_of(data: Dataset, found: Dataset) -> np.ndarray:
    """An array's values for the columns of `data`: by its coordinates, or else by position."""
    schema, layout = data.schema, found.schema.layout
    values = dense(found.source.read(0, found.n_rows)).reshape(layout.shape)
    dims = found.schema.dims
    if dims and set(dims) <= set(schema.row_dims):
        sizes = {dim: size for dim, size in schema.row_sizes.items() if dim in dims}
        given = Axes(
            dict(zip(dims, values.shape, strict=True)),
            axes_of(found).coordinates | found.schema.coordinates,
        )
        shared = {
            name: each for name, each in schema.coordinates.items() if {*each.dims} <= {*dims}
        }
        order = order_on_axes(given, Axes(sizes, shared), found.name)
        return Coordinate(tuple(sizes), values.ravel()[order]).spread(schema.row_sizes)
    row = values.reshape(1, -1)
    if row.size == data.inputs[0].source.format.n_features != schema.n_features:
        for step in data.inputs[0].steps:  # they are for the columns as they are stored
            row = dense(step.convert(row)) if isinstance(step, TakeColumns) else row
    is_turned = (
        values.ndim == len(schema.layout.row_shape) and values.shape != schema.layout.row_shape
    )
    if row.size != schema.n_features or (is_turned and values.ndim > 1):
        raise StreamelmError(
            f"The weights in {found.name} have the shape {values.shape}, but a row of {data.name} "
            f"has {schema.layout.row_shape}."
        )
    return row[0]


class Weights(Recipe):
    name = "weights"

    def __str__(self) -> str:
        return f"weights={Location.parse(self.argument or '')}"  # with no credentials

    def check(self) -> None:
        if not self.argument:
            raise UsageError("The step weights needs a name or a path, as in weights=area.")

    def _values(self, data: Dataset) -> np.ndarray:
        """From a coordinate, an array beside the data, a column of AnnData's var, or a file."""
        name, request = self.argument or "", data.request
        if coordinate := data.schema.coordinates.get(name):
            return coordinate.spread(data.schema.row_sizes)
        first = request.data[0] if isinstance(request.data, list | tuple) else request.data
        if data.schema.array and first is not None:
            with suppress(StreamelmError):
                beside = open_like(
                    first, None, array=f"var/{name}" if data.schema.is_annotated else name
                )
                return _on_columns_of(data, beside.with_inputs(beside.inputs[:1], None))
        try:
            return _on_columns_of(data, open_like(name, None))
        except MissingFileError:
            raise StreamelmError(
                f"{self} names neither a file nor an array that suits the columns of {data.name}."
            ) from None

    def check_suits(self, data: Dataset) -> None:
        self._values(data)

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        return _weigh(self._values(setting.data), setting, self)
