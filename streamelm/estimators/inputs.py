"""What an estimator is given, as a source."""

import os
from typing import Any

import numpy as np
from sklearn.utils import check_array

from streamelm.io.opening import open_data
from streamelm.io.source import Source


def _is_stored(data: Any) -> bool:
    """Whether the data is read in pieces, so that it must not be turned into one array."""
    return (
        isinstance(data, str | os.PathLike | Source)
        or hasattr(data, "store")
        or hasattr(data, "dask")
    )


def as_source(data: Any) -> Source:
    is_ready = (
        isinstance(data, np.ndarray) and data.ndim > 1 and data.size and data.dtype.kind in "biuf"
    )
    if not is_ready and not _is_stored(data):
        data = check_array(data, ensure_all_finite=False, allow_nd=True)  # or the usual errors
    return open_data(data)
