"""tae: the auto-encoder with tied weights (Kasun et al., equations 16 to 18), trained by L-BFGS."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.frame import Frame
from streamelm.encoder import Layer
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.methods.base import input_frame, output_layer
from streamelm.methods.iterative import IterativeMethod
from streamelm.methods.layers import Chain
from streamelm.model import Model, Tally
from streamelm.scaling import Moments, root_mean_square

# Tied weights have no freedom to scale the data, and at unit variance the sigmoids saturate.
INPUT_SIZE = 0.1
CORRECTIONS = 6  # that L-BFGS remembers


def _sigmoid(z: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * z)


@dataclass(frozen=True, eq=False)
class GradientStep:
    """Half the squared error, and its gradient."""

    frame: Frame
    weights: np.ndarray
    hidden_bias: np.ndarray
    output_bias: np.ndarray
    has_sigmoid_decoder: bool

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        weights, hidden_bias, output_bias = map(
            arithmetic.put, (self.weights, self.hidden_bias, self.output_bias)
        )
        sums: Sums = {}
        for batch in batches:
            x = arithmetic.block(batch.values, self.frame).values
            y = _sigmoid(x @ weights + hidden_bias)
            z = y @ weights.T
            z += output_bias
            z = _sigmoid(z) if self.has_sigmoid_decoder else z
            error = z - x
            loss = np.einsum("ij,ij->i", error, error).sum(dtype=float, keepdims=True) / 2
            if self.has_sigmoid_decoder:
                error *= z * (1 - z)
            back = (error @ weights) * y * (1 - y)
            gradient = (x.T @ back + error.T @ y).astype(float)
            biases = {
                "hidden_bias": back.sum(0).astype(float),
                "output_bias": error.sum(0).astype(float),
            }
            add_into(sums, {"loss": loss, "weights": gradient, **biases})
        return sums


class _Stop(Exception):
    pass


class TiedAutoencoder(IterativeMethod):
    name = "tae"

    @property
    def _is_sigmoid(self) -> bool:
        return self.settings.decoder == "sigmoid"

    def scale_for(self, moments: Moments) -> str:
        return (
            "minmax"
            if self._is_sigmoid and self.settings.scale == "auto"
            else super().scale_for(moments)
        )

    def cost(self, source: Source) -> Cost:
        if self._is_sigmoid and self.settings.scale not in ("auto", "minmax", "none"):
            raise UsageError(
                "A sigmoid decoder gives values from 0 to 1, so it takes --scale minmax or none."
            )
        cells = source.width * self.count(source)
        return Cost(
            10 * cells, 4 * source.width, 8 * cells, 24 * cells, 8 * (2 * CORRECTIONS + 16) * cells
        )

    def _start(
        self, sample: Batch, frame: Frame, centre: np.ndarray, count: int
    ) -> list[np.ndarray]:
        """Where the sigmoids are straight, these weights reproduce the sample's PCA."""
        from streamelm.compute.eigen import sample_directions

        rng, width = np.random.default_rng(self.settings.random_state), len(centre)
        _, directions = sample_directions(
            sample.values, frame.shift + centre * frame.unit, frame.unit, count, rng
        )
        weights = 0.01 * rng.standard_normal((width, count)) / np.sqrt(width)
        weights[:, : directions.shape[1]] += (4 if self._is_sigmoid else 2) * directions
        output = centre
        if self._is_sigmoid:
            output = np.log(centre.clip(0.01, 0.99) / (1 - centre.clip(0.01, 0.99)))
        return [weights, -centre @ weights, output]

    def iterate(
        self, tally: Tally, sample: Batch, source: Source, engine: Engine
    ) -> tuple[dict[str, Any], float]:
        from scipy.optimize import minimize

        moments, count, cost = tally.moments, self.count(source), self.cost(source)
        mean, scale = moments.scaling(tally.basis.scale)
        shrink = (
            1.0
            if self._is_sigmoid
            else (root_mean_square(moments.deviation / scale) or 1) / INPUT_SIZE
        )
        frame = Frame(mean, scale * shrink)
        centre = (moments.mean - mean) / frame.unit
        squares = tally.rows * np.sum((moments.deviation / frame.unit) ** 2) or 1.0
        best: dict[str, Any] = {"loss": np.inf}

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            # The third part is the output where every hidden node is at ½. With the output bias in
            # its place, each change of a weight would also shift the mean, which stalls the search.
            weights, hidden_bias, middle = np.split(
                flat.copy(), [source.width * count, (source.width + 1) * count]
            )
            weights = weights.reshape(source.width, count)
            step = GradientStep(
                frame, weights, hidden_bias, middle - weights.sum(1) / 2, self._is_sigmoid
            )
            sums = engine.sum(step, source, cost, label="Training")
            loss = 2 * float(sums["loss"][0]) / squares
            if loss < best["loss"]:
                best.update(loss=loss, step=step)
            if not self.goes_on(loss, engine):
                raise _Stop
            parts = (
                sums["weights"] - sums["output_bias"][:, None] / 2,
                sums["hidden_bias"],
                sums["output_bias"],
            )
            return loss, 2 / squares * np.concatenate([part.ravel() for part in parts])

        start = np.concatenate([part.ravel() for part in self._start(sample, frame, centre, count)])
        options = {"maxcor": CORRECTIONS, "ftol": 0, "gtol": 0}
        try:
            minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
            self._has_converged = True  # no step lowers the loss any more
        except _Stop:
            pass
        step = best["step"]
        arrays = {
            "components": step.weights.T,
            "hidden_bias": step.hidden_bias,
            "output_bias": step.output_bias,
        }
        return arrays | {"shrink": np.array(shrink)}, best["loss"] * squares * shrink**2

    def encoder(self, tally: Tally) -> Layer:
        frozen, (mean, scale) = tally.basis.arrays, tally.moments.scaling(tally.basis.scale)
        return Layer(
            mean,
            scale * frozen["shrink"],
            frozen["components"].T,
            1.0,
            frozen["hidden_bias"],
            "sigmoid",
        )

    def reconstruct(self, model: Model) -> Chain:
        frozen, layers = model.tally.basis.arrays, [self.encoder(model.tally)]
        weights, bias = frozen["components"], frozen["output_bias"]
        if not self._is_sigmoid:
            return Chain.of(input_frame(model), *layers, output_layer(model, weights, bias))
        import scipy.sparse

        decoder = dataclasses.replace(
            layers[0],
            mean=0 * frozen["hidden_bias"],
            scale=np.ones(len(weights)),
            pattern=weights,
            bias=bias,
        )
        back = output_layer(model, scipy.sparse.eye_array(len(bias), format="csr"))
        return Chain.of(input_frame(model), *layers, decoder, back)
