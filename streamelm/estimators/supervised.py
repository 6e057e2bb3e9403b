"""The estimators that need labels. `y` is an array, a path, or the name of an array or column."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import column_or_1d

from streamelm import settings
from streamelm.errors import UsageError
from streamelm.estimators.base import Estimator, HasEncoder, PathLike, Reducer
from streamelm.estimators.inputs import as_source
from streamelm.io.objects import library_of
from streamelm.io.source import Layout, Source


@dataclass(eq=False, repr=False)
class _Supervised(Estimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _labelled(self, X: Any, y: Any, like: Layout | None) -> Source:
        if not (y is None or isinstance(y, str | os.PathLike) or library_of(y) in ("zarr", "h5py")):
            y = np.asarray(y)
            if y.shape[1:] == (1,) and not isinstance(self, RegressorMixin):
                y = column_or_1d(y, warn=True)
        source = as_source(X, y, like)
        if not source.labels:
            raise UsageError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return source


@dataclass(eq=False, repr=False)
class SRP(settings.SRPSettings, _Supervised, Reducer):
    """Zhao and Mao's semi-random projection. `components_` is a CSR array."""

    method = "srp"


@dataclass(eq=False, repr=False)
class StackedSRP(settings.StackedSettings, _Supervised, Reducer):
    """SRP layers, each followed by a sigmoid."""

    method = "ssrp"


@dataclass(eq=False, repr=False)
class _Network(HasEncoder, _Supervised):
    def predict(self, X: Any, *, out: PathLike | None = None, overwrite: bool = False) -> Any:
        return self._apply("predict", X, out, overwrite)

    def _scored(self, metric: Any, X: Any, y: Any, sample_weight: Any) -> float:
        """Rows that `missing="drop"` passed over do not count."""
        predicted = np.asarray(self.predict(X))
        is_missing = predicted == "" if predicted.dtype.kind == "U" else np.isnan(predicted)
        kept = ~is_missing.reshape(len(predicted), -1).any(1)
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        return metric(np.asarray(y)[kept], predicted[kept], sample_weight=weights)

    @property
    def beta_(self) -> np.ndarray:
        """The output weights: the scores are H @ beta_ + intercept_."""
        return self._array("beta")

    @property
    def intercept_(self) -> np.ndarray:
        return self._array("intercept")

    @property
    def C_(self) -> float:
        """The C that was given or chosen."""
        return self._figure("C")


@dataclass(eq=False, repr=False)
class ELMRegressor(settings.RegressorSettings, RegressorMixin, _Network):
    """An extreme learning machine for one or several targets; with linear nodes, streaming ridge."""

    method = "elm-regressor"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._scored(r2_score, X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(eq=False, repr=False)
class _Classifier(ClassifierMixin, _Network):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._scored(accuracy_score, X, y, sample_weight)

    def decision_function(self, X: Any) -> Any:
        """A score for each class; for two classes, one that is positive for the second."""
        scores = self._apply("scores", X, None, False)
        return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores

    @property
    def classes_(self) -> Any:
        return self._fitted.tally.classes


@dataclass(eq=False, repr=False)
class ELMClassifier(settings.ClassifierSettings, _Classifier):
    """An extreme learning machine with targets of ±1; with linear nodes, a linear probe."""

    method = "elm-classifier"


@dataclass(eq=False, repr=False)
class PCELMClassifier(settings.PCELMSettings, _Classifier):
    """Zhao and Mao's partially connected ELM, whose input weights come from SRP."""

    method = "pc-elm"
