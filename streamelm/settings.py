"""The settings that all methods share, and those of a run. A method adds its own in its file.

This module imports nothing heavy, so that `--help` is quick.
"""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from streamelm.options import OPTIONS, Option

# Those that `refit` can change without another pass, where a method has them.
SOLVE_SETTINGS = (
    "n_components",
    "n_hidden",
    "C",
    "orthonormal",
    "whiten",
    "eta",
    "project",
    "normalize",
)


@dataclass(eq=False, repr=False)
class Settings:
    """A group of settings. Estimators inherit them, so they are not frozen."""

    @classmethod
    def _option(cls, name: str, value: object) -> Option:
        """What this group takes for a setting."""
        return OPTIONS[name]


def setting_names(group: type[Settings]) -> list[str]:
    return [field.name for field in dataclasses.fields(group)]


def checked[S: Settings](group: type[S], holder: object) -> S:
    """A group's settings, taken from the attributes of `holder` and checked."""
    values = {}
    for field in dataclasses.fields(group):
        value = getattr(holder, field.name)
        if field.name in OPTIONS and not (value is None and field.default is None):
            value = group._option(field.name, value).checked(value)
        values[field.name] = value
    return group(**values)


@dataclass(eq=False, repr=False, kw_only=True)
class RunSettings(Settings):
    """Where and how a job runs."""

    precision: str = "auto"
    device: str = "cpu"
    workers: int | None = None
    memory: str | int | None = None
    scheduler: Any = None  # an address, a scheduler file or a Client
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None  # None: only on a terminal


@dataclass(eq=False, repr=False)
class MethodSettings(Settings):
    """What every method has."""

    n_components: Any = 100  # each method narrows its type
    _: KW_ONLY
    scale: str = "auto"
    missing: str = "error"
    preprocess: str | Sequence[str] | None = None
    sample: int | None = None
    random_state: int = 0


@dataclass(eq=False, repr=False, kw_only=True)
class ReducerSettings(MethodSettings):
    """What every method has that gives codes."""

    normalize: bool = False
