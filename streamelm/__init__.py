"""Dimension reduction for data larger than memory, with extreme learning machines."""

import importlib
from typing import TYPE_CHECKING, Any

from streamelm.errors import StreamelmError, StreamelmWarning, UsageError

if TYPE_CHECKING:
    from streamelm.estimators import ELMAE, SELMAE, load, merge
    from streamelm.io.opening import open_data

__all__ = [
    "ELMAE",
    "SELMAE",
    "StreamelmError",
    "StreamelmWarning",
    "UsageError",
    "load",
    "merge",
    "open_data",
]

_HOMES = {"open_data": "io.opening"}


def __getattr__(name: str) -> Any:
    """Imports on first use: scikit-learn alone takes a second, and the commands need none of it."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("streamelm")
    if name not in __all__:
        raise AttributeError(f"module 'streamelm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"streamelm.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return __all__
