"""Checkpoints: the sums of a pass's first rows, kept under a digest of the settings and the data.

A job that runs again makes the same steps, so each pass finds its own checkpoint or none. That
serves iterative methods too: their finished passes come back without reading.
"""

import hashlib
import json
import logging
import re
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.source import Source
from streamelm.data.writers.outputs import Output
from streamelm.engine.tasks import PassSums
from streamelm.errors import StreamelmError, reason
from streamelm.records import digest, from_json, to_json

FORMAT = 2
SHORTEST_INTERVAL = 5.0  # seconds
TIME_SHARE = 0.02  # of the run, at most
DISK_BYTES_PER_SECOND = 3e8  # assumed until a write has been timed
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.npz|\.[0-9a-f]{64}\.npz\.partial-.*")
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)

logger = logging.getLogger("streamelm")


def _proof(source: Source) -> str | None:
    """Where files cannot vouch for the values, only the values can. Remote ones would take too long."""
    if (fingerprint := source.fingerprint()) or source.storage.is_remote:
        return fingerprint
    state = hashlib.sha256()
    for slab in source.stream_all():
        state.update(digest(slab).encode())
    return state.hexdigest()


def _format_of(path: Path) -> int | None:
    with suppress(*_UNREADABLE), np.load(path) as archive:
        return int(archive["checkpoint_format"])
    return None


class Checkpoints:
    """A folder with one file for each pass. It is made by the first write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[Path] = set()
        self._started = self._last_write = time.monotonic()
        self._seconds_spent = 0.0
        self._bytes_per_second = DISK_BYTES_PER_SECOND
        self._has_spoken = self._has_failed = False
        self._proofs: dict[Source, str | None] = {}

    def files(self) -> list[Path]:
        found = self.folder.iterdir() if self.folder.is_dir() else ()
        return [path for path in found if _OUR_FILE.fullmatch(path.name)]

    def version(self, data: Dataset) -> list[object] | None:
        """All that decides which values a pass sees; None if a change could go unseen."""
        sources = [data.source, *([data.labels.source] if data.labels else [])]
        for source in sources:
            if source not in self._proofs:
                self._proofs[source] = _proof(source)
        proofs = [self._proofs[source] for source in sources]
        if None in proofs:
            self.say_once(
                f"The server gives no ETags for {data.name}, so no checkpoint could be trusted."
            )
            return None
        inputs = [(each.schema, each.steps, each.selection) for each in data.inputs]
        labels = data.labels and (data.labels.source.name, data.labels.names)
        return [proofs, inputs, data.steps, labels]

    def say_once(self, text: str | None) -> None:
        """Only the first pass speaks, since later ones would find this job's own files."""
        if text and not self._has_spoken:
            logger.info(text)
        self._has_spoken = True

    def is_due(self, size: int, *, is_last: bool, at_any_cost: bool) -> bool:
        now = time.monotonic()
        seconds = self._seconds_spent + size / self._bytes_per_second
        is_affordable = at_any_cost or seconds <= TIME_SHARE * (now - self._started)
        since = self._started if is_last else self._last_write
        return is_affordable and now - since >= SHORTEST_INTERVAL and not self._has_failed

    def write(self, path: Path, arrays: dict[str, Any], size: int) -> None:
        started = time.monotonic()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with Output(path, force=True).file() as file:
                np.savez(file, **arrays)
        except (OSError, StreamelmError) as error:  # the fit itself may yet succeed
            self._has_failed = True
            logger.warning(f"No checkpoints can be written to {self.folder}: {reason(error)}.")
        self._last_write = time.monotonic()
        self._seconds_spent += self._last_write - started
        self._bytes_per_second = size / max(self._last_write - started, 1e-6)

    def remove(self) -> None:
        """Other jobs may share the folder, unless it is named for this one's model."""
        for path in self.files():
            if self.folder.suffix == ".checkpoint" or path in self.used:
                path.unlink(missing_ok=True)
        with suppress(OSError):  # never made, or it holds files that are not ours
            self.folder.rmdir()


class PassCheckpoint:
    def __init__(self, checkpoints: Checkpoints, identify: Callable[[], str], n_rows: int) -> None:
        self._all, self._identify, self._n_rows = checkpoints, identify, n_rows
        self._rows_saved = 0

    @cached_property
    def _path(self) -> Path:  # late, so that a short fit hashes nothing
        self._all.used.add(path := self._all.folder / f"{self._identify()}.npz")
        return path

    def load(self) -> tuple[int, PassSums[Any] | None]:
        """The count of rows that are done, and their sums."""
        files, folder = self._all.files(), self._all.folder
        if not files:
            self._all.say_once(None)
            return 0, None
        if (_format_of(self._path) or FORMAT) > FORMAT:
            raise StreamelmError(f"{self._path} is from a newer streamelm; upgrade, or delete it.")
        # A file that is absent, or fails its checksum after a power cut, only costs time.
        with suppress(*_UNREADABLE), np.load(self._path) as archive:
            sums = from_json(json.loads(str(archive["header"])), archive)
            self._rows_saved = int(archive["checkpoint_rows"])
            self._all.say_once(
                f"Resuming from the checkpoint in {folder}: {self._rows_saved:,} of "
                f"{self._n_rows:,} rows are done."
            )
            return self._rows_saved, sums
        problem = "has no first pass for this data and these settings"
        if _format_of(files[0]) == 1:
            problem = (
                "holds a checkpoint of format 1, which cannot prove that the data is unchanged"
            )
        self._all.say_once(f"{folder} {problem}; starting anew.")
        return 0, None

    def offer(self, rows_done: int, sums: PassSums[Any], *, is_last_chance: bool = False) -> None:
        """Write a checkpoint, if one is due."""
        size = sum(array.nbytes for array in sums.arrays())
        is_last = is_last_chance or rows_done == self._n_rows
        if rows_done == self._rows_saved or not self._all.is_due(
            size, is_last=is_last, at_any_cost=is_last_chance
        ):
            return
        arrays: dict[str, Any] = {"checkpoint_format": FORMAT, "checkpoint_rows": rows_done}
        arrays["header"] = json.dumps(to_json(sums, "", arrays))
        self._all.write(self._path, arrays, size)
        self._rows_saved = rows_done
