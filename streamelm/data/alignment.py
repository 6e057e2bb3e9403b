"""Align an input to a schema: by the names of its columns, or by the coordinates of its grid."""

import re
from dataclasses import replace

import numpy as np

from streamelm.data.inputs import Input
from streamelm.data.names import find_columns
from streamelm.data.schema import Axes, Coordinate, Layout, Schema
from streamelm.data.steps import TakeColumns
from streamelm.errors import StreamelmError, listed

_SAME_UNITS = {"kelvin": "k", "celsius": "c", "fahrenheit": "f", "percent": "%", "mb": "hpa"}
_SAME_UNITS |= dict.fromkeys(("meter", "meters", "metre", "metres"), "m")


def _text_coordinate(schema: Schema) -> tuple[str, ...] | None:
    """The text coordinate of a row's only axis, which names the columns as a header does."""
    coordinate = schema.coordinates.get(schema.row_dims[0]) if len(schema.row_dims) == 1 else None
    is_text = coordinate is not None and coordinate.values.dtype.kind == "U"
    return tuple(coordinate.values.tolist()) if coordinate and is_text else None


def _order_by_names(given: Schema, wanted: Schema, name: str) -> np.ndarray | None:
    """For each wanted column, the given one of its name; None if names cannot match them."""
    names, wanted_names = given.feature_names, wanted.feature_names
    if wanted_names and not names and given.n_features == wanted.chosen_from:
        return np.array(wanted_names).astype(np.int64)
    if wanted_names and not names and given.is_annotated:
        raise StreamelmError(
            f"{name} gives no names for its columns, so they cannot be matched to "
            f"{listed(wanted_names, 3)}."
        )
    if bool(names) != bool(wanted_names):
        own, other = names or _text_coordinate(given), wanted_names or _text_coordinate(wanted)
        if own and other and set(own) & set(other):
            names, wanted_names = own, other
    if names and wanted_names:
        return np.array(find_columns(wanted_names, names, name))
    if given.is_numbered or wanted.is_numbered:
        numbers = tuple(map(str, range(given.n_features)))
        if set(names or wanted_names or ()) == set(numbers):
            return np.array(find_columns(wanted_names or numbers, names or numbers, name))
    return None


def _is_longitude(name: str, coordinate: Coordinate) -> bool:
    units = coordinate.attributes.get("units", "").lower()
    is_east = units.startswith(("degrees_e", "degree_e"))
    return is_east or name.lower() in ("lon", "long", "longitude")


def _order_along(given: np.ndarray, wanted: np.ndarray, *, is_circular: bool) -> np.ndarray | None:
    """Where each wanted value is among those given; None unless they are the same values."""
    is_text = given.dtype.kind == "U"
    if given.ndim != 1 or given.shape != wanted.shape or is_text != (wanted.dtype.kind == "U"):
        return None
    if _agree(given, wanted):
        return np.arange(len(given))
    if is_circular and not is_text:  # −180 to 180 is the same grid as 0 to 360
        given = (given.astype(float) + 1e-3) % 360  # the offset keeps −1e-7 and 0 together
        wanted = (wanted.astype(float) + 1e-3) % 360
    order = np.empty(len(given), np.int64)
    order[np.argsort(wanted)] = np.argsort(given)
    is_unique = len(np.unique(wanted)) == len(wanted)
    return order if is_unique and _agree(given[order], wanted) else None


