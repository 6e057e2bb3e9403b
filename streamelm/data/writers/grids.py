"""Results as variables with named axes and coordinates, for netCDF and xarray alike."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamelm.data import dates
from streamelm.data.row_ids import axes_of
from streamelm.data.schema import Coordinate, Schema
from streamelm.data.writers.sinks import Meaning, Reducer, Result
from streamelm.errors import StreamelmError
from streamelm.matrices import dense


class Grid(NamedTuple):
    """All but the values of the main variable. Dates are numbers, as CF has them."""

    name: str
    dims: tuple[str, ...]
    attributes: dict[str, str]
    sizes: dict[str, int]
    coordinates: dict[str, Coordinate]
    others: dict[str, Coordinate]  # further variables


def _coordinates(schema: Schema) -> dict[str, Coordinate]:
    if schema.feature_names and not schema.dims and len(schema.row_sizes) == 1:
        return {"feature": Coordinate(("feature",), np.array(schema.feature_names))}
    return schema.coordinates


def _model_variables(reducer: Reducer) -> dict[str, Coordinate]:
    """The components on the input's grid, NaN where a column is unused, and the variances."""
    found = {}
    if reducer.components is not None:
        sizes = reducer.schema.row_sizes
        maps = np.full((reducer.components.shape[0], reducer.schema.n_features), np.nan)
        maps[:, reducer.columns] = dense(reducer.components)
        found["components"] = Coordinate(("mode", *sizes), maps.reshape(-1, *sizes.values()))
    named = {"explained_variance": reducer.variances, "explained_variance_ratio": reducer.shares}
    return found | {name: Coordinate(("mode",), v) for name, v in named.items() if v is not None}


def _name_clash(name: str) -> StreamelmError:
    return StreamelmError(f"The input and the result both have {name}; rename the input's.")


def grid_of(result: Result, meaning: Meaning) -> Grid:
    sizes, coordinates = axes_of(meaning.data, meaning.keep)
    layout, schema = result.layout, meaning.columns
    others = {}
    if tuple(sizes.values()) != layout.sample_shape:  # flat codes that go back to their grid
        sizes, coordinates = dict(zip(result.sample_dims, layout.sample_shape, strict=True)), {}
    if list(sizes) == ["row"] and (dim := result.sample_dims[0]) in coordinates:  # codes in a table
        sizes = {dim: sizes["row"]}
        coordinates = {name: replace(each, dims=(dim,)) for name, each in coordinates.items()}
    within = schema.row_sizes if schema else dict.fromkeys(result.row_dims, layout.n_features)
    dims = layout.interleaved(list(sizes), list(within))
    if meaning.reducer:
        schema = meaning.reducer.schema
        if "mode" in schema.dims:
            raise _name_clash("mode")
        others = _model_variables(meaning.reducer)
        coordinates["mode"] = Coordinate(("mode",), np.arange(1, layout.n_features + 1))
    elif meaning.classes is not None and layout.row_shape:
        coordinates[dims[-1]] = Coordinate(dims[-1:], meaning.classes)
    if schema:
        within |= schema.row_sizes
        coordinates = _coordinates(schema) | coordinates
    if twice := sizes.keys() & within.keys() | {meaning.name, *others} & coordinates.keys():
        raise _name_clash(min(twice))
    attributes = dict(meaning.columns.attributes) if meaning.columns else {}
    attributes.pop("name", None)
    coordinates = {name: dates.as_numbers(each) for name, each in coordinates.items()}
    return Grid(meaning.name, dims, attributes, sizes | within, coordinates, others)
