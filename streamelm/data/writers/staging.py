"""Stage a local file or folder in private, and put it in place with one rename."""

import glob
import os
import shutil
import socket
import stat
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

FLUSH_SECONDS = 0.2


@contextmanager
def private_stage(
    target: Path | None, *, is_folder: bool = False
) -> Iterator[tuple[Path, Callable[[], None]]]:
    """An empty file or folder beside `target`, or in TMPDIR, and a function that readies it.

    That function flushes it to the disk, and gives it the permissions that it is to have.
    """
    target = target or Path(tempfile.gettempdir(), "streamelm")
    prefix = f".{target.name[:100]}.partial-{socket.gethostname()}-"
    _remove_abandoned(target.parent, prefix)
    stage = target.with_name(f"{prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}")
    make = stage.mkdir if is_folder else stage.touch
    try:
        make()
        usual = stat.S_IMODE(stage.stat().st_mode)  # by the umask and the folder's defaults
        _remove(stage)
        make(usual & ~0o077)

        def make_ready() -> None:
            _flush_to_disk(stage)
            _take_permissions(stage, target, usual)

        yield stage, make_ready
    finally:
        _remove(stage)


def _set_mode(path: Path, mode: int) -> None:
    with suppress(PermissionError, NotImplementedError):  # some file systems have no modes
        path.chmod(mode)


def _take_permissions(stage: Path, target: Path, usual: int) -> None:
    """Give the stage the permissions of the output that it replaces, or else the `usual` ones."""
    if not target.exists():
        _set_mode(stage, usual)
        return
    old = (target / "zarr.json" if target.is_dir() else target).stat()
    readers = stat.S_IMODE(old.st_mode) & stat.S_IMODE(target.stat().st_mode) & 0o666
    if hasattr(os, "chown"):
        try:
            os.chown(stage, -1, target.stat().st_gid)
        except PermissionError:  # the group's rights would go to another group
            readers &= ~0o070
    for path in filter(Path.is_file, stage.rglob("*")):
        _set_mode(path, readers)
    is_alike = stage.is_dir() == target.is_dir() and stage.stat().st_gid == target.stat().st_gid
    searchers = (readers & 0o444) >> 2 if stage.is_dir() else 0
    _set_mode(stage, stat.S_IMODE(target.stat().st_mode) if is_alike else readers | searchers)


def _sync(path: Path) -> None:
    if path.is_dir():
        with suppress(OSError):  # not every system can, for a folder
            handle = os.open(path, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)
        return
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def _flush_to_disk(stage: Path) -> None:
    """Must precede the rename, or a power cut could leave an empty output and no old one."""
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(_sync, [stage, *stage.rglob("*")]))


@contextmanager
def flushing_meanwhile(stage: Path) -> Iterator[None]:
    """Send a stage to the disk while it is written, so that the last flush has little to do.

    A file is taken to grow, and a folder to gain whole files.
    """
    has_ended = threading.Event()

    def flush() -> None:
        flushed: set[Path] = set()
        # The more files there are, the longer it takes to list them, so that is done less often.
        while not has_ended.wait(FLUSH_SECONDS + len(flushed) / 1000):
            for path in set(stage.rglob("*")) - flushed if stage.is_dir() else [stage]:
                if has_ended.is_set():
                    return
                if path.suffix != ".partial":  # zarr is about to rename such a file
                    _sync(path)
                    flushed.add(path)

    with ThreadPoolExecutor(1) as pool:
        flushing = pool.submit(flush)
        try:
            yield
        finally:
            has_ended.set()
    flushing.result()  # the system reports a failed write only once


def swap_in(stage: Path, target: Path, *, replaces: bool) -> None:
    """Rename the stage to `target`. Unless it `replaces`, raise FileExistsError if one is there."""
    if not replaces:
        try:
            # Unlike a rename of a file, these fail if another run got there first.
            (os.rename if stage.is_dir() else os.link)(stage, target)
        except OSError:
            if target.exists():
                raise FileExistsError from None
            stage.rename(target)  # a file system without hard links
    elif target.is_dir() or stage.is_dir():
        _replace_folder(stage, target)
    else:
        stage.replace(target)
    _sync(target.parent)


def _replace_folder(stage: Path, target: Path) -> None:
    # No one call replaces a folder. The old one is kept, in plain sight, until the new is in place.
    old = target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex[:8]}")
    target.rename(old)
    try:
        stage.rename(target)
        _sync(target.parent)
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
