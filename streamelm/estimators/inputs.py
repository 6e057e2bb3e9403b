"""What an estimator is given, as a source."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_array

from streamelm.io.objects import library_of
from streamelm.io.opening import is_path, open_data
from streamelm.io.source import Layout, Source


def _is_ready(data: Any) -> bool:
    """Whether the data can be read in pieces as it is, and must not be turned into one array."""
    if isinstance(data, np.ndarray) or library_of(data) == "scipy":
        return data.ndim > 1 and 0 not in data.shape and data.dtype.kind in "biuf"
    if library_of(data) == "pandas":
        return data.ndim == 2
    return is_path(data) or bool(library_of(data)) or isinstance(data, Source | Iterator)


def as_source(data: Any, labels: Any = None, like: Layout | None = None) -> Source:
    if not _is_ready(data):  # a list, say; or something that gets scikit-learn's usual error
        data = check_array(data, accept_sparse="csr", ensure_all_finite=False, allow_nd=True)
    return open_data(data, labels=labels, like=like)
