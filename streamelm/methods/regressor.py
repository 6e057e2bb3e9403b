"""elm-regressor: a random hidden layer, then equation 4 or 5."""

import dataclasses
from typing import Any

import numpy as np

from streamelm import encoder
from streamelm.compute.blas import dense
from streamelm.encoder import Layer
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.source import Source
from streamelm.methods import network_sums
from streamelm.methods.base import Method
from streamelm.methods.layers import Chain, Stage, linear_layer
from streamelm.methods.network_sums import NetworkStep
from streamelm.methods.predictions import Prediction
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import Moments

BIAS_SPREAD = 0.5
FAR_TARGETS = 10  # deviations from 0
FEW_COLUMNS = 16  # up to which ternary weights give too few directions


def _additive_layer(rng: np.random.Generator, basis: Basis, nodes: int, activation: str) -> Layer:
    """Scaled so that a node's input has unit variance."""
    frame = basis.frame
    variances = (basis.sample.deviation / frame.unit) ** 2
    if len(variances) <= FEW_COLUMNS:
        pattern, power = rng.standard_normal((len(variances), nodes)), 1.0
    else:
        pattern, power = encoder.sparse_weights(rng, len(variances), nodes)[0], 1 / 3
    if basis.scale == "feature":  # a column with no deviation has no unit to be scaled by
        pattern[variances == 0] = 0
    gain = 1 / np.sqrt(power * variances.sum() or 1)
    return Layer(
        frame.shift,
        frame.unit,
        pattern,
        float(gain),
        BIAS_SPREAD * rng.standard_normal(nodes),
        activation,
    )


def _radial_layer(
    rng: np.random.Generator, basis: Basis, nodes: int, activation: str, sample: Any
) -> Layer:
    """Centres lie between two sampled rows, near the first, so that no two are alike."""
    frame, rows = basis.frame, sample.shape[0]
    near, far = (
        dense(sample[order])
        for order in (np.resize(rng.permutation(rows), nodes), rng.integers(rows, size=nodes))
    )
    share = 0.2 * rng.random((nodes, 1))
    centres = ((1 - share) * near + share * far - frame.shift) / frame.unit
    width = 0.5 / (np.sum((basis.sample.deviation / frame.unit) ** 2) or 1)
    bias = width * np.sum(centres**2, 1)
    return Layer(
        frame.shift,
        frame.unit,
        np.ascontiguousarray(centres.T),
        -2 * float(width),
        bias,
        activation,
        float(width),
    )


