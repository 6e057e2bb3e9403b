"""Make a dataset ready for a method or a model: its absent chunks, its gaps, and the checks."""

from dataclasses import dataclass

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.runs import NO_ROWS, Runs
from streamelm.data.source import Absence
from streamelm.data.steps import (
    BadValue,
    Batch,
    CheckFinite,
    CheckMissing,
    Impute,
    Step,
    TakeColumns,
)
from streamelm.engine.tasks import MapStep
from streamelm.errors import StreamelmError, UsageError
from streamelm.matrices import stored_values
from streamelm.methods.base import Method
from streamelm.methods.chains import Project, UnitLength
from streamelm.methods.registry import Trait, method_of
from streamelm.model.state import FitState, Model
from streamelm.preprocess.pipeline import replayed

_NEW_VALUES = (
    "{name} has a value at {place}, but that column was always missing when the model was fitted, "
    "and is not in it; fit all the rows anew."
)


def labelled_for(method: Method, data: Dataset) -> Dataset:
    if not method.has(Trait.LABELS):
        return data.without_labels()
    if not data.labels:
        raise UsageError(f"{method.name} needs labels; name them with `--labels`.")
    return data


def _absent_labels(data: Dataset) -> Runs:
    """Sorted labels often fill whole chunks with class 0, which zarr then does not store."""
    if data.labels is None or not (absent := data.labels.source.absence().rows):
        return NO_ROWS
    source, start = data.labels.source, 0
    fill = source.read(int(absent.starts[0]), int(absent.starts[0]) + 1)
    n_filled = n_runs = 0
    for slab in source.stream_all():
        is_stored = ~absent.holds(np.arange(start, start := start + slab.shape[0]))
        stored = np.asarray(slab)[is_stored]
        if (stored % 1 > 0).any():  # measured targets fill no chunk with one value
            return absent
        runs = Runs.where((stored == fill).all(1))
        n_filled, n_runs = n_filled + len(runs), n_runs + len(runs.starts)
    # In shuffled labels the runs of that value are many, and far shorter than what is absent.
    is_shuffled = n_runs >= 10 and (absent.stops - absent.starts).max() > 25 * n_filled / n_runs
    return absent if is_shuffled or not n_filled else NO_ROWS


def checked_absence(data: Dataset) -> tuple[Absence, str | None]:
    """The rows' absent chunks, less any rows that the user takes as they read, and a note on them."""
    absence, options = data.source.absence(), data.request.options
    if absence.n_chunks and absence.n_absent == absence.n_chunks:
        raise StreamelmError(f"{data.name} has no stored chunks, only its fill value.")
    for source in (
        (data.source, *([data.labels.source] if data.labels else [])) if options.strict else ()
    ):
        if (found := source.absence()).n_absent:
            raise StreamelmError(
                f"{found.n_absent:,} of the {found.n_chunks:,} chunks of {source.name} are "
                "absent, and `--strict` is set."
            )
    note = f"{absence.n_absent:,} of {absence.n_chunks:,} chunks are absent and read as the fill value."
    return absence.at(
        NO_ROWS
    ) if options.absent == "fill" else absence, note if absence.n_absent else None


def without_absent_rows(data: Dataset, missing: str | None) -> tuple[Dataset, str | None]:
    """For fitting and measuring. With `missing` None, rows cannot be passed over."""
    absence, note = checked_absence(data)
    of_labels = NO_ROWS if data.request.options.absent == "fill" else _absent_labels(data)
    if not (absent := absence.rows | of_labels):
        return data, note
    present = Runs.of(range(data.n_rows)) - absent
    if missing == "drop" and present:
        return data.take(
            present
        ), f"{len(absent):,} rows lie in absent chunks and were passed over."
    rows, first = data.locate(int(absent.starts[0]))
    whose = (
        rows.name if absence.rows or not data.labels else f"the labels {data.labels.source.name}"
    )
    remedy = "Pass over them with `--missing drop`, or use" if missing else "Use"
    raise StreamelmError(
        f"{len(absent):,} rows of {whose}, from row {rows.rows.at(np.array(first))} on, lie wholly "
        f"in absent chunks, as a writer that died leaves them. {remedy} `--absent fill` if they do "
        "hold the fill value."
    )


@dataclass(frozen=True)
class CheckNonnegative(Step):
    def __call__(self, batch: Batch) -> Batch:
        stored = stored_values(batch.values)
        if stored.dtype.kind != "u" and (is_negative := stored < 0).any():
            message = (
                "Negative values in data cannot be factored: {name} has one at {place}. Use "
                "`--scale minmax`."
            )
            raise BadValue.first(batch, is_negative, message)
        return batch


def with_checks(method: Method, data: Dataset) -> Dataset:
    """`data`, set to refuse any values that the method cannot take."""
    is_checked = method.has(Trait.NONNEGATIVE) and method.settings.scale != "minmax"
    return data.with_steps(CheckNonnegative()) if is_checked else data


def screened(
    data: Dataset, missing: str, missing_columns: np.ndarray, unexpected: str | None = None
) -> Dataset:
    """Without its always-missing columns, and with no other gaps unless they are to be filled in.

    `unexpected` is the error for a value in one of those columns; without it, they are not looked at.
    """
    steps: list[Step] = []
    if len(missing_columns):
        if unexpected:
            steps.append(CheckMissing(missing_columns, unexpected))
        steps.append(TakeColumns(np.delete(np.arange(data.n_features), missing_columns)))
    if data.format.dtype.kind == "f":
        steps.append(CheckFinite(drops=missing == "drop", allows_nan=missing == "mean"))
    return data.with_steps(*steps)


def imputed(data: Dataset, means: np.ndarray) -> Dataset:
    """After the preprocessing, so that a gap becomes an ordinary anomaly and not a yearly mean."""
    return data.with_steps(Impute(means)) if data.source.format.dtype.kind == "f" else data


def as_model_sees(
    data: Dataset, state: FitState, missing: str | None = None, *, adds_rows: bool = False
) -> Dataset:
    """A dataset that is aligned to the model's schema, with the steps that its own rows took."""
    missing = missing or state.settings.missing
    if state.reducer:
        return reduced_by(state.reducer, data, missing)
    data = screened(data, missing, state.missing_columns, _NEW_VALUES if adds_rows else None)
    data = replayed(state.steps, data)
    if missing == "mean":
        data = imputed(data, state.moments.mean)
    return with_checks(method_of(state), data)


def reduced_by(reducer: Model, data: Dataset, missing: str) -> Dataset:
    """Gaps are the reducer's to deal with, in its own way unless another is asked for."""
    method = method_of(reducer)
    if not method.has(Trait.TRANSFORM):
        raise UsageError(
            f"{method.name} predicts and does not reduce, so it cannot be the reducer."
        )
    rows = as_model_sees(data, reducer, None if missing == "error" else missing)
    return Project.after(rows, encoding(reducer))


def encoding(model: Model) -> MapStep:
    """From rows as the model sees them to the codes that the user gets."""
    step = method_of(model).transform(model)
    return UnitLength(step) if model.normalizes else step
