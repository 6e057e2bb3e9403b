"""Checkpoints: the sums of a pass's first rows, kept under a digest of the step and the data.

A job that runs again makes the same steps, so each pass finds its own checkpoint or none. That
serves iterative methods too: their finished passes come back without reading.
"""

import dataclasses
import hashlib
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

from streamelm.engine.sums import Sums
from streamelm.errors import StreamelmError
from streamelm.io.locations import reason
from streamelm.io.outputs import Output

FORMAT = 1
SHORTEST_INTERVAL = 5.0  # seconds
TIME_SHARE = 0.02  # of the run, at most
DISK_BYTES_PER_SECOND = 3e8  # assumed until a write has been timed
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.npz|\.[0-9a-f]{64}\.npz\.partial-.*")

logger = logging.getLogger("streamelm")


def digest(*values: Any) -> str:
    """A hash of plain values, arrays and dataclasses that holds from one process to the next."""
    state = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            state.update(f"{value.dtype}{value.shape}".encode())
            state.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif hasattr(value, "indptr"):
            state.update(digest(value.shape, value.indptr, value.indices, value.data).encode())
        elif dataclasses.is_dataclass(value):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            state.update(digest(type(value).__name__, *fields).encode())
        elif isinstance(value, dict):
            state.update(digest(*sorted(value.items())).encode())
        elif isinstance(value, tuple | list):
            state.update(digest(*value).encode())
        else:
            state.update(f"{value!r};".encode())
    return state.hexdigest()


class Checkpoints:
    """A folder with one file for each pass. It is made by the first write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started = self.last_write = time.monotonic()
        self.seconds_spent = 0.0
        self.bytes_per_second = DISK_BYTES_PER_SECOND
        self.has_looked = self.has_resumed = self.has_failed = False
        self.used: set[Path] = set()

    def files(self) -> list[Path]:
        found = self.folder.iterdir() if self.folder.is_dir() else ()
        return [path for path in found if _OUR_FILE.fullmatch(path.name)]

    def remove(self) -> None:
        """Other jobs may share the folder, unless it is named for this one's model."""
        for path in self.files():
            if self.folder.suffix == ".checkpoint" or path in self.used:
                path.unlink()
        with suppress(OSError):  # never made, or it holds files that are not ours
            self.folder.rmdir()


class PassCheckpoint:
    def __init__(self, checkpoints: Checkpoints, identify: Callable[[], str], rows: int) -> None:
        self._all, self._identify, self._rows = checkpoints, identify, rows
        self._rows_saved = 0

    @cached_property
    def _path(self) -> Path:  # late, so that a short fit hashes nothing
        self._all.used.add(path := self._all.folder / f"{self._identify()}.npz")
        return path

    def load(self) -> tuple[int, Sums]:
        """The count of rows that are done, and their sums."""
        state = self._all
        is_first_pass, state.has_looked = not state.has_looked, True
        if not state.files():
            return 0, {}
        sums: Sums = {}
        # A file that is absent, or fails its checksum after a power cut, only costs time.
        with (
            suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
            open(self._path, "rb") as file,
        ):
            sums = dict(np.load(file))
        if sums and sums.pop("checkpoint_format") > FORMAT:
            raise StreamelmError(f"{self._path} is from a newer streamelm; upgrade, or delete it.")
        self._rows_saved = int(sums.pop("checkpoint_rows", 0))
        if sums and not state.has_resumed:
            state.has_resumed = True
            logger.info(
                f"Resuming from the checkpoint in {state.folder}: "
                f"{self._rows_saved:,} of {self._rows:,} rows are done."
            )
        elif is_first_pass:  # later ones would find this job's own files
            logger.info(
                f"{state.folder} has no first pass for this data and these settings; starting anew."
            )
        return self._rows_saved, sums

    def offer(self, rows_done: int, sums: Sums, *, is_last_chance: bool = False) -> None:
        """Write a checkpoint, if one is due."""
        state, now = self._all, time.monotonic()
        size = sum(array.nbytes for array in sums.values())
        is_affordable = state.seconds_spent + size / state.bytes_per_second <= TIME_SHARE * (
            now - state.started
        )
        since = state.started if is_last_chance or rows_done == self._rows else state.last_write
        is_due = now - since >= SHORTEST_INTERVAL and (is_affordable or is_last_chance)
        if not is_due or state.has_failed or rows_done == self._rows_saved:
            return
        arrays: dict[str, Any] = {"checkpoint_format": FORMAT, "checkpoint_rows": rows_done, **sums}
        path = self._path
        now = time.monotonic()
        try:
            state.folder.mkdir(parents=True, exist_ok=True)
            with Output(str(path), force=True).file() as file:
                np.savez(file, **arrays)
        except (OSError, StreamelmError) as error:  # the fit itself may yet succeed
            state.has_failed = True
            logger.warning(f"No checkpoints can be written to {state.folder}: {reason(error)}.")
        self._rows_saved, state.last_write = rows_done, time.monotonic()
        state.seconds_spent += state.last_write - now
        state.bytes_per_second = size / max(state.last_write - now, 1e-6)
