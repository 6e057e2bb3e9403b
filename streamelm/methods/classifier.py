"""elm-classifier and pc-elm: a regressor whose targets are ±1 for each class."""

from dataclasses import dataclass, replace

import numpy as np

from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.errors import UsageError, listed
from streamelm.matrices import Matrix
from streamelm.methods.base import Passes, Sample
from streamelm.methods.classes import classes_of
from streamelm.methods.networks import NetworkStep
from streamelm.methods.regressor import Prediction, Regressor, RegressorSettings
from streamelm.methods.srp import SubsetSettings, srp_layer, srp_like
from streamelm.methods.weights import BIAS_SPREAD
from streamelm.model.state import FitContext, FitState, Model, Solution
from streamelm.options import RADIAL_ACTIVATIONS
from streamelm.stats.products import CrossProducts, HiddenRows


@dataclass(eq=False, repr=False, kw_only=True)
class ClassifierSettings(RegressorSettings):
    class_weight: str | dict | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class PCELMSettings(ClassifierSettings, SubsetSettings):
    pass


def _named_weights(given: str | dict[str, float]) -> dict[str, float]:
    try:
        pairs = (
            given.items()
            if isinstance(given, dict)
            else (item.rsplit("=", 1) for item in given.split(","))
        )
        weights = {_label_text(name.strip()): float(weight) for name, weight in pairs}
    except ValueError:
        weights = {}
    if not weights or not all(0 <= weight < np.inf for weight in weights.values()):
        raise UsageError(
            f"`--class-weight` must be balanced, or a list such as cat=1,dog=5, not {given}."
        )
    return weights


def _label_text(label: object) -> str:
    return str(label).removesuffix(".0")


def _class_texts(data: Dataset) -> list[str]:
    return [_label_text(name) for name in classes_of(data).names.tolist()]


def _frozen_weights(context: FitContext) -> dict[str, float]:
    names, weights = (np.asarray(context.frozen[key]).tolist() for key in ("weighted", "weights"))
    return dict(zip(names, weights, strict=True))


class Classifier(Regressor):
    Settings = ClassifierSettings
    settings: ClassifierSettings

    def _n_outputs(self, data: Dataset) -> int:
        return len(classes_of(data).names)

    def _class_weights(self, data: Dataset) -> dict[str, Matrix]:
        """They are frozen with the encoder, since they are inside the sums."""
        counts, asked = classes_of(data).counts, self.settings.class_weight
        if asked == "balanced":
            weights = dict(zip(_class_texts(data), counts.mean() / counts, strict=True))
        else:
            weights = _named_weights(asked) if asked else {}
        return {
            "weighted": np.array(list(weights), str),
            "weights": np.array(list(weights.values())),
        }

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        return replace(
            super().prepare(scale, sample, passes), frozen=self._class_weights(passes.data)
        )

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> NetworkStep:
        known = _frozen_weights(context)
        weights = np.array([known.get(name, 1.0) for name in _class_texts(data)])
        plus_or_minus_one = Standardizer(np.full(len(weights), -1.0), np.full(len(weights), 2.0))
        step = self._step(context, origin, data, plus_or_minus_one)
        return replace(step, classes=classes_of(data), class_weights=weights)

    def finish(self, state: FitState, passes: Passes) -> FitState:
        if unseen := sorted(_frozen_weights(state.context).keys() - {*_class_texts(passes.data)}):
            return state.with_notes(
                f"There is a class weight for {listed(unseen)}, but no such row here."
            )
        return state

    def _has_intercept(self, sums: CrossProducts | HiddenRows) -> bool:
        return self._is_linear

    def solve(self, state: FitState) -> Solution:
        solution = super().solve(state)
        del solution.metrics["explained"]  # of the ±1 targets, which says little
        return replace(solution, target_mean=None)

    def predict(self, model: Model) -> Prediction:
        return Prediction(self._scores(model), classes=model.classes)


class PCELM(Classifier):
    """Zhao and Mao's partially connected ELM: its input weights come from SRP."""

    Settings = PCELMSettings
    settings: PCELMSettings
    solve_settings = ("n_components", "C")  # η shaped the encoder

    def least_passes(self, data: Dataset) -> int:
        return 2

    def cost(self, data: Dataset) -> Cost:
        if self.settings.activation in ("linear", *RADIAL_ACTIVATIONS):
            raise UsageError(
                "pc-elm has additive nodes, so it cannot take "
                f"`--activation {self.settings.activation}`."
            )
        srp_like(self.settings).cost(data)
        return replace(
            super().cost(data),
            shared_bytes=16 * self.settings.n_components * int(np.sqrt(data.n_features)),
        )

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        first = passes.fit(srp_like(self.settings), passes.data)
        rng = np.random.default_rng([self.settings.random_state, 2])
        bias = BIAS_SPREAD * rng.standard_normal(self.settings.n_components)
        encoder = replace(srp_layer(first), bias=bias, activation=self.settings.activation)
        return FitContext(
            first.context.scale, first.moments, encoder, self._class_weights(passes.data)
        )
