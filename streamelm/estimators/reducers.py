"""The estimators that need no labels."""

from dataclasses import dataclass

import numpy as np

from streamelm.estimators.base import Additive, HasEncoder
from streamelm.estimators.transformers import HasTrainingError, HasVariances, Projection, Reducer
from streamelm.methods.autoencoder import AutoencoderSettings, SparseAutoencoderSettings
from streamelm.methods.nmf import NMFSettings
from streamelm.methods.pca import PCASettings
from streamelm.methods.random_projection import ProjectionSettings
from streamelm.methods.tied import TiedSettings
from streamelm.methods.unsupervised import UnsupervisedSettings


@dataclass(eq=False, repr=False)
class SELMAE(HasEncoder, HasVariances, Additive, SparseAutoencoderSettings):
    """The sparse ELM auto-encoder of Kasun et al.: ternary random weights, β in closed form.

    Parameters
    ----------
    n_components : int or float, default=100
        L: the outputs. With `n_hidden`, it may be a fraction of the variance such as 0.95.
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
    whiten : bool, default=False
        With `n_hidden`, divide each output by the root of its `explained_variance_`.
    n_hidden : int, optional
        Nodes. With more than L, the components are much like PCA's. By default L, which gives β.
    activation : {"sigmoid", "linear", "tanh", "relu", "hardlim", "sine"}, default="sigmoid"
        The hidden nodes' function g.
    C : float, optional
        Regularisation: β = (I/C + HᵀH)⁻¹HᵀX. By default, the pseudo-inverse.
    orthonormal : bool, default=False
        Project onto an orthonormal basis of β's rows.
    density : float or "sqrt", default=1/3
        The fraction of the random weights that are not 0; sqrt means 1/√d.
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
    components_ : ndarray of shape (n_components, n_kept)
        β, unless it is orthonormalised. With more nodes than outputs, the leading directions of
        the decoder's output.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        Only with more nodes than outputs: the variance of the decoder's output along each
        component, and its fraction of the total. The codes have at least as much.
    n_components_ : int
        The count of components.
    encoder_ : Layer
        H = g((x − mean) / scale @ weights + bias), with attributes of these names.
    nmse_, explained_ : float
        The decoder's normalised mean squared error on the training rows, and the fraction of
        their variance that it explains. The codes keep at least as much; `evaluate` measures them.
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
    >>> streamelm.SELMAE(3).fit_transform(x).shape
    (200, 3)
    """

    method = "selm"


@dataclass(eq=False, repr=False)
class ELMAE(HasEncoder, HasVariances, Additive, AutoencoderSettings):
    """The ELM auto-encoder of Kasun et al.: orthogonal random weights, β in closed form.

    Parameters
    ----------
    n_components : int or float, default=100
        L: the outputs. With `n_hidden`, it may be a fraction of the variance such as 0.95.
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
    whiten : bool, default=False
        With `n_hidden`, divide each output by the root of its `explained_variance_`.
    n_hidden : int, optional
        Nodes. With more than L, the components are much like PCA's. By default L, which gives β.
    activation : {"sigmoid", "linear", "tanh", "relu", "hardlim", "sine"}, default="sigmoid"
        The hidden nodes' function g.
    C : float, optional
        Regularisation: β = (I/C + HᵀH)⁻¹HᵀX. By default, the pseudo-inverse.
    orthonormal : bool, default=False
        Project onto an orthonormal basis of β's rows.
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
    components_ : ndarray of shape (n_components, n_kept)
        β, unless it is orthonormalised. With more nodes than outputs, the leading directions of
        the decoder's output.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        Only with more nodes than outputs: the variance of the decoder's output along each
        component, and its fraction of the total. The codes have at least as much.
    n_components_ : int
        The count of components.
    encoder_ : Layer
        H = g((x − mean) / scale @ weights + bias), with attributes of these names.
    nmse_, explained_ : float
        The decoder's normalised mean squared error on the training rows, and the fraction of
        their variance that it explains. The codes keep at least as much; `evaluate` measures them.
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
    >>> streamelm.ELMAE(3).fit_transform(x).shape
    (200, 3)
    """

    method = "elm"


@dataclass(eq=False, repr=False)
class USELM(HasEncoder, Reducer, Additive, UnsupervisedSettings):
    """The unsupervised ELM: a non-linear embedding that keeps neighbours together, for clustering.

    Parameters
    ----------
    n_components : int, default=10
        L: the outputs. About as many as there are clusters.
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
    normalize : bool, optional
        Give each output row the length 1, which suits k-means. By default, unless L is 1.
    n_hidden : int, optional
        Nodes. By default 2,000, or fewer for fewer rows.
    activation : {"sigmoid", "linear", "tanh", "relu", "hardlim", "sine"}, default="tanh"
        The hidden nodes' function g.
    C : float, optional
        The weight of the graph against that of ‖β‖²: λ in equation 19. By default, 1/C is
        1e-4 of the mean diagonal of HᵀH.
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
    beta_ : ndarray of shape (n_hidden, n_components)
        The codes are H @ beta_ + intercept_, with unit variance before `normalize`.
    intercept_ : ndarray of shape (n_components,)
        Centres the codes.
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
    >>> streamelm.USELM(3).fit_transform(x).shape
    (200, 3)
    """

    method = "us-elm"

    @property
    def beta_(self) -> np.ndarray:
        """The output weights."""
        return np.asarray(self._solution.beta)

    @property
    def intercept_(self) -> np.ndarray:
        """What is added to H @ beta_."""
        return np.asarray(self._solution.intercept)


