"""The errors and warnings that streamelm raises on purpose. Each message is for the user.

A message names an option as a flag in backticks, as in `--missing drop`. The command line shows
that flag, and Python shows missing="drop".
"""

import importlib
import re
from collections.abc import Iterable
from types import ModuleType

_FLAG = re.compile(r"`--([\w-]+)(?: ([^`]+))?`")
_KEYWORDS = {
    "L": "n_components",
    "seed": "random_state",
    "hidden": "n_hidden",
    "force": "overwrite",
}
_KEYWORDS |= {"labels": "y", "test-labels": "test_y"}
_SWITCHES = {"force", "header", "no-header", "strict", "orthonormal", "whiten", "normalize"}
_OF_OPEN_DATA = {"array", "sample_axes", "columns", "drop", "rows", "header", "footer", "decimal"}
_OF_OPEN_DATA |= {"strict", "absent"}
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=[^\s?])\?\S*=\S*")


def for_command_line(message: str) -> str:
    return _FLAG.sub(lambda match: match[0].strip("`"), message)


def for_python(message: str) -> str:
    def keyword(match: re.Match[str]) -> str:
        flag, value = match[1], match[2] or ""
        name = _KEYWORDS.get(flag, flag.removeprefix("no-").replace("-", "_"))
        if flag in _SWITCHES:
            value = str(not flag.startswith("no-"))
        elif value and not value[0].isdigit():
            value = f'"{value}"'
        return f"open_data({name}={value})" if name in _OF_OPEN_DATA else f"{name}={value}"

    return _FLAG.sub(keyword, message)


class StreamelmError(ValueError):
    """Bad data, or a run that failed.

    Examples
    --------
    >>> import streamelm
    >>> try:
    ...     streamelm.PCA(2).fit("nowhere.zarr")
    ... except streamelm.StreamelmError as error:
    ...     print(error)
    nowhere.zarr does not exist; check the path.
    """

    def __str__(self) -> str:
        return for_python(self.args[0])


class UsageError(StreamelmError):
    """Settings that are wrong whatever the data.

    Examples
    --------
    >>> import streamelm
    >>> try:
    ...     streamelm.PCA(0).fit([[1, 2], [3, 5]])
    ... except streamelm.UsageError as error:
    ...     print(error)
    n_components= must be a whole number above 0, not 0.
    """


class MissingFileError(StreamelmError, FileNotFoundError):
    """A path that names nothing."""


class StreamelmWarning(UserWarning):
    """Something about the data that the user should know; the result stands.

    Examples
    --------
    >>> import warnings, streamelm
    >>> warnings.simplefilter("ignore", streamelm.StreamelmWarning)
    """


def listed(names: Iterable[object], most: int = 20) -> str:
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def reason(error: BaseException) -> str:
    """Another library's error as part of a sentence, less the credentials of any URL it quotes."""
    if isinstance(error, BaseExceptionGroup):  # its own text only counts the errors
        return reason(error.exceptions[0])
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return _URL_SECRETS.sub("", " ".join(text.split())).rstrip(".")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that comes with one of the extras."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise StreamelmError(
            f'{purpose} needs {package}: pip install "streamelm[{extra}]".'
        ) from None
