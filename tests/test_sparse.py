import numpy as np
import pytest
import scipy.sparse as sp

from streamelm import ELMAE, SELMAE
from support import exact_beta, relative_error

pytestmark = [
    pytest.mark.usefixtures("kernels"),
    pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning"),
]


def counts(rows=2500, width=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.gamma(0.3, 0.3, (5, width))[rng.integers(5, size=rows)]).astype("f4")


@pytest.mark.parametrize("kind", [SELMAE, ELMAE])
@pytest.mark.parametrize("scale", ["global", "feature", "none"])
@pytest.mark.parametrize(
    ("nodes", "precision", "tolerance"),
    [(7, "auto", 1e-4), (131, "auto", 1e-3), (20, "double", 1e-9)],
)
def test_beta(kind, scale, nodes, precision, tolerance):
    x = counts()
    x[5] = 0
    model = kind(nodes, scale=scale, precision=precision).fit(sp.csr_array(x))
    assert relative_error(model.components_, exact_beta(model, x)) < tolerance
    assert relative_error(model.transform(sp.csr_array(x)), model.transform(x)) < 1e-5
    assert relative_error(model.reconstruct(sp.csr_array(x)), model.reconstruct(x)) < 1e-4


@pytest.mark.parametrize("density", ["sqrt", 0.02, 1])
def test_density(density):
    x = counts(width=900)
    model = SELMAE(50, density=density).fit(sp.csr_array(x))
    weights = model.encoder_.weights
    assert np.mean(weights != 0) == pytest.approx(1 / 30 if density == "sqrt" else density, rel=0.1)
    assert np.mean(weights**2) == pytest.approx(1 / 50, rel=0.1)
    assert relative_error(model.components_, exact_beta(model, x)) < 1e-4
    assert relative_error(SELMAE(50, density=density).fit(x).components_, model.components_) < 2e-3


def test_dense_column_with_an_offset():
    x = counts().astype(float)
    x[:, 0] += 1e9
    model = SELMAE(20).fit(sp.csr_array(x))
    assert relative_error(model.components_, exact_beta(model, x)) < 1e-4


def test_unsorted_and_repeated_entries_add_up():
    x = sp.csr_array(counts())
    order = np.concatenate(
        [
            np.tile(np.arange(a, b)[::-1], 2)
            for a, b in zip(x.indptr[:-1], x.indptr[1:], strict=True)
        ]
    )
    messy = sp.csr_array((x.data[order] / 2, x.indices[order], 2 * x.indptr), x.shape)
    np.testing.assert_allclose(SELMAE(9).fit(messy).components_, SELMAE(9).fit(x).components_)
    assert messy.nnz == 2 * x.nnz  # the caller's matrix is left as it was
