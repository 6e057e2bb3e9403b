"""ssrp: layers of semi-random projection, each followed by a sigmoid."""

import dataclasses
import math
from typing import Any

import numpy as np

from streamelm.encoder import Layer
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.methods.base import Method, input_frame
from streamelm.methods.layers import Chain
from streamelm.methods.reduced import Reduced
from streamelm.methods.srp import SRP, srp_layer
from streamelm.model import Model, Tally

MOST_LAYERS = 12


class StackedSRP(Method):
    name = "ssrp"
    uses_labels = True
    is_additive = False

    def _widths(self, width: int) -> list[int]:
        settings, last = self.settings, self.settings.n_components
        m = settings.m or (math.ceil(math.sqrt(last)) if last else 4)
        widths = [m * math.isqrt(width)]
        while len(widths) < (settings.layers or MOST_LAYERS):
            if (following := m * math.isqrt(widths[-1])) == widths[-1] and not settings.layers:
                break
            widths.append(following)
        return [*widths[:-1], last or widths[-1]]

    def cost(self, source: Source) -> Cost:
        widths = self._widths(source.width)
        self.passes = len(widths)
        return SRP(dataclasses.replace(self.settings, n_components=widths[0])).cost(source)

    def fit(self, source: Source, engine: Engine) -> Tally:
        layers: list[Layer] = []
        tallies: list[Tally] = []
        settings = self.settings
        for i, width in enumerate(self._widths(source.width)):
            rows = Reduced(source, Chain.of(tallies[0].basis.frame, *layers)) if layers else source
            if i:
                size = settings.subset_size and min(settings.subset_size, rows.width)
                settings = dataclasses.replace(
                    settings,
                    scale="global",
                    subset_size=size,
                    random_state=self.settings.random_state + i,
                )
            layer, tally = srp_layer(settings, width, "sigmoid", rows, engine)
            layers.append(layer)
            tallies.append(tally)
        arrays = {
            f"{name}_{i}": value
            for i, layer in enumerate(layers)
            for name, value in (
                ("mean", layer.mean),
                ("scale", layer.scale),
                ("weights", layer.weights),
            )
        }
        basis = dataclasses.replace(tallies[0].basis, arrays=arrays)
        return dataclasses.replace(
            tallies[0], method=self.name, settings=self.settings, basis=basis, is_additive=False
        )

    def layers(self, tally: Tally) -> list[Layer]:
        frozen = tally.basis.arrays
        parts = [
            [frozen[f"{name}_{i}"] for name in ("mean", "scale", "weights")]
            for i in range(len(frozen) // 3)
        ]
        return [
            Layer(mean, scale, weights, 1.0, np.zeros(weights.shape[1]), "sigmoid")
            for mean, scale, weights in parts
        ]

    def resized(self, tally: Tally) -> Tally:
        raise UsageError(
            "Each layer of ssrp is fitted to the one before, so a change needs a new fit."
        )

    def solve(self, tally: Tally) -> Model:
        widths = [len(layer.bias) for layer in self.layers(tally)]
        mean, scale = tally.moments.scaling(tally.basis.scale)
        return Model(tally, {"mean": mean, "scale": scale}, {"L": widths[-1], "widths": widths})

    def transform(self, model: Model) -> Chain:
        return Chain.of(input_frame(model), *self.layers(model.tally))

    def inverse(self, model: Model) -> Any:
        raise UsageError("ssrp is a stack of sigmoids, which has no least-squares way back.")
