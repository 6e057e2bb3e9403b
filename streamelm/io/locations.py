"""Local paths and URLs, behind the few operations that both need."""

import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qsl, urlsplit

from streamelm.errors import MissingFileError, StreamelmError

_REMOTE_HINT = 'install the remote extra: pip install "streamelm[remote]"'


def is_url(location: Any) -> bool:
    return "://" in str(location)


def resolved(location: str | os.PathLike) -> str:
    """A URL as it is, or a path that means the same from any folder."""
    text = os.fspath(location).removeprefix("file://")
    if (
        is_url(text)
        and not text.startswith("http")
        and ":" in urlsplit(text).netloc.rpartition("@")[0]
    ):
        raise StreamelmError(f"{text} has a password in it; give credentials in the environment.")
    text = re.sub("^gcs://", "gs://", re.sub("^s3a://", "s3://", text))  # one name for each place
    return text.rstrip("/") if is_url(text) else os.path.realpath(os.path.expanduser(text))


def stem(location: str) -> str:
    """The name of the file or folder, less its suffixes."""
    path = Path(urlsplit(location).path if is_url(location) else os.path.abspath(location))
    store = next((part for part in (path, *path.parents) if part.suffix == ".zarr"), path)
    return Path(store.name.removesuffix(".zip").removesuffix(".gz")).stem


def split_query(url: str) -> tuple[str, dict[str, Any]]:
    """The URL to add keys to, and fsspec's options. A web address's query goes with each request."""
    base, _, query = url.partition("?")
    if query and url.startswith("http"):
        return base.rstrip("/"), {"params": dict(parse_qsl(query))}
    return url, {}


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path within it."""
    import fsspec

    url, options = split_query(location)
    with explained(location):
        return fsspec.url_to_fs(url, **options)


@contextmanager
def explained(location: object) -> Iterator[None]:
    """Turn what a file system raises about `location` into a sentence."""
    try:
        yield
    except StreamelmError:
        raise
    except ImportError as error:
        raise StreamelmError(f"To reach {location}, {_REMOTE_HINT} ({error}).") from None
    except FileNotFoundError:
        raise MissingFileError(f"{location} does not exist; check the path.") from None
    except Exception as error:
        if isinstance(error, PermissionError) or getattr(error, "status", 0) in (401, 403):
            remedy = "credentials" if is_url(location) else "permissions"
            raise StreamelmError(f"Access to {location} is denied; check the {remedy}.") from None
        # `from None`, because the cause may quote a URL with its credentials.
        raise StreamelmError(f"{location} cannot be used: {reason(error)}.") from None


def reason(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split()).rstrip(".")


def open_file(location: str) -> IO[bytes]:
    with explained(location):
        if not is_url(location):
            return open(location, "rb")
        system, path = filesystem(location)
        return io.BytesIO(system.cat_file(path))  # one request, and no need for ranges


def stamps(location: str) -> dict[str, str]:
    """For each file at or under `location`, by relative path: a text that changes with it."""
    if is_url(location):
        system, root = filesystem(location)
        found = system.find(root, detail=True)
        return {path[len(root) + 1 :]: remote_stamp(info) for path, info in found.items()}
    paths = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(location, followlinks=True)
        for name in names
    ]
    result = {}
    for path in paths or [location]:
        status = os.stat(path)
        key = path[len(location) + 1 :].replace(os.sep, "/")
        result[key] = f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
    return result


def remote_stamp(info: dict[str, Any]) -> str:
    keys = ("size", "ETag", "etag", "LastModified", "Last-Modified", "mtime", "created")
    return " ".join(str(info[key]) for key in keys if key in info)


def version_of(stamped: dict[Any, str]) -> str:
    return hashlib.sha256(repr(sorted(stamped.items())).encode()).hexdigest()
