"""What the estimators that reduce rows can do, with a class for each level of that."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from streamelm.data.locations import PathLike
from streamelm.data.readers.libraries import library_of
from streamelm.data.writers.grids import grid_of
from streamelm.engine.engine import Engine
from streamelm.estimators import labelled
from streamelm.estimators.base import Data, Estimator
from streamelm.jobs.apply import Form
from streamelm.jobs.results import reducer_of
from streamelm.matrices import Matrix
from streamelm.model.state import Solution
from streamelm.quality.metrics import by_size


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Reduces rows to codes."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def transform(
        self,
        X: Data,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        keep: str | Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Data:
        """Reduce the rows.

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
            The codes, one row for each. They are lazy for a dask array, and with `out` that
            path is returned.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.PCA(2).fit(x).transform(x[:5]).shape
        (5, 2)
        """
        return self._apply("transform", X, out, overwrite, Form.of(keep, dtype))

    def annotate(self, adata: Data) -> None:
        """Add the codes and the components to an AnnData object, where scanpy looks for them.

        Parameters
        ----------
        adata : AnnData
            Raw cells. It gets `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]`, or the like
            under another method's name.

        Examples
        --------
        >>> import anndata, numpy as np, streamelm
        >>> adata = anndata.AnnData(np.random.default_rng(0).random((200, 6)))
        >>> streamelm.PCA(2).fit(adata).annotate(adata)
        >>> adata.obsm["X_pca"].shape
        (200, 2)
        """
        if library_of(adata) != "anndata":
            raise TypeError(f"annotate takes an AnnData object, not {type(adata).__name__}.")
        codes = np.asarray(self._apply("transform", adata))
        labelled.annotate(adata, codes, reducer_of(self._fitted.model))

    def to_xarray(self, X: Data) -> Data:
        """Reduce the rows, and give the codes and the components with their coordinates.

        Parameters
        ----------
        X : array-like, path or Dataset
            The rows: anything that `open_data` takes or returns.

        Returns
        -------
        xarray.Dataset
            What a .nc output holds: `scores`, `components` and, if the model has them,
            `explained_variance` and `explained_variance_ratio`.

        Examples
        --------
        >>> import numpy as np, streamelm, xarray as xr
        >>> x = xr.DataArray(np.random.default_rng(0).random((50, 3, 4)), dims=("time", "y", "x"))
        >>> streamelm.PCA(2).fit(x).to_xarray(x).components.dims
        ('mode', 'y', 'x')
        """
        applier = self._fitted.applier("transform")
        data = self._open(X, None, applier.schema)
        prepared = applier.prepare(data, self.precision, self.missing, is_grid=True)
        grid = grid_of(prepared.result, prepared.meaning)
        with Engine(self._run_settings()) as engine:
            return labelled.as_xarray(applier.to_array(data, engine, self.missing), grid)

    def by_size(self) -> list[dict[str, Any]]:
        """Give the training error at smaller L, from the stored sums.

        Returns
        -------
        list of dict
            A row for L = 1, 2, 5, 10 and so on; none where the sums cannot tell.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> [row["L"] for row in streamelm.PCA(3).fit(x).by_size()]
        [1, 2, 3]
        """
        return by_size(self._fitted.model)

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.n_components


class Projection(Reducer):
    """Has components, and so a way back."""

    def inverse_transform(
        self,
        X: Data,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        keep: str | Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Data:
        """Take codes back to rows, by least squares.

        Parameters
        ----------
        X : array-like, path or Dataset
            What `transform` gave.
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
            The rows, in the input's shape. They are lazy for a dask array, and with `out` that
            path is returned. Preprocessing is undone as far as it can be: `normalize-total` and
            `l2` stay applied, and so does `anomalies` unless the codes have their dates.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> model = streamelm.PCA(6).fit(x)
        >>> np.allclose(model.inverse_transform(model.transform(x)), x)
        True
        """
        return self._apply("inverse", X, out, overwrite, Form.of(keep, dtype))

    def reconstruct(
        self,
        X: Data,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        keep: str | Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Data:
        """Give the rows as the model rebuilds them.

        That is `inverse_transform` of their codes. An auto-encoder with as many nodes as outputs
        uses its own decoder instead.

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
            The rows, in the input's shape. They are lazy for a dask array, and with `out` that
            path is returned. Preprocessing is undone as far as it can be: `normalize-total` and
            `l2` stay applied.

        Examples
        --------
        >>> import numpy as np, streamelm
        >>> x = np.random.default_rng(0).random((200, 6))
        >>> streamelm.SELMAE(3).fit(x).reconstruct(x).shape
        (200, 6)
        """
        return self._apply("reconstruct", X, out, overwrite, Form.of(keep, dtype))

    @property
    def components_(self) -> Matrix:
        """The components, one in each row."""
        return self._solution.projection


class HasTrainingError(Projection):
    """Knows how well it rebuilds the rows that it was fitted on."""

    @property
    def nmse_(self) -> float:
        """The normalised mean squared error on the training rows."""
        return self._fitted.model.metrics["nmse"]

    @property
    def explained_(self) -> float:
        """The fraction of the training rows' variance that the codes, or the decoder, explain."""
        return self._solution.metrics["explained"]


class HasVariances(HasTrainingError):
    """Its components can be principal ones: orthonormal, and in order of variance."""

    @property
    def _principal(self) -> Solution:
        if self._solution.shares is None:
            raise AttributeError("Only a model with more nodes than outputs has variances.")
        return self._solution

    @property
    def explained_variance_(self) -> np.ndarray:
        """Each component's variance."""
        return np.asarray(self._principal.variances)

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        """Each component's fraction of the total variance."""
        return np.asarray(self._principal.shares)

    @property
    def n_components_(self) -> int:
        """The count of components."""
        return self._fitted.model.n_components