class Regressor(Method):
    name = "elm-regressor"
    uses_labels = True

    @property
    def _is_linear(self) -> bool:
        return self.settings.activation == "linear"

    def _outputs(self, source: Source) -> int:
        assert source.labels
        if source.labels.names is not None:
            raise StreamelmError(
                f"{source.labels.source.name} holds text; use elm-classifier for classes."
            )
        return source.labels.source.width

    def cost(self, source: Source) -> Cost:
        width, outputs = source.width, self._outputs(source)
        nodes = width if self._is_linear else self.settings.n_components
        is_ternary = self.settings.activation not in encoder.RADIAL and width > FEW_COLUMNS
        weights, size = width * nodes * (not self._is_linear), min(nodes, source.rows)
        is_dual = self._keeps_rows(source)
        return Cost(
            flops_per_row=2 * weights * source.row_cells / width + nodes * (size + 2 * outputs),
            cells_per_row=source.row_cells + nodes + outputs,
            sums_bytes=8 * (nodes + 48) * ((2 * size if is_dual else nodes) + outputs + 96),
            task_bytes=4 * weights,
            shared_bytes=weights * (1 if is_ternary else 32),
            solve_bytes=8 * (size if is_dual else nodes) * (4096 + 4 * outputs + is_dual * size),
        )

    def _keeps_rows(self, source: Source) -> bool:
        """Equation 5 needs H itself, which with few rows is smaller than HᵀH."""
        return not self._is_linear and source.rows < self.settings.n_components

    def basis(self, moments: Moments, sample: Batch) -> Basis:
        basis, settings = super().basis(moments, sample), self.settings
        rng = np.random.default_rng(settings.random_state)
        if self._is_linear:
            layer = None
        elif settings.activation in encoder.RADIAL:
            layer = _radial_layer(
                rng, basis, settings.n_components, settings.activation, sample.values
            )
        else:
            layer = _additive_layer(rng, basis, settings.n_components, settings.activation)
        return dataclasses.replace(basis, encoder=layer, arrays=self._target_arrays(sample))

    def _target_arrays(self, sample: Batch) -> dict[str, np.ndarray]:
        frame = Moments.of(network_sums.finite_targets(sample)).frame("feature")
        return {"target_shift": frame.shift, "target_unit": frame.unit}

    def step(self, basis: Basis, source: Source) -> NetworkStep:
        if self._outputs(source) != len(basis.arrays["target_shift"]):
            raise StreamelmError(
                f"The model has {len(basis.arrays['target_shift'])} targets, not "
                f"{self._outputs(source)}."
            )
        return NetworkStep(
            basis.frame,
            hidden_stage(basis),
            self._keeps_rows(source),
            network_sums.target_frame(basis),
        )

    def aligned(self, first: Tally, second: Tally) -> tuple[Tally, Tally]:
        first, second = super().aligned(first, second)
        have_rows = all("stack_hidden" in tally.sums for tally in (first, second))
        if have_rows and first.rows + second.rows < self.settings.n_components:
            return first, second
        return network_sums.as_products(first), network_sums.as_products(second)

    def resized(self, tally: Tally) -> Tally:
        layer, nodes = tally.basis.encoder, self.settings.n_components
        if layer is None or nodes == len(layer.bias):
            return tally
        if nodes > len(layer.bias):
            raise UsageError(f"The model has {len(layer.bias)} nodes; a larger L needs a new fit.")
        layer = dataclasses.replace(
            layer, pattern=layer.pattern[:, :nodes], bias=layer.bias[:nodes]
        )
        basis = dataclasses.replace(tally.basis, encoder=layer)
        tally = dataclasses.replace(
            tally, basis=basis, sums=network_sums.first_nodes(tally.sums, nodes)
        )
        return tally if tally.rows < nodes else network_sums.as_products(tally)

    def _has_intercept(self, basis: Basis) -> bool:
        """With --C the network is the papers' own, which has none, unless it could not do without."""
        is_far = np.abs(basis.arrays["target_shift"]) > FAR_TARGETS * basis.arrays["target_unit"]
        return self._is_linear or self.settings.C is None or bool(is_far.any())

    def solve(self, tally: Tally) -> Model:
        solution = network_sums.solve(
            tally, hidden_stage(tally.basis), self.settings.C, self._has_intercept(tally.basis)
        )
        mean, scale = tally.moments.scaling(tally.basis.scale)
        arrays = {
            "beta": solution.beta,
            "intercept": solution.intercept,
            "mean": mean,
            "scale": scale,
        }
        return Model(
            tally,
            arrays,
            {"L": len(solution.beta), "C": solution.C, "explained": solution.explained},
        )

    def scores(self, model: Model) -> Chain:
        arrays, basis = model.arrays, model.tally.basis
        if basis.encoder:
            return Chain.of(
                basis.frame, basis.encoder, linear_layer(arrays["beta"], arrays["intercept"])
            )
        return Chain.of(
            basis.frame,
            Layer(arrays["mean"], arrays["scale"], arrays["beta"], 1.0, arrays["intercept"]),
        )

    def predict(self, model: Model) -> Any:
        shift = model.tally.basis.arrays["target_shift"]
        centred = dataclasses.replace(
            model, arrays=model.arrays | {"intercept": model.arrays["intercept"] - shift}
        )
        return Prediction(self.scores(centred), shift)

    def transform(self, model: Model) -> Any:
        raise UsageError(f"{self.name} predicts and does not reduce; use predict.")

    inverse = reconstruct = transform


def hidden_stage(basis: Basis) -> Stage | None:
    return Stage.of(basis.encoder, basis.frame) if basis.encoder else None
