"""What all estimators share: fitting, saving, and applying a model to rows."""

import dataclasses
import numbers
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_random_state

from streamelm.data.alignment import WidthError
from streamelm.data.dataset import Dataset
from streamelm.data.locations import Location, PathLike
from streamelm.data.opening import is_path, join_inputs, open_like
from streamelm.data.readers.libraries import library_of
from streamelm.data.readers.sliceable import is_sliceable
from streamelm.data.schema import Schema
from streamelm.data.writers.outputs import Output
from streamelm.engine.engine import Engine
from streamelm.engine.sampling import sample_size
from streamelm.errors import StreamelmError, StreamelmWarning, UsageError, for_python
from streamelm.estimators import labelled
from streamelm.estimators.fitted import Fitted, places_of, with_rows_of
from streamelm.estimators.signature import ClassSignature
from streamelm.jobs.apply import AS_USUAL, Form
from streamelm.jobs.describe import describe_model, notes_on
from streamelm.jobs.fit import FitJob, refit_changes, solve, with_settings
from streamelm.jobs.prepare import labelled_for, without_absent_rows
from streamelm.jobs.update import update
from streamelm.matrices import is_finite, stored_values
from streamelm.methods.registry import METHODS, Trait, method_of, settings_of
from streamelm.model.file import is_model, write_model
from streamelm.model.layers import Layer
from streamelm.model.state import Solution
from streamelm.settings import RunSettings, checked, setting_names

# Whatever `open_data` takes or returns. Most of these types belong to optional libraries.
type Data = Any

ESTIMATORS: dict[str, type[Estimator]] = {}  # by method; each class that names one joins it


def _is_ready(data: Data) -> bool:
    """Whether the data can be read in pieces as it is, and must not be turned into one array."""
    if isinstance(data, np.ndarray) or library_of(data) == "scipy":
        return data.ndim > 1 and 0 not in data.shape and data.dtype.kind in "biuf"
    if library_of(data) == "pandas":
        return data.ndim == 2
    if not library_of(data) and is_sliceable(data):
        return len(data.shape) > 1
    return is_path(data) or bool(library_of(data)) or isinstance(data, Dataset | Iterator)


def as_dataset(data: Data, labels: Data = None, like: Schema | None = None) -> Dataset:
    if not _is_ready(data):  # a list, say; or something that gets scikit-learn's usual error
        is_masked_list = isinstance(data, list | tuple) and any(
            hasattr(row, "filled") for row in data
        )
        data = (
            np.ma.stack(data)
            if is_masked_list
            else check_array(data, accept_sparse="csr", ensure_all_finite=False, allow_nd=True)
        )
    return open_like(data, like, labels)


