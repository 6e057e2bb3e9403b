"""Labels from an array of a file, or from a column of AnnData's tables."""

import posixpath

import numpy as np

from streamelm.data import labels
from streamelm.data.grid import GridSource
from streamelm.data.inputs import Labels
from streamelm.data.readers import cf
from streamelm.data.readers.members import Hierarchy, Member
from streamelm.data.schema import Coordinate, Schema


def _dates(member: Member, numbers: Labels) -> Labels:
    """CF times as ISO text. They stay `numbers` if their units give no dates."""
    is_present = ~np.isnan(labels.values_of(numbers)).reshape(member.shape)
    counts, codes = np.unique(member.values()[is_present], return_inverse=True)
    dates = cf.coordinate(("",), counts, member.attributes, is_exact=False).values
    if dates.dtype.kind != "U":
        return numbers
    all_codes = np.full(member.shape, -1)
    all_codes[is_present] = codes
    return Labels(GridSource(all_codes, numbers.source.name), dates)


def read_labels(tree: Hierarchy, asked: str, *, as_dates: bool = False) -> Labels | None:
    """The array at that path, or that column of AnnData's `obs`; None if there is neither.

    CF times are decoded only with `as_dates`, since a regressor's targets must be numbers.
    """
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
    if member.kind in "SUTObM":
        return labels.from_values(member.values(), name)
    found = Labels(cf.decoded(member.source(name), member.attributes))
    is_time = " since " in str(member.attributes.get("units"))
    return _dates(member, found) if as_dates and is_time else found


def labels_of_rows(
    tree: Hierarchy, asked: str, schema: Schema, *, is_selecting: bool
) -> Labels | None:
    """As `read_labels`, but with the axes of a raster of labels in the order of the data's.

    An array that selects rows may lack some of the sample axes, and is repeated along those.
    """
    found, member = read_labels(tree, asked, as_dates=is_selecting), tree[asked]
    dims = (asked,) if member.is_dimension_scale else tuple(map(str, member.dims or ()))
    own, wanted = set(dims), set(schema.sample_dims)
    is_on_grid = own == wanted or (is_selecting and own < wanted)
    if found is None or not dims or dims == schema.sample_dims or not is_on_grid:
        return found
    values = np.asarray(found.source.read(0, found.source.n_rows)).reshape(member.shape)
    sizes = dict(zip(schema.sample_dims, schema.layout.sample_shape, strict=True))
    spread = Coordinate(dims, values).spread(sizes)
    return found._replace(source=GridSource(spread, found.source.name))
