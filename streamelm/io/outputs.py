"""Outputs appear whole or not at all, and replace only what the user allowed."""

import glob
import json
import os
import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from streamelm.errors import StreamelmError, without_credentials
from streamelm.io import locations

MARK = "streamelm"  # the attribute by which our zarr outputs are known


def _contains(outer: str, inner: str) -> bool:
    if locations.is_url(outer) or locations.is_url(inner):
        return f"{without_credentials(inner)}/".startswith(f"{without_credentials(outer)}/")
    # By identity, because hard links and case-blind disks give one file several names.
    return os.path.exists(outer) and any(
        path.exists() and path.samefile(outer) for path in (Path(inner), *Path(inner).parents)
    )


@dataclass(frozen=True)
class Output:
    """A path or URL to write. Made before the work starts, so that a refusal comes at once."""

    name: str
    force: bool = False
    inputs: Iterable[str | os.PathLike] = ()

    def __post_init__(self) -> None:
        for source in map(locations.resolved, self.inputs):
            if _contains(self.location, source) or _contains(source, self.location):
                raise StreamelmError(
                    f"The output {self.name} would overwrite an input, or lie inside one; choose "
                    "another path."
                )
        if not self.is_remote:
            folder = os.path.dirname(self.location)
            if not os.path.isdir(folder):
                raise StreamelmError(f"The folder for {self.name} does not exist; create it first.")
            if not os.access(folder, os.W_OK):
                raise StreamelmError(f"The folder for {self.name} is not writable.")
        self.check_replaceable()

    @property
    def location(self) -> str:
        return locations.resolved(self.name)

    @property
    def is_remote(self) -> bool:
        return locations.is_url(self.location)

    def check_replaceable(self) -> None:
        with locations.explained(self.name):
            if self.is_remote:
                system, path = locations.filesystem(self.location)
                system.invalidate_cache()
                exists, is_folder = system.exists(path), system.isdir(path)
                entries = system.ls(path, detail=False) if is_folder else []
            else:
                exists, is_folder = os.path.exists(self.location), os.path.isdir(self.location)
                entries = os.listdir(self.location) if is_folder else []
                if exists and not is_folder and not os.path.isfile(self.location):
                    raise StreamelmError(f"{self.name} is not a regular file; choose another path.")
        names = {entry.rstrip("/").rpartition("/")[2] for entry in entries}
        if is_folder and not self._is_ours(names):
            raise StreamelmError(
                f"{self.name} is a folder that streamelm did not write, so it is never replaced; "
                "choose another path."
            )
        is_unfinished = self.is_remote and is_folder and "zarr.json" not in names
        if exists and not self.force and not is_unfinished:
            raise StreamelmError(
                f"{self.name} exists; replace it with --force (overwrite=True in Python)."
            )

    def _is_ours(self, names: set[str]) -> bool:
        others = {name for name in names if name != "c" and not name.startswith("c.")}
        if others == {UNFINISHED}:
            return True
        if others - {UNFINISHED, "X", "y"} != {"zarr.json"}:
            return False
        with locations.open_file(f"{self.location}/zarr.json") as file:
            try:
                return MARK in json.load(file).get("attributes", {})
            except ValueError:
                return False

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A local path to write to, which becomes the output if the block ends well."""
        target = Path(tempfile.gettempdir(), "streamelm") if self.is_remote else Path(self.location)
        prefix = f".{target.name[:100]}.partial-{socket.gethostname()}-"
        _remove_abandoned(target.parent, prefix)
        stage = target.with_name(f"{prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}")
        try:
            yield stage
            self.check_replaceable()
            with locations.explained(self.name):
                if self.is_remote:
                    system, path = locations.filesystem(self.location)
                    system.put_file(str(stage), path)
                else:
                    _swap_in(stage, target)
        except OSError as error:
            if isinstance(error, StreamelmError):
                raise
            raise StreamelmError(
                f"{self.name} cannot be written: {locations.reason(error)}."
            ) from None
        finally:
            _remove(stage)

    @contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        with self.staged() as stage, open(stage, "wb") as file:
            yield file


UNFINISHED = "streamelm-unfinished"  # marks an object-store prefix whose chunks are being written


def _swap_in(stage: Path, target: Path) -> None:
    if not (target.exists() and (target.is_dir() or stage.is_dir())):
        stage.replace(target)
        return
    # No one call replaces a folder. The old one is kept, in plain sight, until the new is in place.
    old = target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex[:8]}")
    target.rename(old)
    try:
        stage.rename(target)
    finally:
        if target.exists():
            _remove(old)
        else:
            old.rename(target)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove what killed runs on this machine left behind."""
    for path in folder.glob(f"{glob.escape(prefix)}*"):
        process = path.name.removeprefix(prefix).partition("-")[0]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            _remove(path)
