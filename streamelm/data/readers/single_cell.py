"""Cell Ranger's and loom's HDF5 files, whose members get the paths that AnnData would give them.

Both store genes × cells, so `X` is their transpose.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from streamelm.data.readers.hdf5_arrays import Hdf5Array, Hdf5Source
from streamelm.data.readers.members import Member

_COUNT_PARTS = ("data", "indices", "indptr", "shape", "barcodes")
_LOOM_CELL_NAMES = ("CellID", "obs_names")
_LOOM_GENE_NAMES = ("Gene", "var_names", "Accession")

type Members = Mapping[str, Member]


def _moved(members: Members, old: str, new: str) -> dict[str, Member]:
    """The members of the group `old`, by their paths in `new`."""
    inside = {path: member for path, member in members.items() if path.startswith(f"{old}/")}
    return {new + path.removeprefix(old): member for path, member in inside.items()}


def _table(members: Members, group: str, table: str, indexes: tuple[str, ...]) -> dict[str, Member]:
    """The vectors of a group as `obs` or `var`. The first of `indexes` there names the rows."""
    columns = _moved(members, group, table)
    index = next((name for name in indexes if f"{table}/{name}" in columns), indexes[0])
    vectors = {path: member for path, member in columns.items() if len(member.shape) == 1}
    return {table: Member(None, {"_index": index}), **vectors}


def _cell_ranger(members: Members, groups: list[str]) -> dict[str, Member]:
    """Before version 3, there is a group for each genome; with several, the user chooses."""
    found = {}
    for group in groups:
        shape = members[f"{group}/shape"].values()[::-1]
        found[group] = Member(None, {"encoding-type": "csr_matrix", "shape": shape})
    if len(groups) > 1:
        return found
    (group,) = groups
    found |= {"X": found[group], **_moved(members, group, "X")}
    found["obs"] = Member(None, {"_index": "barcodes"})
    found["obs/barcodes"] = members[f"{group}/barcodes"]
    if f"{group}/genes" in members:
        found["var"] = Member(None, {"_index": "genes"})
        return found | {"var/genes": members[f"{group}/genes"]}
    found |= _table(members, f"{group}/features", "var", ("id",))
    if types := found.get("var/feature_type"):
        found["var/gene_expression"] = Member(types.values() == b"Gene Expression")
    return found


def _transposed(member: Member) -> Member:
    assert isinstance(member.array, Hdf5Array)
    array = replace(member.array, shape=member.shape[::-1], is_reversed=True)
    return Member(array, make_source=partial(Hdf5Source, array))


def _loom(members: Members) -> dict[str, Member]:
    matrices = {"X": members["matrix"], **_moved(members, "layers", "layers")}
    found = {path: _transposed(member) for path, member in matrices.items() if member.shape}
    found |= _table(members, "col_attrs", "obs", _LOOM_CELL_NAMES)
    embeddings = _moved(members, "col_attrs", "obsm")
    found |= {path: member for path, member in embeddings.items() if len(member.shape) > 1}
    return found | _table(members, "row_attrs", "var", _LOOM_GENE_NAMES)


def as_anndata(members: Members) -> dict[str, Member]:
    """The members to add, if the file is of one of the two kinds."""
    if {"matrix", "row_attrs", "col_attrs"} <= members.keys():
        return _loom(members)
    groups = [path for path in members if all(f"{path}/{part}" in members for part in _COUNT_PARTS)]
    return _cell_ranger(members, groups) if groups else {}
