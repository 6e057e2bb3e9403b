"""What a method supplies, and the parts that most methods share."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from streamelm.compute.blas import Arithmetic, dense
from streamelm.compute.frame import Frame
from streamelm.encoder import Layer
from streamelm.engine.checkpoint import digest
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.engine.tasks import SumStep
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.source import Source
from streamelm.methods.classes import with_same_classes
from streamelm.methods.layers import Chain, linear_layer
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import Moments, column_sums, drift, heaviest_row

DROWNING_SHARE = 0.99  # of the variance in one row: the others then need double precision
NOTABLE_SHARE = 0.25


def signature(sums: Sums) -> str:
    """Tells one lot of rows from another, whatever kernels or workers added it up."""
    return digest(int(sums["rows"]), int(sums["rows_hash"]), sums["min_value"], sums["max_value"])[
        :32
    ]


@dataclass(frozen=True)
class MomentsStep:
    frame: Frame

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        sums: Sums = {}
        for batch in batches:
            add_into(sums, column_sums(arithmetic.block(batch.values, self.frame), batch.rows))
        return sums


class Method(ABC):
    """A method that is solved from the sums of one pass. Others override `fit`."""

    name: str
    auto_scale = "auto"  # what --scale auto means here
    passes = 1  # at least
    is_additive: ClassVar[bool] = True  # whether rows can be added to a fit
    uses_labels: ClassVar[bool] = False
    follows_drift: ClassVar[bool] = True  # whether a sample that misleads calls for a second pass

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def cost(self, source: Source) -> Cost:
        """What a pass and the solve take. Refuses settings that do not suit this shape."""

    def basis(self, moments: Moments, sample: Batch) -> Basis:
        """By default, only a frame."""
        scale = self.scale_for(moments)
        return Basis(scale, moments, moments.frame(scale))

    def scale_for(self, moments: Moments) -> str:
        scale = self.settings.scale
        return moments.chosen_scale(self.auto_scale if scale == "auto" else scale)

    def step(self, basis: Basis, source: Source) -> SumStep:
        """By default, only the column sums."""
        return MomentsStep(basis.frame)

    def classes(self, source: Source) -> np.ndarray | None:
        return None

    def suited_to(self, source: Source, engine: Engine) -> "Method":
        """The form of this method that suits the data's shape and the budget."""
        return self

    def guarded(self, source: Source) -> Source:
        """`source`, set to refuse any values that this method cannot take."""
        return source

    @abstractmethod
    def solve(self, tally: Tally) -> Model: ...

    def tally(self, basis: Basis, source: Source, engine: Engine, *, double: bool = False) -> Tally:
        """One pass with a frozen basis."""
        precision = "double" if double else engine.settings.precision
        sums = engine.sum(self.step(basis, source), source, self.cost(source), precision=precision)
        if "rows" not in sums:
            raise StreamelmError(f"Every row of {source.name} has NaN; try --missing mean.")
        if not np.isfinite(sums["squares"]).all():
            raise StreamelmError(
                f"The values of {source.name} span too wide a range; rescale them."
            )
        row, share = heaviest_row(sums)
        notes = [f"Row {row} alone holds {share:.0%} of the variance."] * (share > NOTABLE_SHARE)
        is_double, parts = precision == "double", (signature(sums), *source.signatures())
        if len(set(parts)) < len(parts):
            notes.append("An input is given more than once, and its rows count each time.")
        classes = self.classes(source)
        return Tally(
            self.name,
            self.settings,
            source.layout,
            basis,
            sums,
            is_double,
            parts,
            tuple(notes),
            classes,
        )

    def sample(self, source: Source, engine: Engine) -> Batch:
        return engine.sample(source, self.cost(source), self.settings.random_state)

    def fit(self, source: Source, engine: Engine) -> Tally:
        return self.fit_from(self.sample(source, engine), source, engine)

    def fit_from(self, sample: Batch, source: Source, engine: Engine) -> Tally:
        basis = self.basis(Moments.of(sample.values), sample)
        tally = self.tally(basis, source, engine)
        exact, reasons = tally.moments, []
        if self.follows_drift and (change := drift(exact, basis.sample, basis.scale)):
            reasons.append(f"over all rows {change}, beside the sample")
            basis = self.basis(exact, sample)
        double = not tally.is_double and self.needs_double(tally)
        if double:
            reasons.append("the data needs double precision")
        if not reasons:
            return tally
        del tally
        tally = self.tally(basis, source, engine, double=double)
        note = f"A second pass was made: {', and '.join(reasons)}."
        return dataclasses.replace(tally, notes=(*tally.notes, note))

    def needs_double(self, tally: Tally) -> bool:
        return heaviest_row(tally.sums)[1] > DROWNING_SHARE

    def aligned(self, first: Tally, second: Tally) -> tuple[Tally, Tally]:
        """Both, with sums of the same names and shapes."""
        return with_same_classes(first, second)

    def encoder(self, tally: Tally) -> Layer | None:
        return tally.basis.encoder

    def resized(self, tally: Tally) -> Tally:
        """`tally`, made to suit this method's L. The default suits any."""
        return tally

    def smaller(self, model: Model, size: int) -> Model | None:
        """The model with only its first components, where the sums give that."""
        return None

    def transform(self, model: Model) -> Any:
        arrays = model.arrays
        components = arrays["components"]
        layer = Layer(
            arrays["mean"], arrays["scale"], components.T, 1.0, np.zeros(components.shape[0])
        )
        return Chain.of(input_frame(model), layer)

    def inverse(self, model: Model) -> Any:
        """The shortest rows whose transform is nearest to the codes."""
        from streamelm.compute.solvers import pseudo_inverse

        weights = pseudo_inverse(dense(model.arrays["components"]).astype(float, copy=False)).T
        return Chain.of(Frame.identity(len(weights)), output_layer(model, weights))

    def reconstruct(self, model: Model) -> Any:
        raise UsageError(f"{self.name} is not an auto-encoder; use transform and then inverse.")

    def predict(self, model: Model) -> Any:
        raise UsageError(f"{self.name} reduces rows and predicts nothing; use transform.")

    scores = predict


