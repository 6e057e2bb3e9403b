"""ssrp: layers of semi-random projection, each followed by a sigmoid."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.tasks import SumStep
from streamelm.errors import UsageError
from streamelm.methods.base import Method, Passes, Sample
from streamelm.methods.chains import Chain, Project
from streamelm.methods.srp import SRPSettings, srp_layer, srp_like
from streamelm.model.layers import Layer
from streamelm.model.state import FitContext, FitState, Model, Solution
from streamelm.stats.products import Statistics

MOST_LAYERS = 12
_PARTS = ("mean", "scale", "weights")  # of each layer, as they are frozen


@dataclass(eq=False, repr=False)
class StackedSettings(SRPSettings):
    n_components: int | None = None  # the last layer's width; None: where the widths settle
    _: KW_ONLY
    m: int | None = None
    layers: int | None = None


class StackedSRP(Method):
    """Its own pass is that of the first layer."""

    Settings = StackedSettings
    settings: StackedSettings

    def _widths(self, data: Dataset) -> list[int]:
        settings, last = self.settings, self.settings.n_components
        m = settings.m or (math.ceil(math.sqrt(last)) if last else 4)
        widths = [m * math.isqrt(data.n_features)]
        while len(widths) < (settings.layers or MOST_LAYERS):
            if (following := m * math.isqrt(widths[-1])) == widths[-1] and not settings.layers:
                break
            widths.append(following)
        return [*widths[:-1], last or widths[-1]]

    def _first(self, data: Dataset) -> Method:
        return srp_like(self.settings, n_components=self._widths(data)[0])

    def cost(self, data: Dataset) -> Cost:
        return self._first(data).cost(data)

    def least_passes(self, data: Dataset) -> int:
        return len(self._widths(data))

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        return self._first(passes.data).prepare(scale, sample, passes)

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> SumStep[Statistics]:
        return self._first(data).step(context, origin, sample, data)

    def finish(self, state: FitState, passes: Passes) -> FitState:
        layers, size = [srp_layer(state)], self.settings.subset_size
        for width in self._widths(passes.data)[1:]:
            data = Project.after(passes.data, Chain.of(state.standardizer, *layers))
            srp = srp_like(
                self.settings,
                n_components=width,
                scale="global",
                subset_size=size and min(size, data.n_features),
                random_state=self.settings.random_state + len(layers),
            )
            layers.append(srp_layer(passes.fit(srp, data)))
        frozen = {
            f"{part}_{i}": getattr(layer, part) for i, layer in enumerate(layers) for part in _PARTS
        }
        return state.replace(
            context=replace(state.context, frozen=frozen),
            sums=Statistics(state.sums.columns),
            is_additive=False,
        )

    def _layers(self, state: FitState) -> list[Layer]:
        frozen = state.context.frozen
        parts = (
            [frozen[f"{part}_{i}"] for part in _PARTS] for i in range(len(frozen) // len(_PARTS))
        )
        return [
            Layer(
                np.asarray(mean),
                np.asarray(scale),
                weights,
                gain=1.0,
                bias=np.zeros(weights.shape[1]),
                activation="sigmoid",
            )
            for mean, scale, weights in parts
        ]

    def resize(self, state: FitState) -> FitState:
        raise UsageError(
            "Each layer of ssrp is fitted to the one before, so a change needs a new fit."
        )

    def solve(self, state: FitState) -> Solution:
        widths = [len(layer.bias) for layer in self._layers(state)]
        return Solution(
            mean=state.scaling.mean,
            scale=state.scaling.scale,
            metrics={"L": widths[-1], "widths": widths},
        )

    def transform(self, model: Model) -> Chain:
        return Chain.of(model.standardizer, *self._layers(model))
