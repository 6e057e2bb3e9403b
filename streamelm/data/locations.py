"""Local paths and URLs. Credentials are taken off a URL here, where it enters, and nowhere else."""

import base64
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, unquote

from streamelm.errors import MissingFileError, StreamelmError, reason

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

type PathLike = str | os.PathLike[str]

_SCHEMES = {"gcs": "gs", "s3a": "s3"}  # one name for each place
_HOST = re.compile(r"(\[[^\]]*\]|[^/?#:@]*)(:\d+)?(?=[/?#]|$)")
_COMPRESSED = re.compile(r"\.(gz|bz2|xz)$")
_RETRY_WAITS = (0.2, 1.0, 3.0)  # seconds
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def is_url(text: object) -> bool:
    return "://" in str(text)


def with_retries[T](request: Callable[[], T]) -> T:
    """Try again where a server is busy or a connection breaks, but not after a refusal."""
    for wait in _RETRY_WAITS:
        try:
            return request()
        except FileNotFoundError, PermissionError:
            raise
        except Exception as error:  # each file system has errors of its own
            if getattr(error, "status", 500) not in _PASSING_STATUSES:
                raise
        time.sleep(wait)
    return request()


def _split_user(rest: str) -> tuple[str, str]:
    """Split what follows the scheme into the user with the password, and the address.

    People paste passwords as they are, so one may hold a space, a slash or an @.
    """
    if _HOST.match(rest) or "@" not in rest:
        return "", rest
    first = rest.index("@")
    query = rest.find("?", first)
    at = rest.rfind("@", 0, query if query > 0 else None)
    return rest[:at], rest[at + 1 :]


@dataclass(frozen=True)
class Location:
    """A real path, or a URL without credentials. `name` is for messages."""

    path: str
    name: str = field(compare=False)
    secrets: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # for fsspec

    @classmethod
    def parse(cls, typed: PathLike) -> Self:
        text = os.fspath(typed).removeprefix("file://")
        if not is_url(text):
            return cls(os.path.realpath(os.path.expanduser(text)), text.rstrip("/") or text)
        scheme, _, rest = text.partition("://")
        scheme = _SCHEMES.get(scheme.lower(), scheme.lower())
        user, address = _split_user(rest)
        query, secrets = "", {}
        if scheme.startswith("http"):
            address, _, query = address.partition("?")
            address = address.partition("#")[0]  # a fragment is never sent, and may hold a token
            if query:
                secrets["params"] = dict(parse_qsl(query, keep_blank_values=True))
            if user:
                pair = unquote(user if ":" in user else f"{user}:").encode()
                secrets["headers"] = {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        elif user and ":" not in user:  # Azure's container@account
            address = rest
        address = address.rstrip("/")
        # An @ that is left may end a secret with a slash in it, so nothing before it is shown.
        name = f"{scheme}://{re.sub('^.*@', '…@', address).partition('?')[0]}"
        if ":" in user and not secrets:
            raise StreamelmError(
                f"{name} has a password in it; give credentials in the environment."
            )
        return cls(f"{scheme}://{address}", name, secrets)

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, key: str) -> Self:
        if not key:
            return self
        return replace(self, path=f"{self.path}/{key}", name=f"{self.name}/{key}")

    @property
    def parent(self) -> Self:
        path, _, last = self.path.replace(os.sep, "/").rpartition("/")
        name = self.name.removesuffix(f"/{last}")
        return replace(self, path=path, name=path if name == self.name else name)

    @property
    def is_url(self) -> bool:
        return is_url(self.path)

    @property
    def is_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def suffix(self) -> str:
        """The suffix in lower case; of x.csv.gz it is .csv."""
        return PurePosixPath(_COMPRESSED.sub("", self.name.lower())).suffix

    @property
    def stem(self) -> str:
        """The name of the file or store, less its suffixes."""
        path = Path(self.name if self.is_url else os.path.abspath(self.name))
        store = next((part for part in (path, *path.parents) if part.suffix == ".zarr"), path)
        return Path(_COMPRESSED.sub("", store.name.removesuffix(".zip"))).stem

    def contains(self, other: Location) -> bool:
        if self.is_url or other.is_url:
            return f"{other.path}/".startswith(f"{self.path}/")
        # By identity, because hard links and case-blind disks give one file several names.
        inner = Path(other.path)
        return os.path.exists(self.path) and any(
            path.exists() and path.samefile(self.path) for path in (inner, *inner.parents)
        )

    def filesystem(self) -> tuple[AbstractFileSystem, str]:
        """The fsspec file system, with no listing left from earlier, and the path within it."""
        import fsspec

        with self.explained():
            system, path = fsspec.url_to_fs(self.path, **self.secrets)
        system.invalidate_cache()
        return system, path

    def open(self) -> IO[bytes]:
        with self.explained():
            if not self.is_url:
                return open(self.path, "rb")
            system, path = self.filesystem()
            # One request, and no need for ranges.
            return io.BytesIO(with_retries(partial(system.cat_file, path)))

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn what a file system raises about this place into a sentence.

        The cause is never chained, because it may quote the URL with its credentials.
        """
        try:
            yield
        except StreamelmError, MemoryError:
            raise
        except ImportError as error:
            raise StreamelmError(
                f'To reach {self}, pip install "streamelm[remote]" ({error}).'
            ) from None
        except Exception as error:
            status = getattr(error, "status", None) or getattr(error.__cause__, "status", None)
            if type(error).__name__ == "NoCredentialsError":  # of botocore, which may be absent
                raise StreamelmError(
                    f"No credentials were found for {self}; set them, or for a public bucket set "
                    "the environment variable FSSPEC_S3_ANON=true."
                ) from None
            if isinstance(error, PermissionError) or status in (401, 403):
                remedy = "credentials" if self.is_url else "permissions"
                raise StreamelmError(f"Access to {self} is denied; check the {remedy}.") from None
            if isinstance(error, FileNotFoundError):
                raise MissingFileError(f"{self} does not exist; check the path.") from None
            raise StreamelmError(f"{self} cannot be used: {self.reason(error)}.") from None

    def reason(self, error: BaseException) -> str:
        if "…@" in self.name:  # the library's text would quote what the name hides
            return type(error).__name__
        return reason(error)
