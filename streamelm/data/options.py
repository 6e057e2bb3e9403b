"""What the user asked of an input: which array, axes, columns and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streamelm.data.locations import Location
from streamelm.data.schema import Schema
from streamelm.errors import StreamelmError, UsageError

GEOGRAPHIC = frozenset({"lat", "latitude", "lon", "longitude"})
OBJECT_NAME = "The input"  # what messages call data that has no path


@dataclass(frozen=True)
class ReadOptions:
    array: str | None = None
    sample_axes: Sequence[int | str] | None = None
    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    labels: str | None = None  # an array or column of the same file, if it has one of that name
    rows: Any = None  # text, a slice, a mask or row numbers
    selector: str | None = None  # the column that `rows` goes by, which is then not data
    is_selecting: bool = False  # whether `labels` names that column, which may then hold dates
    column_mask: Any = None  # booleans, perhaps with names or coordinates
    header: bool | None = None
    footer: int | None = None
    decimal: str | None = None
    strict: bool = False
    absent: str = "refuse"
    like: Schema | None = None  # of a model, or of the first file: fills in what is not asked for
    later_files: Sequence[Location] = ()  # of the data set, given to its first file

    def __post_init__(self) -> None:
        if self.absent not in ("refuse", "fill") or (self.strict and self.absent == "fill"):
            raise UsageError("`--absent` must be refuse or fill, and refuse with `--strict`.")
        if self.decimal not in (None, ".", ","):
            raise UsageError("`--decimal` must be a point or a comma.")

    @property
    def only_column(self) -> str | None:
        """The name in `columns` if there is just one, which may be that of a mask in `var`."""
        return self.columns[0] if self.columns and len(self.columns) == 1 else None

    def axes(
        self, name: str, ndim: int, dims: Sequence[str | None] | None = None
    ) -> tuple[int, ...]:
        """The axes that count the rows, in ascending order."""
        numbers = {str(i): i % ndim for i in range(-ndim, ndim)}
        numbers |= {dim.casefold(): i for i, dim in enumerate(dims or ()) if dim}
        asked = self.sample_axes or self._remembered_axes(ndim, numbers)
        for axis in asked:
            if str(axis).casefold() not in numbers and ndim:
                known = ", ".join(str(dims[i]) if dims and dims[i] else str(i) for i in range(ndim))
                raise StreamelmError(f"{name} has no axis {axis}; its axes are {known}.")
        return tuple(sorted({numbers.get(str(axis).casefold(), 0) for axis in asked}))

    def _remembered_axes(self, ndim: int, numbers: dict[str, int]) -> Sequence[int | str]:
        """The sample axes of `like`: by their names, else by those of its other axes, else by number."""
        if self.like is None:
            starts_with_map = any(numbers.get(dim) == 0 for dim in GEOGRAPHIC)
            return ("time",) if starts_with_map and "time" in numbers else (0,)
        samples, within = (
            [dim.casefold() for dim in dims] for dims in (self.like.sample_dims, self.like.row_dims)
        )
        if samples and all(dim in numbers for dim in samples):
            return samples
        if within and len(within) < ndim and all(dim in numbers for dim in within):
            return sorted(set(range(ndim)) - {numbers[dim] for dim in within})
        return self.like.layout.sample_axes if len(self.like.layout.shape) == ndim else (0,)

    def check_used(self, name: str, schema: Schema) -> None:
        """Refuse an option that had no effect on the input with this schema."""
        if self.array and schema.array is None:
            raise UsageError(f"{name} holds one array, so `--array` does not apply.")
        if (self.columns or self.drop) and schema.columns is None and not schema.is_numbered:
            raise UsageError(
                f"{name} has no named columns, so `--columns` and `--drop` do not apply."
            )
        is_second = not {str(axis) for axis in self.sample_axes or ()}.isdisjoint({"1", "-1"})
        if is_second and len(schema.layout.shape) == 2 and schema.layout.sample_axes == (0,):
            raise UsageError(f"The rows of {name} can only be counted along its first axis.")


@dataclass(frozen=True)
class Request:
    """All that `open_data` was given, so that the same data can be opened as a model reads it."""

    data: Any
    options: ReadOptions
    labels: Any = None
