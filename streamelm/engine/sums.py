"""Sums: what a pass adds up. Each kind is a typed value that knows how to add another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamelm.records import Record, fields_of


@dataclass(eq=False)
class Sums(Record):
    """By default every field adds. A subclass names its `kind`, by which files know it."""

    def add(self, other: Self) -> Self:
        """The total. It may use up this one's arrays, and never changes those of `other`."""
        for name, more in fields_of(other).items():
            own = getattr(self, name)
            if own is None or isinstance(own, Sums):
                own = add(own, more)
            else:
                own += more
            setattr(self, name, own)
        return self

    def arrays(self) -> Iterator[np.ndarray]:
        for value in fields_of(self).values():
            if isinstance(value, Sums):
                yield from value.arrays()
            elif isinstance(value, np.ndarray):
                yield value

    def with_arrays(self, change: Callable[[Any], np.ndarray]) -> Self:
        """A new value, with `change` applied to each array."""
        changed = {
            name: value.with_arrays(change) if isinstance(value, Sums) else change(value)
            for name, value in fields_of(self).items()
            if isinstance(value, Sums) or getattr(value, "ndim", 0) > 0
        }
        return replace(self, **changed)

    def copy(self) -> Self:
        return self.with_arrays(lambda array: array.copy())


def add[S: Sums](total: S | None, more: S | None) -> S | None:
    """Like `Sums.add`, where None stands for no rows."""
    if more is None:
        return total
    return more.copy() if total is None else total.add(more)


def merged[S: Sums](*parts: S | None) -> S | None:
    """The total of `parts`, which are left as they are."""
    total = None
    for part in parts:
        total = add(total, part)
    return total
