"""Files that MATLAB itself wrote, on several machines and over many releases. SciPy ships them."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io

from streamelm.matrices import dense
from support import rows_of

FOLDER = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"


@pytest.mark.parametrize("name", ["testmatrix", "test3dmatrix", "testsparse"])
@pytest.mark.parametrize("writer", ["6.1_SOL2", "6.5.1_GLNX86", "7.4_GLNX86"])
def test_matlab(name, writer):
    path = FOLDER / f"{name}_{writer}.mat"
    wanted = dense(scipy.io.loadmat(path, spmatrix=False)[name])
    np.testing.assert_array_equal(rows_of(path), wanted.reshape(len(wanted), -1))
