"""From what the user typed to the files and stores that make up a data set."""

import glob
import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from streamelm.data.files import stamp_of
from streamelm.data.locations import Location, PathLike, is_url
from streamelm.errors import MissingFileError, StreamelmError, listed

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
_NOT_DATA = re.compile(
    r"^[._]|^(readme|licen[cs]e)(\.txt)?$|\.(md|json|html|ya?ml|crc|log)$|\.checkpoint$", re.I
)
_INSIDE_FILE = re.compile(r"(.*?\.(?:h5ad|loom|h5|hdf5|nc|npz|mat|csv|tsv))/(.+)", re.I)
# Their logs say which of the Parquet files beside them still count.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Part(NamedTuple):
    """One file or store of a data set."""

    location: Location
    inner: str = ""  # the path of an array or column inside it
    found_in: Location | None = None  # the folder or glob that it came from


def natural(path: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10."""
    runs = re.split(r"([0-9]+)", path)
    return [int(run) if i % 2 else run.casefold() for i, run in enumerate(runs)]


def is_store(location: Location) -> bool:
    """Whether a zarr array or group is there."""
    if not location.is_url:
        return any(os.path.isfile(f"{location.path}/{name}") for name in METADATA_FILES)
    system, path = location.filesystem()
    for name in METADATA_FILES:
        with suppress(Exception):  # absent or forbidden; each file system has errors of its own
            return system.cat_file(f"{path}/{name}").lstrip().startswith(b"{")
    return False


def _through_its_group(location: Location) -> Part:
    """An array is opened through its group, which holds its labels, names and coordinates."""
    inner: list[str] = []
    while not (location.is_url and (location.suffix or location.path.count("/") < 3)):
        if not (location.parent.path and is_store(location) and is_store(location.parent)):
            break
        inner.insert(0, Path(location.path).name)
        location = location.parent
    return Part(location, "/".join(inner))


def _table_format(folder: object, name: str) -> StreamelmError:
    return StreamelmError(
        f"{folder} is a {name} table, whose files also hold deleted rows; export it as plain "
        "Parquet, or pass its batches in Python."
    )


def _check_plain_files(files: Sequence[str]) -> None:
    """Refuse the Parquet files of a table format, which also hold deleted or uncommitted rows."""
    tables = [Path(file).absolute() for file in files if "parquet" in file.lower()]
    for folder in {parent for table in tables for parent in table.parents}:
        for log, name in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                raise _table_format(folder, name)


def _shards(folder: str) -> list[str]:
    found = []
    for entry in os.listdir(folder):
        path = os.path.join(folder, entry)
        if _NOT_DATA.search(entry):
            continue
        is_folder = os.path.isdir(path) and not is_store(Location.parse(path))
        found += _shards(path) if is_folder else [path]
    return found


def _remote_shards(folder: Location) -> list[Location]:
    """The files and stores below a folder of an object store, from one listing."""
    system, root = folder.filesystem()
    keys = [key[len(root) + 1 :] for key in system.find(root)]
    for log, name in _TABLE_LOGS.items():
        if any(fnmatch(key, f"{log}*") for key in keys):
            raise _table_format(folder, name)
    stores = {posixpath.dirname(key) for key in keys if posixpath.basename(key) in METADATA_FILES}
    found = set()
    for key in keys:
        outer = (str(parent) for parent in reversed(PurePosixPath(key).parents))
        shard = next((parent for parent in outer if parent in stores), key)
        if all(name and not _NOT_DATA.search(name) for name in shard.split("/")):
            found.add(shard)
    return [folder / key for key in sorted(found, key=natural)]


def _is_remote_folder(location: Location) -> bool:
    if location.is_web or is_store(location):
        return False
    system, path = location.filesystem()
    with location.explained():  # a file may be readable where nothing may be listed
        return not system.isfile(path) and system.isdir(path)


def cell_ranger_lists(matrix: Location) -> tuple[Location, Location] | None:
    """The features and the barcodes beside Cell Ranger's matrix.mtx, with any prefix as at GEO."""
    if not (found := re.fullmatch(r"(.*)matrix\.mtx(\.gz)?", posixpath.basename(matrix.path))):
        return None
    features, genes, barcodes = (
        matrix.parent / f"{found[1]}{name}.tsv{found[2] or ''}"
        for name in ("features", "genes", "barcodes")
    )
    named = next(filter(stamp_of, (features, genes)), None)
    return (named, barcodes) if named and stamp_of(barcodes) else None


def _folder_parts(folder: Location) -> list[Part]:
    with folder.explained():
        if folder.is_url:
            shards = _remote_shards(folder)
        else:
            names = sorted(_shards(os.path.expanduser(folder.name)), key=natural)
            _check_plain_files(names)
            shards = list(map(Location.parse, names))
    lists = {each.path for shard in shards for each in cell_ranger_lists(shard) or ()}
    shards = [shard for shard in shards if shard.path not in lists]
    kinds = sorted({shard.suffix or "no suffix" for shard in shards})
    if len(kinds) != 1:
        held = f"files of several kinds ({listed(kinds)}); choose some with a glob"
        raise StreamelmError(
            f"The folder {folder} is not a zarr store, and holds {held if kinds else 'no data'}."
        )
    return [_through_its_group(shard)._replace(found_in=folder) for shard in shards]


def _remote_parts(location: Location) -> list[Part]:
    if "*" not in location.path or location.is_web:
        if not (inside := _INSIDE_FILE.fullmatch(location.path)):
            is_folder = _is_remote_folder(location)
            return _folder_parts(location) if is_folder else [_through_its_group(location)]
        for _ in inside[2].split("/"):
            location = location.parent
        return [Part(location, inside[2])]
    system, pattern = location.filesystem()
    with location.explained():
        matches = sorted(system.glob(pattern), key=natural)
        if "parquet" in "".join(matches[:1]).lower():
            root = pattern.partition("*")[0].rpartition("/")[0]
            if system.exists(f"{root}/_delta_log"):
                raise _table_format(location, "Delta Lake")
    if not matches:
        raise MissingFileError(f"Nothing matches {location}.")
    each = (Location.parse(system.unstrip_protocol(match)) for match in matches)
    return [_through_its_group(found)._replace(found_in=location) for found in each]


def expand(typed: PathLike) -> list[Part]:
    """The parts that a path names: a file, a store, a path inside either, a glob or a folder."""
    location = Location.parse(typed)
    if is_url(location.path):
        return _remote_parts(location)
    if os.path.isdir(location.path) and not is_store(location):
        return _folder_parts(location)
    if os.path.exists(location.path):
        return [_through_its_group(location)]
    path = Path(os.path.expanduser(location.name))
    for outer in map(str, (path, *path.parents)):
        pattern = None if os.path.exists(outer) else Location.parse(outer)
        matches = sorted(glob.glob(outer, recursive=True), key=natural) if pattern else [outer]
        if not matches:
            continue
        inner = path.relative_to(outer).as_posix().removeprefix(".")
        is_container = (os.path.isfile(each) or is_store(Location.parse(each)) for each in matches)
        if inner and not all(is_container):
            break
        _check_plain_files(matches if pattern else ())
        return [
            Part(part.location, f"{part.inner}/{inner}".strip("/"), part.found_in or pattern)
            for match in matches
            for part in expand(match)
        ]
    raise MissingFileError(f"{location} does not exist; check the path.")


def as_typed_in_a_shell(typed: Sequence[str]) -> list[str]:
    """The paths in natural order, if they are one numbered series that a shell sorted by letter."""
    typed = list(typed)
    if len(typed) > 1:
        _check_plain_files([path for path in typed if not is_url(path)])
    is_one_series = len({re.sub(r"[0-9]+", "", path) for path in typed}) == 1
    by_letter = sorted(typed), sorted(typed, key=lambda path: re.sub(r"[\W_]", "", path).casefold())
    return sorted(typed, key=natural) if is_one_series and typed in by_letter else typed