def _agree(given: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether two coordinates are equal, allowing for one in float32 and one in float64."""
    kinds = given.dtype.kind + wanted.dtype.kind
    if "f" not in kinds or "U" in kinds:
        return np.array_equal(given, wanted)
    distinct = np.unique(wanted[np.isfinite(wanted)].astype(float))
    spacing = np.median(np.diff(distinct)) if len(distinct) > 1 else np.inf
    rounding = 1e-6 * np.abs(distinct).max(initial=0)
    tolerance = min(rounding, spacing / 4) if wanted.ndim == 1 else rounding
    return given.shape == wanted.shape and np.allclose(given, wanted, 0, tolerance, equal_nan=True)


def _axis_order(given: Schema, wanted: Schema) -> list[int]:
    """For each axis of a wanted row, that of a given one: of the same name, or else the next."""
    names = [dim.casefold() for dim in given.row_dims]
    matched = [
        names.index(dim.casefold()) if dim.casefold() in names else None for dim in wanted.row_dims
    ]
    others = (axis for axis in range(len(names)) if axis not in matched)
    return [next(others) if axis is None else axis for axis in matched]


def _other_grid(name: str, axis: str, given: np.ndarray, wanted: np.ndarray) -> StreamelmError:
    def span(values: np.ndarray) -> str:
        return f"{values.size:,} values from {values.flat[0]} to {values.flat[-1]}"

    return StreamelmError(
        f"{name} is on another grid: its {axis} has {span(given)}, where {span(wanted)} are "
        "wanted. Regrid it, or leave out its coordinates to match it by position."
    )


def _order_on_grid(given: Schema, wanted: Schema, name: str) -> np.ndarray:
    """The given columns' numbers, in the shape of a wanted row."""
    axes = _axis_order(given, wanted)
    dims = [given.row_dims[axis] for axis in axes]
    cells = np.arange(given.n_features).reshape(given.layout.row_shape).transpose(axes)
    orders: dict[str, np.ndarray] = {}
    for axis, (dim, wanted_dim) in enumerate(zip(dims, wanted.row_dims, strict=True)):
        own, other = given.coordinates.get(dim), wanted.coordinates.get(wanted_dim)
        if own and other:
            order = _order_along(own.values, other.values, is_circular=_is_longitude(dim, own))
            if order is None:
                raise _other_grid(name, dim, own.values, other.values)
            cells = cells.take(order, axis)
            orders[dim] = order
    # Further coordinates, such as the names of stations or a curved grid's latitudes.
    for key in sorted(given.coordinates.keys() & wanted.coordinates.keys() - {*dims}):
        own, other = given.coordinates[key], wanted.coordinates[key]
        own_dims = [dims[wanted.row_dims.index(dim)] for dim in other.dims]
        if sorted(own_dims) != sorted(own.dims):
            continue
        values = own.values.transpose([own.dims.index(dim) for dim in own_dims])
        for axis, dim in enumerate(own_dims):
            values = values.take(orders[dim], axis) if dim in orders else values
        if _agree(values, other.values):
            continue
        is_free = len(own_dims) == 1 and own_dims[0] not in orders
        order = _order_along(values, other.values, is_circular=_is_longitude(key, own))
        if order is None or not (is_free or (order == np.arange(len(order))).all()):
            raise _other_grid(name, key, values, other.values)
        if is_free:
            cells = cells.take(order, dims.index(own_dims[0]))
            orders[own_dims[0]] = order
    return cells


def order_on_axes(given: Axes, wanted: Axes, name: str) -> np.ndarray:
    """For each cell of the wanted grid, its flat position in the given one, which has the same axes."""
    own, other = (
        Schema(Layout((*sizes.values(),), (), ()), dims=(*sizes,), coordinates=coordinates)
        for sizes, coordinates in (given, wanted)
    )
    order = _order_on_grid(own, other, name)
    if order.shape != other.layout.row_shape:
        raise StreamelmError(f"{name} has the axes {given.sizes}, where {wanted.sizes} are wanted.")
    return order


def _unstacked_order(flat: Schema, grid: Schema, name: str) -> np.ndarray | None:
    """For each cell of `grid`, its column in `flat`, if that has the cells' coordinates."""
    if len(flat.dims) != 1 or len(grid.dims) < 2 or flat.n_features != grid.n_features:
        return None
    if not set(grid.dims) <= flat.coordinates.keys() & grid.coordinates.keys():
        return None
    own, wanted = (
        [schema.coordinates[dim].spread(schema.row_sizes) for dim in grid.dims]
        for schema in (flat, grid)
    )
    order = np.empty(flat.n_features, np.int64)
    order[np.lexsort(wanted)] = np.lexsort(own)
    for dim, values, others in zip(grid.dims, own, wanted, strict=True):
        if not _agree(values[order], others):
            raise _other_grid(name, dim, values, others)
    return order


def _without_single_axes(schema: Schema) -> Schema:
    """The schema of one row, less axes of length 1, which say nothing of the columns' order."""
    layout = schema.layout
    kept = [i for i, size in enumerate(layout.row_shape) if size > 1]
    row_shape = tuple(layout.row_shape[i] for i in kept)
    dims = tuple(schema.row_dims[i] for i in kept) if schema.dims else ()
    coordinates = {
        key: each for key, each in schema.coordinates.items() if set(each.dims) <= set(dims)
    }
    layout = replace(layout, row_shape=row_shape, sample_shape=(), sample_axes=())
    return replace(schema, layout=layout, dims=dims, coordinates=coordinates)


def _plain_units(units: str) -> str:
    """One spelling for the usual ways to write a unit."""
    text = re.sub(
        r"/\s*([a-z]+)(?:\^|\*\*)?(\d?)", lambda per: f"{per[1]}-{per[2] or 1}", units.lower()
    )
    text = re.sub(r"deg(rees?)?|[\s_.*^°]", "", text)
    return _SAME_UNITS.get(text, text)


def _check_units(given: Input, wanted: Schema, owner: str) -> None:
    own, other = (schema.attributes.get("units") for schema in (given.schema, wanted))
    if own and other and _plain_units(own) != _plain_units(other):
        raise StreamelmError(
            f"{given.name} is in {own}, but {owner} is in {other}; convert it, or if they are the "
            "same units, spell its units attribute in that way."
        )


def align_to_schema(given: Input, wanted: Schema, owner: str = "the model") -> Input:
    """`given` with its columns in the order of `wanted`, or an error if they are other columns.

    Every route goes through here: one file against the first of its data set, and any input
    against a model. `owner` says whose schema is wanted.
    """
    schema, name = given.schema, given.name
    _check_units(given, wanted, owner)
    order = _order_by_names(schema, wanted, name)
    own, other = _without_single_axes(schema), _without_single_axes(wanted)
    shape = own.layout.row_shape
    if order is None and own.dims and len(own.dims) == len(other.dims):
        cells = _order_on_grid(own, other, name)
        order, shape = cells.ravel(), cells.shape
    if order is None and (order := _unstacked_order(other, own, name)) is not None:
        order = np.argsort(order)
    elif order is None:
        order = _unstacked_order(own, other, name)
    if (schema.n_features if order is None else len(order)) != wanted.n_features:
        raise WidthError(
            f"{name} has {schema.n_features} columns, but {owner} has {wanted.n_features}.",
            schema.n_features,
        )
    if min(len(shape), len(other.layout.row_shape)) > 1 and shape != other.layout.row_shape:
        raise StreamelmError(
            f"{name} has rows of shape {schema.layout.row_shape}, but {owner} has "
            f"{wanted.layout.row_shape}."
        )
    if order is None or np.array_equal(order, np.arange(schema.n_features)):
        return given
    layout = replace(schema.layout, row_shape=wanted.layout.row_shape)
    if max(layout.sample_axes) >= len(layout.row_shape) + len(layout.sample_axes):
        layout = replace(layout, sample_axes=tuple(range(len(layout.sample_axes))))
    has_dims = schema.dims and wanted.dims
    dims = layout.interleaved(schema.sample_dims, wanted.row_dims) if has_dims else ()
    schema = replace(
        schema,
        layout=layout,
        columns=wanted.columns,
        is_numbered=wanted.is_numbered,
        dims=dims,
        coordinates=wanted.coordinates if dims else {},
    )
    return replace(given.with_step(TakeColumns(order), schema), stored_schema=given.schema)


class WidthError(StreamelmError):
    """An input has the wrong count of columns, which is the error's second argument."""
