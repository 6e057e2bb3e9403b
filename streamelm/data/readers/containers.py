"""The reader for every file of named arrays: it chooses the data and the labels among them."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from streamelm.data.identity import FrameIdentity, Identity
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.raw import RawArray
from streamelm.data.readers import anndata_files, cf, noted_grids, time_steps
from streamelm.data.readers.anndata_files import OpenRoot, is_anndata
from streamelm.data.readers.array_labels import labels_of_rows, read_labels
from streamelm.data.readers.columns import with_names
from streamelm.data.readers.members import Hierarchy, Member
from streamelm.data.schema import Layout, Schema
from streamelm.errors import StreamelmError, listed

MARK = "streamelm"  # the attribute in which our own outputs say what they hold
MAIN_ARRAY = "streamelm_array"  # the attribute in which they name the array of their rows


class Container:
    """A `Reader` of named arrays.

    Parameters
    ----------
    name : str
        The file's name, for messages.
    members : mapping of str to Member
        Its arrays and groups by path. The root's path is the empty string.
    folder : str, optional
        The name of the folder around the members, with which `--array` may start.
    open_root : callable, optional
        Opens the h5py or zarr group, so that AnnData's tables can be read.
    """

    def __init__(
        self,
        name: str,
        members: Mapping[str, Member],
        folder: str = "",
        open_root: OpenRoot | None = None,
    ) -> None:
        mark = members[""].attributes.get(MARK) if "" in members else None
        if isinstance(mark, dict) and "grid" in mark:
            members = noted_grids.with_noted(members, mark["grid"])
        self._tree = Hierarchy(name, members)
        self._folder, self._open_root = folder, open_root

    @classmethod
    def of_raw(cls, array: RawArray, name: str) -> Container:
        """For a file that holds one array, uncompressed."""
        return cls(name, {"": Member(array.checked(name), make_source=array.source)})

    def _choose(self, options: ReadOptions) -> str:
        """The path of the data."""
        tree = self._tree
        asked = (options.array or "").strip("/")
        if asked not in tree:
            asked = asked.removeprefix(f"{self._folder}/")
        asked = asked or str(tree[""].attributes.get(MAIN_ARRAY, ""))
        if not asked and MARK in tree[""].attributes and tree["X"].is_matrix:  # a converted copy
            return "X"
        remembered = options.like.array if options.like and not asked else None
        if remembered and tree[remembered].is_matrix:
            return remembered
        if remembered and remembered != "X" and (is_anndata(tree) or len(tree.matrices()) > 1):
            asked = remembered  # to take another array in its place would be a guess
        for path in (asked, posixpath.join(asked, "X"), f"layers/{asked}", f"obsm/{asked}"):
            if not path.endswith("/") and tree[path].is_matrix:
                return path
        if image := tree[asked].multiscale:
            return posixpath.join(asked, image["datasets"][0]["path"])  # the finest level
        is_group = asked in tree if asked else not is_anndata(tree)
        choices = [p for p in tree.matrices(asked if is_group else "") if p != options.labels]
        if is_group and len(choices) == 1:
            return choices[0]
        problem = f"{tree.name} has no array {asked or 'X'}"
        if is_group:
            problem = f"{tree.name_of(asked)} holds {len(choices) or 'no'} arrays of numbers"
        remedy = f"; choose one of {listed(choices)} with `--array`" if choices else ""
        if is_group and not choices and tree.name.startswith(("http://", "https://")):
            problem = f"{tree.name_of(asked)} cannot list its arrays"
            remedy = "; name one with `--array`"
        raise StreamelmError(f"{problem}{remedy}.")

    def _rows(self, path: str, options: ReadOptions) -> Input:
        """The array at `path`, decoded, with its axes and coordinates."""
        tree = self._tree
        member, name, dims = tree[path], tree.name_of(path), tree.dims(path)
        if dims and dims[-1] == "mode" and MAIN_ARRAY in tree[""].attributes:  # our own codes
            options = replace(options, sample_axes=options.sample_axes or range(len(dims) - 1))
        if member.sparse_format:
            rows = Input.of(tree.sparse_source(path, options.axes(name, 2)))
        else:
            source = member.source(name, options.axes(name, len(member.shape), dims))
            rows = cf.decoded(source, member.attributes)
        rows = rows.with_schema(array=path or None, attributes=cf.described(member.attributes))
        if not dims or not all(dims):
            return rows
        rows = rows.with_schema(dims=tuple(map(str, dims)))
        return rows.with_schema(coordinates=tree.coordinates(path, rows.schema.row_dims))

    def _identity(self, path: str, schema: Schema) -> Identity:
        tree = self._tree
        if is_anndata(tree) and self._open_root and not path.startswith("var"):
            table = "obs" if schema.layout.sample_axes == (0,) else "var"
            load = partial(anndata_files.read_table, tree, table, self._open_root)
            return FrameIdentity(tree.name, load=load)
        return tree.grid(path, schema.sample_dims) if schema.dims else Identity(tree.name)

    def open(self, options: ReadOptions) -> Input:
        tree, path = self._tree, self._choose(options)
        if time_steps.is_time_step(tree, path, options):
            cube = Container(tree.name, time_steps.with_time_axis(tree, path))
            return cube._open_array(path, replace(options, sample_axes=(0,)))
        return self._open_array(path, options)

    def _open_array(self, path: str, options: ReadOptions) -> Input:
        tree, rows = self._tree, self._rows(path, options)
        rows = replace(rows, identity=self._identity(path, rows.schema))
        if isinstance(asked := options.labels or tree[""].attributes.get("labels"), str):
            found = labels_of_rows(tree, asked, rows.schema, is_selecting=options.is_selecting)
            rows = replace(rows, labels=found)
        mark = tree[""].attributes.get(MARK)
        mark = mark if isinstance(mark, dict) and path in ("", "X") else {}
        if shapes := mark.get("input"):
            rows = replace(rows, reduced_from=Layout(**{k: tuple(v) for k, v in shapes.items()}))
        annotated = anndata_files.with_annotation(tree, path, rows, options)
        return annotated or with_names(rows, mark.get("columns", []), options)

    def open_labels(self, name: str, options: ReadOptions) -> Labels | None:
        tree = self._tree
        if not name and not tree[""].is_matrix:
            arrays = [path for path, member in tree.members.items() if member.array is not None]
            arrays = arrays if len(arrays) == 1 else tree.matrices()
            name = arrays[0] if len(arrays) == 1 else "y"
        found = read_labels(tree, name, as_dates=options.is_selecting)
        dims = tree[name].dims
        if found is None or not dims or not all(dims):
            return found
        return found._replace(grid=tree.grid(name, tuple(map(str, dims))))
