"""Outputs appear whole or not at all, and replace only what the user allowed."""

import fnmatch
import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streamelm.data.files import Stored, stamp_of
from streamelm.data.locations import Location, PathLike
from streamelm.data.readers.containers import MARK
from streamelm.data.writers.staging import private_stage, swap_in
from streamelm.errors import StreamelmError, reason

UNFINISHED = "streamelm-unfinished"  # marks an object-store prefix whose chunks are being written
_COMPRESSED = re.compile(
    r"\.(7z|br|bgz|bz2?|gz|gzip|lz4?|lzma|lzo|rar|sz|tar|tgz|xz|z|zstd?)$", re.I
)


def _collide(output: Location, source: Location) -> bool:
    """Whether one lies in the other, or the output matches a glob and would be read as data."""
    is_as_deep = "**" in source.path or output.path.count("/") == source.path.count("/")
    is_match = glob.has_magic(source.path) and fnmatch.fnmatchcase(output.path, source.path)
    return (is_as_deep and is_match) or output.contains(source) or source.contains(output)


class Output:
    """A path or URL to write. Made before the work starts, so that a refusal comes at once.

    Nothing is published if one of `inputs` has changed by then.
    """

    def __init__(self, name: PathLike, force: bool = False, inputs: Iterable[Stored] = ()) -> None:
        self.location = Location.parse(name)
        self.name = self.location.name
        if found := _COMPRESSED.search(self.name):
            raise self._not_compressed(found[0])
        self._force, self._inputs = force, tuple(inputs)
        sources = {location for each in self._inputs for location in each.locations()}
        if any(_collide(self.location, source) for source in sources):
            raise StreamelmError(
                f"The output {self.name} would overwrite an input, or lie inside one; choose "
                "another path."
            )
        if not self.location.is_url:
            folder = os.path.dirname(self.location.path)
            if not os.path.isdir(folder):
                raise StreamelmError(f"The folder for {self.name} does not exist; create it first.")
            if not os.access(folder, os.W_OK):
                raise StreamelmError(f"The folder for {self.name} is not writable.")
        self._check_replaceable()
        self._stamp = self._stamp_now()

    def _not_compressed(self, suffix: str) -> StreamelmError:
        return StreamelmError(
            f"{self.name} cannot be written as {suffix}; leave that suffix out. A .zarr output is "
            "compressed already."
        )

    def _stamp_now(self) -> str:
        """The stamp of the file or store that is at the path now; empty if there is none."""
        return stamp_of(self.location / "zarr.json") or stamp_of(self.location)

    def _check_replaceable(self) -> None:
        location = self.location
        with location.explained():
            if location.is_url:
                system, path = location.filesystem()
                exists, is_folder = system.exists(path), system.isdir(path)
                entries = system.ls(path, detail=False) if is_folder else []
            else:
                exists, is_folder = os.path.exists(location.path), os.path.isdir(location.path)
                entries = os.listdir(location.path) if is_folder else []
                if exists and not is_folder and not os.path.isfile(location.path):
                    raise StreamelmError(f"{self.name} is not a regular file; choose another path.")
        names = {entry.rstrip("/").rpartition("/")[2] for entry in entries}
        if is_folder and not self._is_ours(names):
            raise StreamelmError(
                f"{self.name} is a folder that streamelm did not write, so it is never replaced; "
                "choose another path."
            )
        is_unfinished = location.is_url and is_folder and "zarr.json" not in names
        if exists and not self._force and not is_unfinished:
            raise StreamelmError(f"{self.name} exists; replace it with `--force`.")

    def _is_ours(self, names: set[str]) -> bool:
        """Whether a folder with these entries is a zarr store that streamelm wrote or began."""
        others = {name for name in names if name != "c" and not name.startswith("c.")}
        if others == {UNFINISHED}:
            return True
        if others - {UNFINISHED, "X", "y"} != {"zarr.json"}:
            return False
        with (self.location / "zarr.json").open() as file, suppress(ValueError):
            return MARK in json.load(file).get("attributes", {})
        return False

    def taken(self) -> StreamelmError:
        return StreamelmError(
            f"Another run is writing {self.name}, or has just done so; its output stands."
        )

    def check_before_publishing(self) -> None:
        for each in self._inputs:
            each.check_unchanged()
        if self._stamp_now() != self._stamp:
            raise self.taken()
        self._check_replaceable()

    @contextmanager
    def staged(self, *, is_folder: bool = False) -> Iterator[Path]:
        """A private local file or folder to write, which becomes the output if the block ends well."""
        if is_folder and self.location.suffix == ".zip":  # a model's file is a zip archive
            raise self._not_compressed(".zip")
        target = None if self.location.is_url else Path(self.location.path)
        try:
            with private_stage(target, is_folder=is_folder) as (stage, make_ready):
                yield stage
                if target:
                    make_ready()
                    self.check_before_publishing()
                    swap_in(stage, target, replaces=bool(self._stamp))
                else:
                    self.check_before_publishing()
                    self._upload(stage)
        except StreamelmError:
            raise
        except FileExistsError:
            raise self.taken() from None
        except OSError as error:
            raise StreamelmError(f"{self.name} cannot be written: {reason(error)}.") from None

    def _upload(self, stage: Path) -> None:
        system, path = self.location.filesystem()
        with self.location.explained():
            try:
                system.put_file(str(stage), path, mode="overwrite" if self._stamp else "create")
            except FileExistsError:
                raise self.taken() from None

    @contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        with self.staged() as stage, open(stage, "wb") as file:
            yield file