class MomentsOnly(Method):
    """The first pass of a method that needs the exact scaling before it can start."""

    follows_drift = False

    def __init__(self, method: Method) -> None:
        super().__init__(method.settings)
        self.name, self._method = method.name, method

    def cost(self, source: Source) -> Cost:
        return Cost(source.row_cells, source.row_cells, 32 * source.width)

    def scale_for(self, moments: Moments) -> str:
        return self._method.scale_for(moments)

    def needs_double(self, tally: Tally) -> bool:
        return False

    def solve(self, tally: Tally) -> Model:
        return self._method.solve(tally)


def components_for(settings: Any, rows: int, width: int, *, may_exceed: bool = False) -> int:
    count = settings.n_components or min(100, rows, width)
    if count > width and not may_exceed:
        raise UsageError(f"--L can be at most the {width} columns, not {count}.")
    return count


def input_frame(model: Model) -> Frame:
    return model.tally.moments.frame(model.tally.basis.scale)


def output_layer(model: Model, weights: Any, bias: Any = 0) -> Layer:
    """Applies `weights` and `bias`, and goes from the scaled data back to the input's units."""
    layout, scale = model.tally.layout, model.arrays["scale"]
    full_bias = np.full(layout.full_width, np.nan)  # a column that was left out comes back as NaN
    full_bias[layout.kept] = model.arrays["mean"] + bias * scale
    if isinstance(weights, np.ndarray):
        full = np.zeros((len(weights), layout.full_width))
        full[:, layout.kept] = weights * scale
    else:
        parts = weights.data * scale[weights.indices], layout.kept[weights.indices], weights.indptr
        full = type(weights)(parts, (weights.shape[0], layout.full_width))
    return linear_layer(full, full_bias)