@dataclass(eq=False, repr=False)
class Estimator(RunSettings, BaseEstimator):
    """A subclass also inherits its method's settings, last, so that they come first."""

    method: ClassVar[str]
    __signature__ = ClassSignature()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "method" in vars(cls):
            ESTIMATORS.setdefault(cls.method, cls)

    def __sklearn_tags__(self) -> Tags:
        tags, traits = super().__sklearn_tags__(), METHODS[self.method].traits
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.positive_only = Trait.NONNEGATIVE in traits and self.scale != "minmax"
        tags.target_tags.required = Trait.LABELS in traits
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_clone__(self) -> Self:
        """A dask Client is shared, since it cannot be copied."""
        scheduler, self.scheduler = self.scheduler, None
        try:
            return super().__sklearn_clone__().set_params(scheduler=scheduler)
        finally:
            self.scheduler = scheduler

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self._state

    @property
    def _solution(self) -> Solution:
        return self._fitted.model.solution

    def _settings(self, *, has_weights: bool) -> dict[str, Any]:
        """The method's own. Where the weights are drawn already, the seed has no say."""
        given = {name: getattr(self, name) for name in settings_of(self.method)}
        if has_weights:
            del given["random_state"]
        elif not isinstance(given["random_state"], numbers.Integral):
            given["random_state"] = check_random_state(given["random_state"]).randint(2**31 - 1)
        return given

    def _run_settings(self) -> RunSettings:
        """For anything but a fit's own passes, which alone have checkpoints."""
        return dataclasses.replace(checked(RunSettings, self), checkpoint=None)

    def _keep(self, fitted: Fitted) -> Self:
        self._state = fitted
        return self

    def _warn_of(self, notes: Sequence[str]) -> None:
        for note in notes:
            warnings.warn(for_python(note), StreamelmWarning, stacklevel=3)

    def _labels(self, y: Data) -> Data:
        """A reducer ignores y, unless it names a column to keep out of the data."""
        return y if isinstance(y, str) else None

    def _open(self, X: Data, y: Data, like: Schema | None) -> Dataset:
        try:
            return as_dataset(X, y, like)
        except (
            WidthError
        ) as error:  # in scikit-learn's words, which its users and its checks expect
            if like is None:
                raise
            raise StreamelmError(
                f"X has {error.args[1]} features, but {type(self).__name__} is expecting "
                f"{like.n_features} features as input."
            ) from None

    def _open_to_fit(self, X: Data, y: Data, like: Schema | None) -> Dataset:
        data = self._open(X, self._labels(y), like)
        if Trait.LABELS in METHODS[self.method].traits and not data.labels:
            raise UsageError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return data

    def fit(
        self,
        X: Data,
        y: Data = None,
        *,
        encoder_from: Estimator | None = None,
        reducer: Estimator | None = None,
    ) -> Self:
        """Fit the model, reading the rows a block at a time.

        Parameters
        ----------
        X : array-like, path or Dataset
            The rows: anything that `open_data` takes or returns.
        y : array-like, path or str, optional
            The labels, or the name of an array or column in `X`. A method that needs none only
            keeps such a column out of the data.
        encoder_from : estimator, optional
            A fitted one whose encoder to use, so that the two can be merged.
        reducer : estimator, optional
            A fitted reducer that a classifier or regressor puts in front of itself, and keeps.

        Returns
        -------
        Self
            This estimator.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.SELMAE(3).fit(x).components_.shape
        (3, 6)
        """
        if not all(isinstance(front, Estimator | None) for front in (encoder_from, reducer)):
            raise TypeError("encoder_from and reducer take a fitted estimator; see streamelm.load.")
        job = FitJob.of(
            self.method,
            self._settings(has_weights=encoder_from is not None),
            encoder_from and encoder_from._fitted.state,
            reducer and reducer._fitted.model,
        )
        data = self._open_to_fit(X, y, job.schema)
        with Engine(self) as engine:
            model = solve(job.run(data, engine))
        self._keep(Fitted(model, self._run_settings(), places_of(data)))
        self._warn_of(notes_on(model))
        return self

    def refit(self, **changes: Any) -> Self:
        """Solve again from the stored sums, reading no data.

        Parameters
        ----------
        **changes : dict
            New values of `n_components`, `n_hidden`, `C`, `orthonormal`, `whiten`, `eta`,
            `project` or `normalize`. An ELM auto-encoder keeps all its nodes for fewer outputs,
            unless `n_hidden` is given too.

        Returns
        -------
        Self
            A new estimator. This one is left as it is.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.PCA(2).fit(x).refit(n_components=4).n_components_
        4
        """
        changes = refit_changes(self._fitted.state, changes)
        own = {
            name: value for name, value in changes.items() if name not in setting_names(RunSettings)
        }
        state, new = with_settings(self._fitted.state, own), clone(self).set_params(**changes)
        return new._keep(Fitted(state, new._run_settings(), self._fitted.places))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model file, which `load` and the commands read.

        Parameters
        ----------
        path : path or URL
            An older model there is replaced. An input never is.
        overwrite : bool, default=False
            Also replace a file that is not a model.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.PCA(2).fit(x).save("model.npz")
        """
        model = self._fitted.model
        model.check_not_fitted_on(Location.parse(path))
        if self._fitted.kept_rows and model.context.encoder:
            note = f"The saved encoder is frozen on {model.n_rows:,} rows, which is few."
            warnings.warn(note, StreamelmWarning, stacklevel=2)
        with Output(path, overwrite or is_model(path), self._fitted.places).file() as file:
            write_model(model, file)

    def summary(self) -> dict[str, Any]:
        """Describe the model.

        Returns
        -------
        dict
            What `streamelm info --json` prints: the settings, the training error and the notes.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.PCA(2).fit(x).summary()["rows"]
        200
        """
        return describe_model(self._fitted.model)

    def _apply(
        self,
        action: str,
        X: Data,
        out: PathLike | None = None,
        overwrite: bool = False,
        form: Form = AS_USUAL,
    ) -> Data:
        applier = self._fitted.applier(action)
        if out is None and form.keep:
            raise UsageError("An array cannot carry `--keep`; give `--out` too.")
        if out is None and self.device == "cpu" and self.workers is None and form.dtype is None:
            result = applier.at_once(X, self.precision, self.missing)
            if result is not None:
                return result
        data = self._open(X, None, applier.schema)
        is_named = action == "transform" and library_of(X) != "pandas" and self._gives_pandas()
        if out is None and data.source.lazy() is not None and not is_named:
            return applier.lazily(data, self._run_settings(), self.missing, form)
        with Engine(self._run_settings()) as engine:
            if out is not None:
                applier.write(data, engine, Output(out, overwrite, [data]), self.missing, form)
                return out
            result = applier.to_array(data, engine, self.missing, form)
        return labelled.as_frame(result, data) if is_named else result

    def _gives_pandas(self) -> bool:
        """scikit-learn then keeps the index of a data frame that `transform` returns."""
        chosen = getattr(self, "_sklearn_output_config", {})
        return chosen.get("transform", get_config()["transform_output"]) == "pandas"

    @property
    def n_features_in_(self) -> int:
        """The count of the input's columns."""
        return self._fitted.schema.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the input's columns, if it had any."""
        if (names := self._fitted.schema.feature_names) is None:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(names, object)

    @property
    def kept_columns_(self) -> np.ndarray:
        """The numbers of the columns that the other arrays are for."""
        return self._fitted.state.kept_columns

    @property
    def n_samples_seen_(self) -> int:
        """The count of rows that the model holds."""
        return self._fitted.state.n_rows

    @property
    def mean_(self) -> np.ndarray:
        """What is taken off each column."""
        return self._solution.mean

    @property
    def scale_(self) -> np.ndarray:
        """What each column is then divided by."""
        return self._solution.scale


