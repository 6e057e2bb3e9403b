"""AnnData's layout in HDF5 and zarr: the names of the columns, and the tables `obs` and `var`.

Only whole tables are left to `anndata.io`, whose import alone takes longer than a pass over most
files.
"""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data import labels
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.readers.array_labels import read_labels
from streamelm.data.readers.columns import with_names
from streamelm.data.readers.members import Hierarchy
from streamelm.errors import require

if TYPE_CHECKING:
    import pandas as pd

type OpenRoot = Callable[[], AbstractContextManager[Any]]  # gives the file's h5py or zarr group
_VAR_TABLES = {"X": "var", "raw/X": "raw/var", "raw.X": "raw.var"}


def is_anndata(tree: Hierarchy) -> bool:
    is_marked = tree[""].attributes.get("encoding-type") == "anndata"
    return is_marked or ("obs" in tree and "var" in tree)


def _index(tree: Hierarchy, table: str) -> list[str]:
    """The names of a table's rows; empty if they cannot be found."""
    member = tree[table]
    found: Labels | None
    if member.array is not None and member.array.dtype.names:  # before AnnData 0.7
        found = labels.from_values(member.values()[member.array.dtype.names[0]], table)
    else:
        found = read_labels(tree, f"{table}/{member.attributes.get('_index', 'index')}")
    return list(map(str, labels.values_of(found).ravel())) if found else []


def _boolean_column(tree: Hierarchy, path: str) -> np.ndarray | None:
    found = read_labels(tree, path)
    if found is None or found.names is None or found.names.dtype.kind != "b":
        return None
    return labels.values_of(found).ravel().astype(bool)


def with_annotation(tree: Hierarchy, path: str, rows: Input, options: ReadOptions) -> Input | None:
    """`rows`, with their columns named and chosen by `var`; None if no table describes them."""
    table = "var" if path.startswith("layers/") else _VAR_TABLES.get(path)
    if table is None or not is_anndata(tree):
        return None
    if rows.layout.sample_axes != (0,):
        table = "obs"
    mask = _boolean_column(tree, f"{table}/{options.only_column}") if options.only_column else None
    rows = rows.with_schema(is_annotated=True)
    return with_names(rows, _index(tree, table), options, mask)


def _columns(tree: Hierarchy, table: str) -> dict[str, np.ndarray]:
    """Of a table that the file keeps in another layout than AnnData's."""
    paths = sorted(path for path in tree.members if path.startswith(f"{table}/"))
    found = {path.removeprefix(f"{table}/"): read_labels(tree, path) for path in paths}
    return {name: labels.values_of(each).ravel() for name, each in found.items() if each}


def read_table(tree: Hierarchy, table: str, open_root: OpenRoot) -> pd.DataFrame:
    """All of `obs` or `var`."""
    io = require("anndata.io", "anndata", f"The {table} of {tree.name}")
    import pandas as pd

    with open_root() as root, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about older layouts
        found = io.read_elem(root[table]) if table in root else _columns(tree, table)
    if isinstance(found, dict):
        index = found.pop(tree[table].attributes.get("_index", ""), None)
        return pd.DataFrame(found, index)
    if isinstance(found, pd.DataFrame):
        return found
    return pd.DataFrame(found, _index(tree, table)).iloc[:, 1:]  # before AnnData 0.7
