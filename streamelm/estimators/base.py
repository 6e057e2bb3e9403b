"""What all estimators share."""

import dataclasses
import numbers
import os
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from streamelm.encoder import Layer
from streamelm.engine.engine import Engine
from streamelm.engine.reading import is_finite
from streamelm.engine.sampling import sample_size
from streamelm.errors import StreamelmError, StreamelmWarning, UsageError
from streamelm.estimators.fitted import Fitted
from streamelm.estimators.inputs import as_source
from streamelm.io.dask_source import DaskSource
from streamelm.io.grid import GridSource
from streamelm.io.opening import concatenated
from streamelm.io.outputs import Output
from streamelm.io.source import Elsewhere, Layout, Source
from streamelm.jobs import fitting
from streamelm.jobs.matching import labelled_for
from streamelm.methods.base import Method
from streamelm.methods.table import METHODS, method_of
from streamelm.model import Model, Tally
from streamelm.model_file import is_model, write_model
from streamelm.quality.measures import by_size
from streamelm.settings import METHOD_SETTINGS, RunSettings, method_settings

PathLike = str | os.PathLike
FEW_CELLS = 1 << 22  # an array this small is mapped at once, with no plan


@dataclass(eq=False, repr=False)
class Estimator(RunSettings, BaseEstimator):
    method: ClassVar[str]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _chosen(self) -> dict[str, Any]:
        names = vars(METHOD_SETTINGS[self.method]())
        return {name: getattr(self, name) for name in names}

    def _method(self) -> Method:
        chosen = self._chosen()
        if not isinstance(chosen["random_state"], numbers.Integral):
            chosen["random_state"] = check_random_state(chosen["random_state"]).randint(2**31 - 1)
        return METHODS[self.method](method_settings(self.method, chosen))

    def _with_own_settings(self, tally: Tally) -> Tally:
        chosen = self._chosen()
        del chosen["random_state"]  # the weights are drawn already
        return fitting.with_settings(tally, chosen)

    def _run_settings(self) -> RunSettings:
        """For anything but a fit's own passes, which alone have checkpoints."""
        return dataclasses.replace(RunSettings.of(self), checkpoint=None)

    def _keep(self, start: Model | Tally) -> Self:
        self._state = Fitted(start, self._run_settings())
        return self

    def _warn_of(self, tally: Tally) -> None:
        for note in tally.notes:
            warnings.warn(note, StreamelmWarning, stacklevel=3)

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self._state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _check_width(self, source: Source) -> None:
        """In scikit-learn's words, which its users and its checks expect."""
        if source.width != self.n_features_in_:
            raise StreamelmError(
                f"X has {source.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _labelled(self, X: Any, y: Any, like: Layout | None) -> Source:
        """A reducer ignores y, unless it names a column to keep out of the data."""
        return as_source(X, y if isinstance(y, str) else None, like)

    def fit(self, X: Any, y: Any = None, *, encoder_from: Any = None, reducer: Any = None) -> Self:
        """Fit to an array, a path or anything else that `streamelm.open_data` takes.

        With `encoder_from`, use that model's encoder, so that the two can be merged. A classifier
        or regressor puts a fitted `reducer` in front of itself, and keeps it.
        """
        front = encoder_from or reducer
        if front is not None and not isinstance(front, Estimator):
            raise TypeError("encoder_from and reducer take a fitted estimator; see streamelm.load.")
        method, source = self._method(), self._labelled(X, y, front and front._fitted.layout)
        with Engine(self) as engine:
            if encoder_from is None:
                tally = fitting.fit(method, source, engine, reducer and reducer._fitted.model)
            else:
                other = fitting.same_method(encoder_from._fitted.tally, self.method)
                tally = fitting.fit_like(self._with_own_settings(other), source, engine)
            self._keep(fitting.solve(tally))
        self._warn_of(tally)
        return self

    @available_if(lambda self: METHODS[self.method].is_additive)
    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add rows. The solve waits until a result is asked for.

        Until a sample's worth (4,096 rows) has come, the rows are kept and the encoder follows
        them; then it is frozen. `classes` is not needed: a class may first appear at any time.
        """
        if getattr(self, "class_weight", None) == "balanced":
            raise UsageError("Balanced weights need all labels at once; give partial_fit a dict.")
        is_fitted, method = self.__sklearn_is_fitted__(), self._method()
        like = self._state.layout if is_fitted else None
        source = self._labelled(X, y, like)
        if is_fitted:
            self._check_width(source)
        kept = self._state.kept_rows if is_fitted else []
        with Engine(self) as engine:
            if is_fitted and not kept:
                tally = fitting.update(self._with_own_settings(self._state.tally), source, engine)
            elif (whole := concatenated([*kept, source])).rows >= sample_size(source):
                tally = fitting.fit(method, whole, engine, is_partial=True)
            else:
                method.cost(labelled_for(method, whole))
                state = Fitted(
                    (method, [*kept, copy := _copied(source, method)]), self._run_settings()
                )
                values = copy.read(0, copy.rows)
                if not is_finite(values.data if copy.is_sparse else values):
                    state.tally  # noqa: B018 (so that this batch is refused now, if it is to be)
                self._state = state
                return self
        self._warn_of(tally)
        return self._keep(tally)

    def refit(self, **changes: Any) -> Self:
        """A new estimator, solved from this one's sums with another C or a smaller L."""
        tally = fitting.with_settings(self._fitted.tally, changes)
        return clone(self).set_params(**changes)._keep(tally)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model file. An older model there is replaced; anything else needs `overwrite`."""
        model, name = self._fitted.model, os.fspath(path)
        if self._fitted.kept_rows:
            note = f"The saved encoder is frozen on {model.tally.rows:,} rows, which is few."
            warnings.warn(note, StreamelmWarning, stacklevel=2)
        with Output(name, overwrite or is_model(name)).file() as file:
            write_model(model, file)

    def summary(self) -> dict[str, Any]:
        """What `streamelm info` prints."""
        return self._fitted.model.summary()

    def _array(self, name: str) -> Any:
        return self._part(self._fitted.model.arrays, name)

    def _figure(self, name: str) -> Any:
        return self._part(self._fitted.model.figures, name)

    def _part(self, parts: dict[str, Any], name: str) -> Any:
        if name not in parts:
            raise AttributeError(f"{type(self).__name__} has no {name}.")
        return parts[name]

    def _apply(self, action: str, X: Any, out: PathLike | None, overwrite: bool) -> Any:
        mapping = self._fitted.mapping(action)
        is_here = out is None and self.device == "cpu" and self.workers is None
        if is_here and mapping.takes_at_once(X) and X.size <= FEW_CELLS and is_finite(X):
            return mapping.few_rows(X, self.precision)
        source = as_source(X, like=None if action == "inverse" else self._fitted.layout)
        if action != "inverse":
            self._check_width(source)
        if out is None and isinstance(getattr(source, "inner", source), DaskSource):
            return mapping.lazily(source, self._run_settings(), self.missing)
        output = None if out is None else Output(os.fspath(out), overwrite, source.locations)
        with Engine(self._run_settings()) as engine:
            result = mapping.run(source, engine, output, self.missing)
        return result if out is None else out

    @property
    def n_features_in_(self) -> int:
        return self._fitted.layout.full_width

    @property
    def feature_names_in_(self) -> np.ndarray:
        layout = self._fitted.layout
        if not layout.columns or len(layout.columns) != layout.full_width:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(layout.columns, object)

    @property
    def kept_columns_(self) -> np.ndarray:
        """The numbers of the columns that are not always missing; the other arrays are for these."""
        return self._fitted.tally.layout.kept

    @property
    def n_samples_seen_(self) -> int:
        return self._fitted.tally.rows

    @property
    def mean_(self) -> np.ndarray:
        return self._array("mean")

    @property
    def scale_(self) -> np.ndarray:
        return self._array("scale")


def _copied(source: Source, method: Method) -> Source:
    """The caller may use its arrays again for the next batch."""
    values, copy = source.read(0, source.rows).copy(), Elsewhere(source)
    copy.is_in_memory = True
    if source.labels and method.uses_labels:
        held = source.labels.source
        labels = GridSource(held.read(0, held.rows).reshape(-1, *held.layout.row_shape).copy(), "y")
        copy.labels = source.labels._replace(source=labels)
    return copy.holding(values, 0)


@dataclass(eq=False, repr=False)
class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Results come back as an array, as a lazy dask array for one of those, or in `out`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def transform(self, X: Any, *, out: PathLike | None = None, overwrite: bool = False) -> Any:
        """The reduced rows. `out` names a zarr array, or a .npy file by its suffix."""
        return self._apply("transform", X, out, overwrite)

    @available_if(lambda self: self.method != "ssrp")
    def inverse_transform(
        self, X: Any, *, out: PathLike | None = None, overwrite: bool = False
    ) -> Any:
        """The least-squares way back from reduced rows, in the input's shape and units."""
        return self._apply("inverse", X, out, overwrite)

    def by_size(self) -> list[dict[str, Any]]:
        """The training error with fewer components, from the stored sums."""
        return by_size(self._fitted.model)

    @property
    def components_(self) -> Any:
        return self._array("components")

    @property
    def _n_features_out(self) -> int:
        return self._fitted.mapping("transform").step.width

    @property
    def nmse_(self) -> float:
        return self._figure("nmse")

    @property
    def explained_(self) -> float:
        return self._figure("explained")


@dataclass(eq=False, repr=False)
class HasEncoder(Estimator):
    @property
    def encoder_(self) -> Layer | None:
        """H = g((x − mean) / scale @ weights + bias); None where there is no hidden layer."""
        tally = self._fitted.tally
        return method_of(tally).encoder(tally)
