"""From what the user typed to the files and stores that make up a data set."""

import glob
import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from streamelm.errors import MissingFileError, StreamelmError, without_credentials
from streamelm.io import locations
from streamelm.io.request import listed

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
FILE_SUFFIXES = {
    *(".npy", ".npz", ".h5", ".hdf5", ".hdf", ".h5ad", ".nc", ".nc4", ".mat", ".parquet", ".pq"),
    *(".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".svm", ".libsvm", ".bin", ".mtx", ".zip"),
}
_COMPRESSED = re.compile(r"\.(gz|bz2|xz)$")
_NOT_DATA = re.compile(
    r"^[._]|^(readme|licen[cs]e)(\.txt)?$|\.(md|json|html|ya?ml|crc|log)$|\.checkpoint$", re.I
)


class Part(NamedTuple):
    location: str
    name: str
    inner: str = ""  # the path of an array or column inside it


def suffix_of(name: str) -> str:
    return PurePosixPath(_COMPRESSED.sub("", without_credentials(name).lower())).suffix


def natural(path: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10."""
    return [
        int(run) if i % 2 else run.casefold() for i, run in enumerate(re.split(r"([0-9]+)", path))
    ]


def _is_store(path: str | Path) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in METADATA_FILES)


def _shards(folder: str) -> list[str]:
    found = []
    for entry in os.listdir(folder):
        path = os.path.join(folder, entry)
        if not _NOT_DATA.search(entry):
            found += _shards(path) if os.path.isdir(path) and not _is_store(path) else [path]
    return found


def _part(path: str) -> Part:
    """An array's folder is opened through its group, which holds its labels and axis names."""
    whole = Path(locations.resolved(path))
    root = whole
    while _is_store(root) and root.parent != root and _is_store(root.parent):
        root = root.parent
    inner = whole.relative_to(root).parts
    is_spelled_out = Path(path).parts[-len(inner) :] == inner and len(Path(path).parts) > len(inner)
    name = (
        str(Path(path).parents[len(inner) - 1])
        if inner and is_spelled_out
        else str(root)
        if inner
        else path
    )
    return Part(str(root), name.rstrip("/") or name, "/".join(inner))


def _remote_parts(url: str) -> list[Part]:
    urls = [url]
    if "*" in url and not url.startswith("http"):
        system, pattern = locations.filesystem(url)
        with locations.explained(url):
            urls = sorted(map(system.unstrip_protocol, system.glob(pattern)), key=natural)
        if not urls:
            raise MissingFileError(f"Nothing matches {url}.")
    return [Part(locations.resolved(found), without_credentials(found)) for found in urls]


def expand(typed: str | os.PathLike) -> list[Part]:
    """A file, a store, a path inside either, a glob, or a folder of shards."""
    text = os.fspath(typed).removeprefix("file://")
    if locations.is_url(text):
        return _remote_parts(text)
    path = os.path.expanduser(text)
    if os.path.isdir(path) and not _is_store(path):
        with locations.explained(text):
            shards = _shards(path)
        kinds = sorted({suffix_of(shard) or "no suffix" for shard in shards})
        if len(kinds) != 1:
            held = (
                f"files of several kinds ({listed(kinds)}); choose some with a glob"
                if kinds
                else "no data"
            )
            raise StreamelmError(f"The folder {text} is not a zarr store, and holds {held}.")
        return [_part(shard) for shard in sorted(shards, key=natural)]
    if os.path.exists(path):
        return [_part(path)]
    for outer in map(str, (Path(path), *Path(path).parents)):
        matches = (
            [outer]
            if os.path.exists(outer)
            else sorted(glob.glob(outer, recursive=True), key=natural)
        )
        inner = Path(path).relative_to(outer).as_posix().removeprefix(".")
        if matches and not inner:
            return [part for match in matches for part in expand(match)]
        if matches and all(os.path.isfile(match) or _is_store(match) for match in matches):
            return [
                part._replace(inner=f"{part.inner}/{inner}".strip("/"))
                for part in map(_part, matches)
            ]
        if matches:
            break
    raise MissingFileError(f"{text} does not exist; check the path.")


def in_order(typed: list[str]) -> list[str]:
    """A shell sorts a glob's matches by letter, so numbered files that come that way are put right."""
    is_one_series = len({re.sub(r"[0-9]+", "", path) for path in typed}) == 1
    by_letter = (
        sorted(typed),
        sorted(typed, key=lambda path: re.sub(r"[\W_]", "", path).casefold()),
    )
    return sorted(typed, key=natural) if is_one_series and typed in by_letter else typed
