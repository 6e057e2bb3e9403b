"""What a method supplies, and the parts that most methods share."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from streamelm.compute.frame import Frame
from streamelm.encoder import Layer
from streamelm.engine.checkpoint import digest
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums
from streamelm.engine.tasks import SumStep
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.source import Source
from streamelm.methods.layers import Chain, linear_layer
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import Moments, drift, heaviest_row

DROWNING_SHARE = 0.99  # of the variance in one row: the others then need double precision
NOTABLE_SHARE = 0.25


def signature(sums: Sums) -> str:
    """Tells one lot of rows from another, whatever kernels or workers added it up."""
    with np.errstate(over="ignore"):
        squares = np.float16(np.log1p(sums["squares"]))
    extremes = sums["min_value"], sums["max_value"]
    return digest(int(sums["rows"]), int(sums["top_row"][1]), *extremes, squares)[:32]


class Method(ABC):
    """A method that is solved from the sums of one pass. Others override `fit`."""

    name: ClassVar[str]
    passes: ClassVar[int] = 1  # at least
    uses_labels: ClassVar[bool] = False
    follows_drift: ClassVar[bool] = True  # whether a sample that misleads calls for a second pass

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def cost(self, source: Source) -> Cost:
        """What a pass and the solve take. Refuses settings that do not suit this shape."""

    @abstractmethod
    def basis(self, moments: Moments) -> Basis: ...

    @abstractmethod
    def step(self, basis: Basis) -> SumStep: ...

    @abstractmethod
    def solve(self, tally: Tally) -> Model: ...

    def tally(self, basis: Basis, source: Source, engine: Engine, *, double: bool = False) -> Tally:
        """One pass with a frozen basis."""
        precision = "double" if double else engine.settings.precision
        sums = engine.sum(self.step(basis), source, self.cost(source), precision=precision)
        if "rows" not in sums:
            raise StreamelmError(f"Every row of {source.name} has NaN; try --missing mean.")
        if not np.isfinite(sums["squares"]).all():
            raise StreamelmError(
                f"The values of {source.name} span too wide a range; rescale them."
            )
        row, share = heaviest_row(sums)
        notes = [f"Row {row} alone holds {share:.0%} of the variance."] * (share > NOTABLE_SHARE)
        is_double, parts = precision == "double", (signature(sums),)
        return Tally(
            self.name, self.settings, source.layout, basis, sums, is_double, parts, tuple(notes)
        )

    def fit(self, source: Source, engine: Engine) -> Tally:
        sample = engine.sample(source, self.cost(source), self.settings.random_state)
        basis = self.basis(Moments.of(sample.values))
        del sample
        tally = self.tally(basis, source, engine)
        exact, reasons = tally.moments, []
        if self.follows_drift and (change := drift(exact, basis.sample, basis.scale)):
            reasons.append(f"over all rows {change}, beside the sample")
            basis = self.basis(exact)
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

    def encoder(self, tally: Tally) -> Layer:
        assert tally.basis.encoder
        return tally.basis.encoder

    def resized(self, tally: Tally) -> Tally:
        """`tally`, made to suit this method's L. The default suits any."""
        return tally

    def transform(self, model: Model) -> Any:
        arrays = model.arrays
        components = arrays["components"]
        layer = Layer(arrays["mean"], arrays["scale"], components.T, 1.0, np.zeros(len(components)))
        return Chain(input_frame(model), layer)

    def inverse(self, model: Model) -> Any:
        """The shortest rows whose transform is nearest to the codes."""
        from streamelm.compute.solvers import pseudo_inverse

        weights = pseudo_inverse(model.arrays["components"]).T
        return Chain(Frame.identity(len(weights)), output_layer(model, weights))

    def reconstruct(self, model: Model) -> Any:
        raise UsageError(f"{self.name} is not an auto-encoder; use transform and then inverse.")

    def predict(self, model: Model) -> Any:
        raise UsageError(f"{self.name} reduces rows and predicts nothing; use transform.")


def input_frame(model: Model) -> Frame:
    return model.tally.moments.frame(model.tally.basis.scale)


def output_layer(model: Model, weights: np.ndarray) -> Layer:
    """Applies `weights`, and goes from the scaled data back to the input's units."""
    layout = model.tally.layout
    full, bias = np.zeros((len(weights), layout.full_width)), np.full(layout.full_width, np.nan)
    full[:, layout.kept], bias[layout.kept] = weights * model.arrays["scale"], model.arrays["mean"]
    return linear_layer(full, bias)  # a column that was left out comes back as NaN


def error_figures(tally: Tally, explained: float) -> dict[str, float]:
    """NMSE and the share of variance, from how far the fit lowers the scaled data's squares."""
    moments = tally.moments
    mean, scale = moments.scaling(tally.basis.scale)
    variance = np.sum((moments.deviation / scale) ** 2)
    squares = variance + np.sum(((moments.mean - mean) / scale) ** 2)
    residual = max(0.0, squares - explained / tally.rows)
    span = ((moments.high - mean) / scale).max() - ((moments.low - mean) / scale).min()
    return {
        "nmse": float(residual / len(mean) / span) if span else 0.0,
        "explained": float(1 - residual / variance) if variance else 1.0,
    }
