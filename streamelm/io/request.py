"""What the user asked of an input: which array, axes, columns and labels."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streamelm.errors import StreamelmError, UsageError
from streamelm.io.source import Layout


@dataclass(frozen=True)
class Request:
    array: str | None = None
    sample_axes: Sequence[int | str] | None = None
    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    labels: str | None = None  # an array or column of the same file, if it has one of that name
    header: bool | None = None
    decimal: str | None = None
    like: Layout | None = None  # fills in what is not asked for

    def axes(
        self, name: str, ndim: int, dims: Sequence[str | None] | None = None
    ) -> tuple[int, ...]:
        """The axes that count the rows, in ascending order."""
        if self.sample_axes is None:
            is_alike = self.like and len(self.like.shape) == ndim
            return self.like.sample_axes if self.like and is_alike else (0,)
        numbers = {str(i): i % ndim for i in range(-ndim, ndim)}
        numbers |= {dim.casefold(): i for i, dim in enumerate(dims or ()) if dim}
        for axis in self.sample_axes:
            if str(axis).casefold() not in numbers:
                known = ", ".join(str(dims[i]) if dims and dims[i] else str(i) for i in range(ndim))
                raise StreamelmError(f"{name} has no axis {axis}; its axes are {known}.")
        return tuple(sorted({numbers[str(axis).casefold()] for axis in self.sample_axes}))

    def check_used(self, name: str, layout: Layout) -> None:
        """An option that had no effect would give the user something else than was asked for."""
        if self.array and layout.array is None:
            raise UsageError(f"{name} holds one array, so --array does not apply.")
        if (self.columns or self.drop) and layout.columns is None:
            raise UsageError(f"{name} has no named columns, so --columns and --drop do not apply.")
        if self.sample_axes and len(layout.shape) == 2 and layout.sample_axes == (0,):
            is_first = {str(axis) for axis in self.sample_axes}.isdisjoint({"1", "-1"})
            if not is_first:
                raise UsageError(f"The rows of {name} can only be counted along its first axis.")


def listed(names: Any, most: int = 20) -> str:
    names = [str(name) for name in names]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def library(module: str, extra: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise StreamelmError(
            f'{name} needs {module.partition(".")[0]}: pip install "streamelm[{extra}]".'
        ) from None