class Additive(Estimator):
    """Rows can be added to its fit."""

    def partial_fit(self, X: Data, y: Data = None, classes: Data = None) -> Self:
        """Add rows. The solve waits until a result is asked for.

        The first 4,096 rows are kept and shape the encoder, which is then frozen. Of a file or
        store, only the rows that the model lacks are added; an array always counts.

        Parameters
        ----------
        X : array-like, path or Dataset
            The rows: anything that `open_data` takes or returns.
        y : array-like, path or str, optional
            The labels, or the name of an array or column in `X`. A method that needs none only
            keeps such a column out of the data.
        classes : array-like, optional
            Not needed, since a class may first appear at any time.

        Returns
        -------
        Self
            This estimator.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.PCA(2).partial_fit(x[:50]).partial_fit(x[50:]).n_samples_seen_
        200
        """
        if getattr(self, "class_weight", None) == "balanced":
            raise UsageError("Balanced weights need all labels at once; give partial_fit a dict.")
        before = self._state if self.__sklearn_is_fitted__() else None
        data = self._open_to_fit(X, y, before.schema if before else None)
        places = (*(before.places if before else ()), *places_of(data))
        with Engine(self) as engine:
            if before and not before.kept_rows:
                state = update(
                    with_settings(before.state, self._settings(has_weights=True)), data, engine
                )
            elif not before and data.n_rows >= sample_size(data):
                state = FitJob.of(self.method, self._settings(has_weights=False)).run(
                    data, engine, is_partial=True
                )
            else:
                return self._with_first_rows(before, data, engine)
        self._warn_of(state.notes)
        return self._keep(Fitted(state, self._run_settings(), places))

    def _with_first_rows(self, before: Fitted | None, data: Dataset, engine: Engine) -> Self:
        """Rows are kept, and fitted only on demand, until there is a sample's worth."""
        job = FitJob.of(self.method, self._settings(has_weights=False))
        data = without_absent_rows(labelled_for(job.method, data), self.missing)[0]
        kept = with_rows_of(
            before.kept_rows if before else (), data, copies=data.n_rows < sample_size(data)
        )
        whole, places = (
            join_inputs(kept, None),
            (*(before.places if before else ()), *places_of(data)),
        )
        if whole.n_rows >= sample_size(whole):
            state = job.run(whole, engine, is_partial=True)
            self._warn_of(state.notes)
            return self._keep(Fitted(state, self._run_settings(), places))
        job.dry_run(whole, engine)  # refuses settings that do not suit these rows
        fitted = Fitted(job, self._run_settings(), places, kept)
        if not is_finite(stored_values(data.source.read(0, data.n_rows))):
            fitted.state  # noqa: B018 (so that this batch is refused now, if it is to be)
        return self._keep(fitted)


class HasEncoder(Estimator):
    """Has a hidden layer."""

    @property
    def encoder_(self) -> Layer | None:
        """H = g((x − mean) / scale @ weights + bias); None for a network with linear nodes."""
        return method_of(self._fitted.state).encoder(self._fitted.state)
