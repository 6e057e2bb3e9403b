"""Codes with the names of their rows: in AnnData, in xarray, and in scikit-learn's data frames."""

from typing import Any

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.names import find_columns
from streamelm.data.row_ids import frame_of
from streamelm.data.writers import h5ad
from streamelm.data.writers.grids import Grid
from streamelm.data.writers.sinks import Reducer
from streamelm.errors import require


def annotate(adata: Any, codes: np.ndarray, reducer: Reducer) -> None:
    """A gene that the model does not use gets loadings of 0, as in scanpy."""
    names, places = reducer.schema.feature_names, reducer.columns
    has_own_genes = (reducer.schema.array or "X").partition("/")[0] in ("X", "layers")
    if names and has_own_genes:
        genes = list(map(str, adata.var_names))
        places = np.array(find_columns([names[i] for i in places], genes, "adata"))
    for key, values in h5ad.loadings(reducer).items() if has_own_genes else ():
        padded = np.zeros((adata.n_vars, values.shape[1]))
        padded[places] = values
        adata.varm[key] = padded
    adata.obsm[h5ad.scores_key(reducer)] = codes
    adata.uns.update(h5ad.facts(reducer))


def as_xarray(codes: np.ndarray, grid: Grid) -> Any:
    xarray = require("xarray", "netcdf", "to_xarray")
    coordinates, others = (
        {name: (each.dims, each.values, each.attributes) for name, each in group.items()}
        for group in (grid.coordinates, grid.others)
    )
    scores = grid.dims, codes.reshape([grid.sizes[dim] for dim in grid.dims])
    return xarray.decode_cf(xarray.Dataset({grid.name: scores, **others}, coordinates))


def as_frame(codes: np.ndarray, data: Dataset) -> Any:
    import pandas as pd

    index = frame_of(data, [] if not data.schema.dims else None).index
    return pd.DataFrame(codes, index, copy=False)
