"""Map steps that turn a network's scores into what `predict` gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.engine.plan import Cost
from streamelm.io.source import Source
from streamelm.methods.layers import Chain


@dataclass(frozen=True, eq=False)
class Prediction:
    """The targets' offset is added in float64, so that it takes no digits from the scores."""

    scores: Chain
    shift: np.ndarray
    dtype = np.dtype(np.float64)

    @property
    def width(self) -> int:
        return self.scores.width

    def cost(self, source: Source) -> Cost:
        return self.scores.cost(source)

    def bind(self, arithmetic: Arithmetic) -> Callable[[Any], np.ndarray]:
        score = self.scores.bind(arithmetic)
        return lambda values: score(values) + self.shift


@dataclass(frozen=True, eq=False)
class Decision:
    """The class with the highest score."""

    scores: Chain
    classes: np.ndarray
    width = 1

    @property
    def dtype(self) -> np.dtype:
        return self.classes.dtype

    def cost(self, source: Source) -> Cost:
        return self.scores.cost(source)

    def bind(self, arithmetic: Arithmetic) -> Callable[[Any], np.ndarray]:
        score = self.scores.bind(arithmetic)
        return lambda values: self.classes[score(values).argmax(1), None]
