"""Private files in TMPDIR, for input that has to be copied."""

import os
import shutil
import sys
import tempfile
import weakref
from typing import IO

from streamelm.errors import StreamelmError, reason


def _allow_open_files() -> None:
    """Raise the limit on open files, since each copied file of a data set stays open."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard), hard))


class Temporary(os.PathLike[str]):
    """A file that is removed when nothing refers to it; on Linux, even if the process is killed."""

    def __init__(self) -> None:
        handle, self._path = tempfile.mkstemp(prefix="streamelm-")
        unnamed = f"/proc/{os.getpid()}/fd/{handle}"
        if sys.platform == "linux" and os.path.exists(unnamed):
            os.remove(self._path)
            self._path = unnamed
            weakref.finalize(self, os.close, handle)
            if handle > 200:
                _allow_open_files()
        else:
            os.close(handle)
            weakref.finalize(self, os.remove, self._path)

    def __fspath__(self) -> str:
        return self._path

    def write(self, data: bytes | memoryview) -> None:
        """Append to the file."""
        try:
            with open(self, "ab") as file:
                file.write(data)
        except OSError as error:
            raise StreamelmError(
                f"A temporary copy in {tempfile.gettempdir()} cannot be written ({reason(error)}); "
                "set TMPDIR to a larger disk."
            ) from None

    @classmethod
    def copy_of(cls, stream: IO[bytes]) -> Temporary:
        copy = cls()
        shutil.copyfileobj(stream, copy, 1 << 22)
        return copy