@dataclass(eq=False, repr=False)
class PCA(HasVariances, Additive, PCASettings):
    """Principal components: exact in one pass, or iterated to 1e-3 for very wide data.

    Parameters
    ----------
    n_components : int or float, optional
        L, or a fraction of the variance such as 0.95. By default 100, or as many as the data
        has.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        How columns are centred and scaled. Auto is center.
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
    whiten : bool, default=False
        Give each output unit variance.
    solver : {"auto", "gram"}, default="auto"
        Gram forms XᵀX however wide the data, so that rows can be added later.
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
    components_ : ndarray of shape (n_components, n_kept)
        The principal directions; with `whiten`, over their standard deviations.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's variance, and its fraction of the total.
    n_components_ : int
        The count of components.
    nmse_, explained_ : float
        The training rows' normalised mean squared error, and explained fraction of variance.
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
    >>> streamelm.PCA(3).fit_transform(x).shape
    (200, 3)
    """

    method = "pca"


@dataclass(eq=False, repr=False)
class RandomProjection(Projection, Additive, ProjectionSettings):
    """Random projection, by sparse weights of any density or by orthogonal ones.

    Parameters
    ----------
    n_components : int, default=100
        L: the outputs.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        How columns are centred and scaled. Auto is none.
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
    density : float or "sqrt", default=1/3
        The fraction of the random weights that are not 0; sqrt means 1/√d.
    orthonormal : bool, default=False
        Draw orthogonal weights.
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
    components_ : ndarray of shape (n_components, n_kept)
        The random weights.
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
    >>> streamelm.RandomProjection(3).fit_transform(x).shape
    (200, 3)
    """

    method = "rp"


class _Iterated(HasTrainingError):
    @property
    def loss_curve_(self) -> list[float]:
        """The lowest squared error after each pass, as a fraction of the data's squares."""
        return list(self._solution.metrics["losses"])


@dataclass(eq=False, repr=False)
class NMF(_Iterated, NMFSettings):
    """Non-negative matrix factorisation, X ≈ AW, whose codes are A.

    Parameters
    ----------
    n_components : int, optional
        L: the parts. By default 100, or as many as the data has.
    scale : {"auto", "global", "feature", "minmax", "center", "none"}, default="auto"
        Only none, which auto means, and minmax keep the values non-negative.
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
    tol : float, default=2e-4
        Stop when three passes each lower the loss by less than this fraction.
    max_passes : int, default=200
        Stop after this many passes.
    solver : {"hals", "mu"}, default="hals"
        Coordinate descent, or the paper's multiplicative updates.
    project : bool, default=False
        Transform as the paper does, by XWᵀ, in place of the codes.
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
    components_ : ndarray of shape (n_components, n_kept)
        W, with rows of length 1.
    loss_curve_ : list of float
        The lowest squared error after each pass, as a fraction of the data's squares.
    nmse_, explained_ : float
        The training rows' normalised mean squared error, and explained fraction of variance.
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
    >>> streamelm.NMF(3).fit_transform(x).shape
    (200, 3)
    """

    method = "nmf"


@dataclass(eq=False, repr=False)
class TiedAutoencoder(HasEncoder, _Iterated, TiedSettings):
    """An auto-encoder with sigmoid nodes, whose decoder is its encoder transposed.

    Parameters
    ----------
    n_components : int, optional
        L: the hidden nodes. By default 100, or as many as the data has.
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
    tol : float, default=2e-4
        Stop when three passes each lower the loss by less than this fraction.
    max_passes : int, default=200
        Stop after this many passes.
    decoder : {"linear", "sigmoid"}, default="linear"
        The output nodes' function. With sigmoid, the auto scale is minmax.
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
    components_ : ndarray of shape (n_components, n_kept)
        The tied weights.
    encoder_ : Layer
        H = g((x − mean) / scale @ weights + bias), with attributes of these names.
    loss_curve_ : list of float
        The lowest squared error after each pass, as a fraction of the data's squares.
    nmse_, explained_ : float
        The training rows' normalised mean squared error, and explained fraction of variance.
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
    >>> streamelm.TiedAutoencoder(3).fit_transform(x).shape
    (200, 3)
    """

    method = "tae"
