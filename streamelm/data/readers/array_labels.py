"""Labels from an array of a file, or from a column of AnnData's tables."""

import posixpath

import numpy as np

from streamelm.data import labels
from streamelm.data.inputs import Labels
from streamelm.data.readers import cf
from streamelm.data.readers.members import Hierarchy
from streamelm.data.schema import Schema


def read_labels(tree: Hierarchy, asked: str) -> Labels | None:
    """The array at that path, or that column of AnnData's `obs`; None if there is neither."""
    path = next((path for path in (asked, f"obs/{asked}") if path in tree), None)
    if path is None:
        return None
    member, name = tree[path], tree.name_of(path)
    before_0_8 = f"{posixpath.dirname(path)}/__categories/{posixpath.basename(path)}"
    for codes, names in ((f"{path}/codes", f"{path}/categories"), (path, before_0_8)):
        if codes in tree and (categories := read_labels(tree, names)):
            known = labels.values_of(categories).ravel()
            known = known.astype(str) if known.dtype.kind == "O" else known
            return Labels(tree[codes].source(name), known)
    if member.array is None and f"{path}/values" in tree:  # a nullable column
        values, mask = (tree[f"{path}/{part}"].values() for part in ("values", "mask"))
        return labels.from_values(np.ma.array(values, mask=mask), name)
    if member.array is None:
        return None
    if member.kind in "SUTOb":
        return labels.from_values(member.values(), name)
    return Labels(cf.decoded(member.source(name), member.attributes))


def labels_of_rows(tree: Hierarchy, asked: str, schema: Schema) -> Labels | None:
    """As `read_labels`, but a raster of labels comes with its axes in the order of the data's."""
    found, member = read_labels(tree, asked), tree[asked]
    dims = tuple(map(str, member.dims or ()))
    if found is None or dims == schema.sample_dims or sorted(dims) != sorted(schema.sample_dims):
        return found
    order = [dims.index(dim) for dim in schema.sample_dims]
    values = labels.values_of(found).reshape(member.shape).transpose(order)
    return labels.from_values(values, tree.name_of(asked))
