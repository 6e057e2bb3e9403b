"""The estimators that need labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, column_or_1d

from streamelm.data.grid import is_masked
from streamelm.data.labels import values_of
from streamelm.data.locations import PathLike
from streamelm.data.opening import is_path
from streamelm.data.readers.libraries import library_of
from streamelm.estimators.base import Additive, Data, Estimator, HasEncoder
from streamelm.estimators.transformers import Projection, Reducer
from streamelm.jobs.apply import Form
from streamelm.jobs.prepare import without_absent_rows
from streamelm.methods.classifier import ClassifierSettings, PCELMSettings
from streamelm.methods.regressor import RegressorSettings
from streamelm.methods.srp import SRPSettings
from streamelm.methods.stacked_srp import StackedSettings


class _Supervised(Estimator):
    def _labels(self, y: Data) -> Data:
        if y is None or is_path(y) or is_masked(y) or library_of(y) in ("zarr", "h5py", "xarray"):
            return y
        y = np.asarray(y)
        is_one_column = y.shape[1:] == (1,) and not isinstance(self, RegressorMixin)
        return column_or_1d(y, warn=True) if is_one_column else y


@dataclass(eq=False, repr=False)
class SRP(_Supervised, Projection, Additive, SRPSettings):
    """Zhao and Mao's semi-random projection: each output is a discriminant of random columns.

    Parameters
    ----------
    n_components : int, default=100
        L: the outputs.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        How columns are centred and scaled. Auto is global, or feature if their units differ.
    missing : {"error", "mean", "drop"}, default="error"
        Refuse scattered NaN, fill in the column's mean, or pass over the row.
    preprocess : str or list of str, optional
        Steps for the raw rows, which the model keeps, such as "log1p,zscore".
    sample : int, optional
        Fit on this many rows, in runs spread over the data.
    random_state : int, default=0
        Seed of the weights and the sample.
    normalize : bool, default=False
        Give each output row the length 1.
    eta : float, optional
        Added to the within-class scatter. By default, a tenth of a column's mean.
    subset_size : int, optional
        The columns that each output sees. By default ⌊√d⌋.
    precision : {"auto", "single", "double"}, default="auto"
        Auto takes the integer kernels where they win, and float64 where it is needed.
    device : {"cpu", "cuda"}, default="cpu"
        Where the passes run.
    workers : int, optional
        Threads. By default, every allowed core.
    memory : str or int, optional
        The peak allowed, as in "2GB". By default, what is free.
    scheduler : str or Client, optional
        A dask cluster. By default the current Client, if there is one.
    checkpoint : path, optional
        A folder from which an interrupted fit goes on.
    progress : bool, optional
        Whether to show progress. By default, on a terminal or in a notebook.

    Attributes
    ----------
    components_ : CSR array of shape (n_components, n_kept)
        The discriminants.
    mean_, scale_ : ndarray of shape (n_kept,)
        The scaled data is (x − mean_) / scale_, exact over all rows.
    kept_columns_ : ndarray of shape (n_kept,)
        The columns that the arrays are for: those that are not always missing.
    n_samples_seen_, n_features_in_ : int
        The counts of the rows that the model holds, and of the input's columns.
    feature_names_in_ : ndarray of str
        The names of the input's columns, if it had any.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> streamelm.SRP(3).fit_transform(x, x[:, 0] > 0.5).shape
    (200, 3)
    """

    method = "srp"


@dataclass(eq=False, repr=False)
class StackedSRP(_Supervised, Reducer, StackedSettings):
    """Layers of semi-random projection, each followed by a sigmoid.

    Parameters
    ----------
    n_components : int, optional
        L: the last layer's outputs. By default, where the widths settle.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        How columns are centred and scaled. Auto is global, or feature if their units differ.
    missing : {"error", "mean", "drop"}, default="error"
        Refuse scattered NaN, fill in the column's mean, or pass over the row.
    preprocess : str or list of str, optional
        Steps for the raw rows, which the model keeps, such as "log1p,zscore".
    sample : int, optional
        Fit on this many rows, in runs spread over the data.
    random_state : int, default=0
        Seed of the weights and the sample.
    normalize : bool, default=False
        Give each output row the length 1.
    eta : float, optional
        Added to the within-class scatter. By default, a tenth of a column's mean.
    subset_size : int, optional
        The columns that each output sees. By default ⌊√d⌋.
    m : int, optional
        A layer with n inputs has m⌊√n⌋ outputs. By default 4, or ⌈√L⌉.
    layers : int, optional
        How many. By default, until the width settles.
    precision : {"auto", "single", "double"}, default="auto"
        Auto takes the integer kernels where they win, and float64 where it is needed.
    device : {"cpu", "cuda"}, default="cpu"
        Where the passes run.
    workers : int, optional
        Threads. By default, every allowed core.
    memory : str or int, optional
        The peak allowed, as in "2GB". By default, what is free.
    scheduler : str or Client, optional
        A dask cluster. By default the current Client, if there is one.
    checkpoint : path, optional
        A folder from which an interrupted fit goes on.
    progress : bool, optional
        Whether to show progress. By default, on a terminal or in a notebook.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_kept,)
        The scaled data is (x − mean_) / scale_, exact over all rows.
    kept_columns_ : ndarray of shape (n_kept,)
        The columns that the arrays are for: those that are not always missing.
    n_samples_seen_, n_features_in_ : int
        The counts of the rows that the model holds, and of the input's columns.
    feature_names_in_ : ndarray of str
        The names of the input's columns, if it had any.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> streamelm.StackedSRP(3).fit_transform(x, x[:, 0] > 0.5).shape
    (200, 3)
    """

    method = "ssrp"


class _Network(_Supervised, HasEncoder, Additive):
    def predict(
        self,
        X: Data,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        keep: str | Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Data:
        """Predict each row's class, or its targets.

        Parameters
        ----------
        X : array-like, path or Dataset
            The rows: anything that `open_data` takes or returns.
        out : path, optional
            Where to write the result, in place of returning it: a zarr array, or by its suffix
            a .parquet, .h5ad, .nc or .npy file.
        overwrite : bool, default=False
            Replace an existing output.
        keep : str or sequence of str, optional
            The input's columns that `out` carries. By default, those that are not data.
        dtype : {"float16", "float32", "float64"}, optional
            Of the result. By default float32, or float64 for input that needs it.

        Returns
        -------
        ndarray, dask array or path
            The predictions. They are lazy for a dask array, and with `out` that path is
            returned.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.ELMRegressor(50).fit(x, x[:, 0]).predict(x[:5]).shape
        (5,)
        """
        return self._apply("predict", X, out, overwrite, Form.of(keep, dtype))

    def score(self, X: Data, y: Data = None, sample_weight: ArrayLike | None = None) -> float:
        """Measure a classifier's accuracy, or a regressor's R².

        Parameters
        ----------
        X : array-like, path or Dataset
            The rows: anything that `open_data` takes or returns.
        y : array-like, path or str, optional
            The labels, or the name of an array or column in `X`.
        sample_weight : array-like, optional
            A weight for each row.

        Returns
        -------
        float
            The score, without any rows that `missing="drop"` passes over.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.ELMRegressor(50).fit(x, x[:, 0]).score(x, x[:, 0]) > 0.99
        True
        """
        data = self._open_to_fit(X, y, self._fitted.schema)
        without_absent_rows(data, self.missing)  # refuses them, unless they are passed over
        assert data.labels
        predicted, labels = np.asarray(self.predict(data)), values_of(data.labels)
        is_missing = predicted == "" if predicted.dtype.kind == "U" else np.isnan(predicted)
        kept = ~is_missing.reshape(len(predicted), -1).any(1)
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        metric = r2_score if isinstance(self, RegressorMixin) else accuracy_score
        return metric(np.array(labels[kept].tolist()), predicted[kept], sample_weight=weights)

    @property
    def beta_(self) -> np.ndarray:
        """The output weights."""
        return np.asarray(self._solution.beta)

    @property
    def intercept_(self) -> np.ndarray:
        """What is added to H @ beta_."""
        return np.asarray(self._solution.intercept)

    @property
    def C_(self) -> float:
        """The C that was given or chosen."""
        return self._solution.metrics["C"]


class _Regressor(RegressorMixin, _Network):
    score = _Network.score

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class _Classifier(ClassifierMixin, _Network):
    score = _Network.score

    def decision_function(self, X: Data) -> Data:
        """Score each class.

        Parameters
        ----------
        X : array-like, path or Dataset
            The rows: anything that `open_data` takes or returns.

        Returns
        -------
        ndarray
            A score for each class; for two classes, one that is positive for the second.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.ELMClassifier(50).fit(x, x[:, 0] > 0.5).decision_function(x).shape
        (200,)
        """
        scores = self._apply("scores", X)
        return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores

    @property
    def classes_(self) -> np.ndarray:
        """The classes, sorted."""
        return np.asarray(self._fitted.state.classes)


@dataclass(eq=False, repr=False)
class ELMRegressor(_Regressor, RegressorSettings):
    """An extreme learning machine for one or several targets.

    Parameters
    ----------
    n_components : int, default=1000
        L: the hidden nodes.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        How columns are centred and scaled. Auto is global, or feature if their units differ.
    missing : {"error", "mean", "drop"}, default="error"
        Refuse scattered NaN, fill in the column's mean, or pass over the row.
    preprocess : str or list of str, optional
        Steps for the raw rows, which the model keeps, such as "log1p,zscore".
    sample : int, optional
        Fit on this many rows, in runs spread over the data.
    random_state : int, default=0
        Seed of the weights and the sample.
    activation : str, default="sigmoid"
        One of sigmoid, tanh, relu, hardlim, sine, gaussian and multiquadric; or linear, for
        ridge regression with no hidden layer.
    C : float, optional
        Regularisation: β = (I/C + HᵀH)⁻¹HᵀT. By default, chosen by cross-validation.
    precision : {"auto", "single", "double"}, default="auto"
        Auto takes the integer kernels where they win, and float64 where it is needed.
    device : {"cpu", "cuda"}, default="cpu"
        Where the passes run.
    workers : int, optional
        Threads. By default, every allowed core.
    memory : str or int, optional
        The peak allowed, as in "2GB". By default, what is free.
    scheduler : str or Client, optional
        A dask cluster. By default the current Client, if there is one.
    checkpoint : path, optional
        A folder from which an interrupted fit goes on.
    progress : bool, optional
        Whether to show progress. By default, on a terminal or in a notebook.

    Attributes
    ----------
    beta_, intercept_ : ndarray
        The scores are H @ beta_ + intercept_.
    C_ : float
        The C that was given or chosen.
    encoder_ : Layer
        H = g((x − mean) / scale @ weights + bias), with attributes of these names.
    mean_, scale_ : ndarray of shape (n_kept,)
        The scaled data is (x − mean_) / scale_, exact over all rows.
    kept_columns_ : ndarray of shape (n_kept,)
        The columns that the arrays are for: those that are not always missing.
    n_samples_seen_, n_features_in_ : int
        The counts of the rows that the model holds, and of the input's columns.
    feature_names_in_ : ndarray of str
        The names of the input's columns, if it had any.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> streamelm.ELMRegressor(50).fit(x, x[:, :2]).predict(x).shape
    (200, 2)
    """

    method = "elm-regressor"


@dataclass(eq=False, repr=False)
class ELMClassifier(_Classifier, ClassifierSettings):
    """An extreme learning machine with a target of ±1 for each class.

    Parameters
    ----------
    n_components : int, default=1000
        L: the hidden nodes.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        How columns are centred and scaled. Auto is global, or feature if their units differ.
    missing : {"error", "mean", "drop"}, default="error"
        Refuse scattered NaN, fill in the column's mean, or pass over the row.
    preprocess : str or list of str, optional
        Steps for the raw rows, which the model keeps, such as "log1p,zscore".
    sample : int, optional
        Fit on this many rows, in runs spread over the data.
    random_state : int, default=0
        Seed of the weights and the sample.
    activation : str, default="sigmoid"
        One of sigmoid, tanh, relu, hardlim, sine, gaussian and multiquadric; or linear, for
        ridge regression with no hidden layer.
    C : float, optional
        Regularisation: β = (I/C + HᵀH)⁻¹HᵀT. By default, chosen by cross-validation.
    class_weight : dict or "balanced", optional
        A weight for the rows of each class.
    precision : {"auto", "single", "double"}, default="auto"
        Auto takes the integer kernels where they win, and float64 where it is needed.
    device : {"cpu", "cuda"}, default="cpu"
        Where the passes run.
    workers : int, optional
        Threads. By default, every allowed core.
    memory : str or int, optional
        The peak allowed, as in "2GB". By default, what is free.
    scheduler : str or Client, optional
        A dask cluster. By default the current Client, if there is one.
    checkpoint : path, optional
        A folder from which an interrupted fit goes on.
    progress : bool, optional
        Whether to show progress. By default, on a terminal or in a notebook.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    beta_, intercept_ : ndarray
        The scores are H @ beta_ + intercept_.
    C_ : float
        The C that was given or chosen.
    encoder_ : Layer
        H = g((x − mean) / scale @ weights + bias), with attributes of these names.
    mean_, scale_ : ndarray of shape (n_kept,)
        The scaled data is (x − mean_) / scale_, exact over all rows.
    kept_columns_ : ndarray of shape (n_kept,)
        The columns that the arrays are for: those that are not always missing.
    n_samples_seen_, n_features_in_ : int
        The counts of the rows that the model holds, and of the input's columns.
    feature_names_in_ : ndarray of str
        The names of the input's columns, if it had any.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> streamelm.ELMClassifier(50).fit(x, x[:, 0] > 0.5).classes_
    array([False,  True])
    """

    method = "elm-classifier"


@dataclass(eq=False, repr=False)
class PCELMClassifier(_Classifier, PCELMSettings):
    """Zhao and Mao's partially connected ELM, whose input weights come from SRP.

    Parameters
    ----------
    n_components : int, default=1000
        L: the hidden nodes.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        How columns are centred and scaled. Auto is global, or feature if their units differ.
    missing : {"error", "mean", "drop"}, default="error"
        Refuse scattered NaN, fill in the column's mean, or pass over the row.
    preprocess : str or list of str, optional
        Steps for the raw rows, which the model keeps, such as "log1p,zscore".
    sample : int, optional
        Fit on this many rows, in runs spread over the data.
    random_state : int, default=0
        Seed of the weights and the sample.
    eta : float, optional
        Added to the within-class scatter. By default, a tenth of a column's mean.
    subset_size : int, optional
        The columns that each output sees. By default ⌊√d⌋.
    activation : str, default="sigmoid"
        One of sigmoid, tanh, relu, hardlim and sine.
    C : float, optional
        Regularisation: β = (I/C + HᵀH)⁻¹HᵀT. By default, chosen by cross-validation.
    class_weight : dict or "balanced", optional
        A weight for the rows of each class.
    precision : {"auto", "single", "double"}, default="auto"
        Auto takes the integer kernels where they win, and float64 where it is needed.
    device : {"cpu", "cuda"}, default="cpu"
        Where the passes run.
    workers : int, optional
        Threads. By default, every allowed core.
    memory : str or int, optional
        The peak allowed, as in "2GB". By default, what is free.
    scheduler : str or Client, optional
        A dask cluster. By default the current Client, if there is one.
    checkpoint : path, optional
        A folder from which an interrupted fit goes on.
    progress : bool, optional
        Whether to show progress. By default, on a terminal or in a notebook.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    beta_, intercept_ : ndarray
        The scores are H @ beta_ + intercept_.
    C_ : float
        The C that was given or chosen.
    encoder_ : Layer
        H = g((x − mean) / scale @ weights + bias), with attributes of these names.
    mean_, scale_ : ndarray of shape (n_kept,)
        The scaled data is (x − mean_) / scale_, exact over all rows.
    kept_columns_ : ndarray of shape (n_kept,)
        The columns that the arrays are for: those that are not always missing.
    n_samples_seen_, n_features_in_ : int
        The counts of the rows that the model holds, and of the input's columns.
    feature_names_in_ : ndarray of str
        The names of the input's columns, if it had any.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> streamelm.PCELMClassifier(50).fit(x, x[:, 0] > 0.5).classes_
    array([False,  True])
    """

    method = "pc-elm"
