"""elm-classifier and pc-elm: a regressor whose targets are ±1 for each class."""

import dataclasses
from typing import Any

import numpy as np

from streamelm import encoder
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.errors import UsageError
from streamelm.io.request import listed
from streamelm.io.source import Source
from streamelm.methods.classes import classes_of
from streamelm.methods.network_sums import NetworkStep
from streamelm.methods.predictions import Decision
from streamelm.methods.regressor import BIAS_SPREAD, Regressor, hidden_stage
from streamelm.methods.srp import SRP, srp_layer
from streamelm.model import Basis, Model, Tally


def _named_weights(text: str | dict[str, float]) -> dict[str, float]:
    try:
        pairs = (
            text.items()
            if isinstance(text, dict)
            else (item.rsplit("=", 1) for item in text.split(","))
        )
        weights = {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        weights = {}
    if not weights or not all(0 <= weight < np.inf for weight in weights.values()):
        raise UsageError(
            f"--class-weight must be balanced, or a list such as cat=1,dog=5, not {text}."
        )
    return weights


def _label_text(label: Any) -> str:
    return str(label).removesuffix(".0")


class Classifier(Regressor):
    name = "elm-classifier"

    def _outputs(self, source: Source) -> int:
        return len(self.classes(source))

    def classes(self, source: Source) -> np.ndarray:
        return classes_of(source).names

    def _target_arrays(self, sample: Batch) -> dict[str, np.ndarray]:
        return self._weights

    def _weigh(self, source: Source) -> None:
        """The weights are frozen with the encoder, since they are inside the sums."""
        classes, asked = classes_of(source), self.settings.class_weight
        names = [_label_text(name) for name in classes.names.tolist()]
        if asked == "balanced":
            weights = dict(zip(names, classes.counts.mean() / classes.counts, strict=True))
        else:
            weights = {_label_text(k): v for k, v in _named_weights(asked).items()} if asked else {}
        self._weights = {
            "weighted": np.array(list(weights), str),
            "weights": np.array(list(weights.values())),
        }

    def fit(self, source: Source, engine: Engine) -> Tally:
        self._weigh(source)
        return super().fit(source, engine)

    def tally(self, basis: Basis, source: Source, engine: Engine, *, double: bool = False) -> Tally:
        tally = super().tally(basis, source, engine, double=double)
        unseen = set(basis.arrays["weighted"].tolist()) - set(
            map(_label_text, self.classes(source).tolist())
        )
        note = f"There is a class weight for {listed(sorted(unseen))}, but no such row here."
        return dataclasses.replace(tally, notes=tally.notes + (note,) * bool(unseen))

    def step(self, basis: Basis, source: Source) -> NetworkStep:
        classes, known = (
            classes_of(source),
            dict(zip(basis.arrays["weighted"].tolist(), basis.arrays["weights"], strict=True)),
        )
        weights = np.array([known.get(_label_text(name), 1.0) for name in classes.names.tolist()])
        return NetworkStep(
            basis.frame, hidden_stage(basis), self._keeps_rows(source), classes, weights
        )

    def _has_intercept(self, basis: Basis) -> bool:
        return self._is_linear

    def solve(self, tally: Tally) -> Model:
        model = super().solve(tally)
        del model.figures["explained"]  # of the ±1 targets, which says little
        return model

    def predict(self, model: Model) -> Decision:
        assert model.tally.classes is not None
        return Decision(self.scores(model), model.tally.classes)


class PCELM(Classifier):
    """Zhao and Mao's partially connected ELM: its input weights come from SRP."""

    name = "pc-elm"
    follows_drift = False
    passes = 2

    def cost(self, source: Source) -> Cost:
        if self.settings.activation in ("linear", *encoder.RADIAL):
            raise UsageError(
                f"pc-elm has additive nodes, so it cannot take --activation {self.settings.activation}."
            )
        SRP(self.settings).cost(source)
        sparse = 16 * self.settings.n_components * int(np.sqrt(source.width))
        return dataclasses.replace(super().cost(source), shared_bytes=sparse)

    def fit(self, source: Source, engine: Engine) -> Tally:
        self._weigh(source)
        settings = self.settings
        layer, first = srp_layer(
            settings, settings.n_components, settings.activation, source, engine
        )
        bias = BIAS_SPREAD * np.random.default_rng([settings.random_state, 2]).standard_normal(
            len(layer.bias)
        )
        layer = dataclasses.replace(layer, bias=bias)
        moments, scale = first.moments, first.basis.scale
        return self.tally(
            Basis(scale, moments, moments.frame(scale), layer, self._weights), source, engine
        )
