"""What is stored where, and fingerprints that tell whether it has changed."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from streamelm.data.locations import Location, with_retries
from streamelm.data.temporary import Temporary
from streamelm.errors import StreamelmError
from streamelm.records import digest


class Stored:
    """Anything that is read from files. By default each method combines its `parts`."""

    @property
    def parts(self) -> Sequence[Stored]:
        return ()

    def locations(self) -> tuple[Location, ...]:
        """The places that no output may replace or lie in."""
        return tuple(location for part in self.parts for location in part.locations())

    def fingerprint(self) -> str | None:
        """A digest of the version that is read; None if the values can change without the files."""
        prints = [part.fingerprint() for part in self.parts]
        return digest(prints) if prints and None not in prints else None

    def changed(self) -> Location | None:
        """A place that no longer holds the version that is read."""
        return next(filter(None, (part.changed() for part in self.parts)), None)

    def check_unchanged(self) -> None:
        if location := self.changed():
            raise StreamelmError(
                f"{location} changed while it was being read, so nothing was written; run again."
            )


def local_stamp(status: os.stat_result) -> str:
    """The size and the times, among them the change time, which no program can set back.

    The inode number is left out, since it does not last on FUSE mounts.
    """
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def remote_stamp(info: Mapping[str, object]) -> str:
    keys = ("size", "ETag", "etag", "LastModified", "Last-Modified", "mtime", "created")
    return " ".join(str(info[key]) for key in keys if key in info)


def stamp_of(location: Location) -> str:
    """A text that changes with the file; empty if no file is there."""
    try:
        if not location.is_url:
            return local_stamp(os.stat(location.path)) if os.path.isfile(location.path) else ""
        system, path = location.filesystem()
        info = system.info(path)
        return remote_stamp(info) if info["type"] == "file" else ""
    except OSError:
        return ""


@dataclass(frozen=True)
class File(Stored):
    """A file as it was when it was opened. `path` is the file itself, or a local copy."""

    location: Location
    path: str | Temporary
    stamp: str
    proof: str | None  # changes whenever the values do

    @classmethod
    def at(cls, location: Location) -> Self:
        """A remote file is downloaded, and known by its contents."""
        stamp = stamp_of(location)
        if not location.is_url:
            return cls(location, location.path, stamp, stamp)
        system, remote = location.filesystem()
        copy = Temporary()
        with_retries(lambda: system.get_file(remote, os.fspath(copy)))
        with open(copy, "rb") as file:
            return cls(location, copy, stamp, hashlib.file_digest(file, "sha256").hexdigest())

    @classmethod
    def local(cls, path: str | os.PathLike[str], *, is_proof: bool) -> Self:
        """Pass `is_proof=False` if a Python object has the file open, and may hold other values."""
        location = Location.parse(path)
        stamp = "" if location.is_url else stamp_of(location)
        return cls(location, location.path, stamp, stamp if is_proof else None)

    @property
    def name(self) -> str:
        return self.location.name

    def locations(self) -> tuple[Location, ...]:
        return (self.location,)

    def fingerprint(self) -> str | None:
        return self.proof

    def changed(self) -> Location | None:
        if not self.stamp:
            return None
        now = stamp_of(self.location)
        is_expired = self.location.is_url and not now  # a signed address lasts only so long
        return None if now == self.stamp or is_expired else self.location


@dataclass(frozen=True)
class Folder(Stored):
    """A folder, store or glob that an input was found in. An output there would join the data."""

    location: Location

    def locations(self) -> tuple[Location, ...]:
        return (self.location,)

    def fingerprint(self) -> str:
        return ""
