"""The errors and warnings that streamelm raises on purpose. Each message is for the user."""

import re

_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^\s?#]*)[?#][^\s'\"]*")


def without_credentials(text: object) -> str:
    """`text` less the user name, password and query of every URL in it."""
    return _URL_QUERY.sub(r"\1", _URL_USER.sub("", str(text)))


class StreamelmError(ValueError):
    """Bad data, or a run that failed."""

    def __init__(self, message: str) -> None:
        super().__init__(without_credentials(message))


class UsageError(StreamelmError):
    """Settings that are wrong whatever the data."""


class MissingFileError(StreamelmError, FileNotFoundError):
    """A path that names nothing."""


class MissingValueError(StreamelmError):
    """NaN where nothing says what to do about it."""


class StreamelmWarning(UserWarning):
    """Something about the data that the user should know; the result stands."""
