"""Every implementation of the block products that this processor can run, against float64."""

import numpy as np
import pytest
import scipy.stats

from streamelm.backends.base import Backend
from streamelm.backends.compiled import CompiledBackend
from streamelm.backends.integer import IntegerBackend
from streamelm.backends.kernels.bytes import N_TERMS, byte_rounder
from streamelm.backends.kernels.tiles import TILES, host_tiles
from streamelm.backends.packed_weights import AddedWeights
from streamelm.backends.standardizer import Affine, Standardizer
from streamelm.backends.tiled import Multiplier, panels_shape
from streamelm.matrices import is_finite
from support import relative_error, table

VARIANTS = {
    "numpy-single": (lambda: Backend("f4"), 3e-6),
    "numpy-double": (lambda: Backend("f8"), 1e-13),
    "compiled-single": (lambda: CompiledBackend("f4"), 3e-6),
    "compiled-double": (lambda: CompiledBackend("f8"), 1e-13),
    **{name: (lambda name=name: IntegerBackend(name), 3e-4) for name in host_tiles()},
    **{
        f"{name}-threads": (lambda name=name: IntegerBackend(name, 3), 3e-4)
        for name in host_tiles()
    },
}
SIZES = [(1, 1, 1), (2, 3, 5), (7, 49, 17), (333, 95, 48), (1023, 257, 250), (1024, 2101, 97)]

variants = pytest.mark.parametrize(("make", "tolerance"), VARIANTS.values(), ids=VARIANTS)
dtypes = pytest.mark.parametrize("dtype", ["u1", "i1", "f4", "f8"])


def framed(rows, width, dtype, seed=0):
    x = table(rows, width, seed=seed, dtype=dtype)
    frame = Standardizer.around(x.mean(0, dtype=float) + 0.3, 2.7)
    return x, frame, (x - frame.shift) / frame.unit


@variants
@dtypes
def test_projection(make, tolerance, dtype):
    rng = np.random.default_rng(0)
    for rows, width, nodes in SIZES:
        x, frame, values = framed(rows, width, dtype)
        affine = Affine(rng.integers(-1, 2, (width, nodes), "i1"), 0.3, rng.normal(size=nodes))
        backend = make()
        project = backend.projection(affine, may_round=True)
        for part in (slice(None), slice(rows // 2, None)):  # a short block follows a long one
            wanted = 0.3 * values[part] @ affine.weights + affine.bias
            got = project(backend.block(x[part], frame))
            assert relative_error(got, wanted) < max(tolerance, 1e-12)


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_added_columns_are_exact_at_the_extremes(dtype):
    """Whole windows of one sign meet the largest values, in both halves of a word."""
    if "avx2" not in host_tiles():
        pytest.skip("The processor has no AVX2.")
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = np.repeat(rng.choice([limits.min, limits.max], (128, 1)), 448, 1).astype(dtype)
    weights = np.repeat(rng.integers(-1, 2, (1, 48), "i1"), 448, 0)
    packed = AddedWeights(weights, np.ones(48, "f4"), x.itemsize, Multiplier("avx2", 1))
    z = np.zeros((128, 48), "f4")
    packed.apply(x.view("i4"), np.ones(128, "f4"), z, z)
    np.testing.assert_array_equal(z, x.astype(int) @ weights)


@variants
@dtypes
def test_projection_without_rounding(make, tolerance, dtype):
    rng = np.random.default_rng(0)
    for rows, width, nodes in SIZES:
        x, frame, values = framed(rows, width, dtype)
        affine = Affine(rng.normal(size=(width, nodes)), 0.3, rng.normal(size=nodes))
        backend = make()
        got = backend.projection(affine)(backend.block(x, frame))
        assert relative_error(got, 0.3 * values @ affine.weights + affine.bias) < min(
            max(tolerance, 1e-12), 3e-6
        )


@variants
@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_gram_of_bytes(make, tolerance, dtype):
    for rows, width, _ in SIZES[:-1]:
        (x, frame, values), backend = framed(rows, width, dtype), make()
        products = backend.gram(width, x.dtype)
        products.add(backend.block(x, frame))
        products.finish()
        assert relative_error(np.triu(products.gram), np.triu(values.T @ values)) < tolerance


@variants
@dtypes
def test_products(make, tolerance, dtype):
    for rows, width, nodes in SIZES:
        (h, h_frame, left), (x, x_frame, right) = (
            framed(rows, nodes, "f4", 1),
            framed(rows, width, dtype),
        )
        backend = make()
        products = backend.products(nodes, width)
        for part in (slice(None), slice(rows // 2, None)):
            products.add(backend.block(h[part], h_frame), backend.block(x[part], x_frame))
        left, right = (np.vstack([v, v[rows // 2 :]]) for v in (left, right))
        products.finish()
        assert relative_error(np.triu(products.gram), np.triu(left.T @ left)) < tolerance
        assert relative_error(products.cross, left.T @ right) < tolerance
        assert relative_error(products.left_sum, left.sum(0)) < 3 * tolerance


byte_tiles = pytest.mark.parametrize(
    "name", [name for name in host_tiles() if TILES[name].multiplies_bytes]
)


def dither_of(z):
    """By how much of a step the kernel lays each column's lowest level below its least tanh."""
    rows, width = z.shape
    low, high = np.empty((2, width), "f4")
    panels, terms = np.empty(panels_shape(rows, width, 4), "i4"), np.empty((N_TERMS, width))
    byte_rounder(True)(z, low, high, np.zeros(width), np.ones(width), panels, terms)
    values = np.tanh(z.astype(float))
    return (values.min(0) - low) * 254 / np.where(np.ptp(values, axis=0), np.ptp(values, axis=0), 1)


def test_the_dither_is_uniform_and_differs_between_blocks():
    z = np.random.default_rng(0).standard_normal((2, 64, 2000), "f4")
    first, second = map(dither_of, z)
    assert scipy.stats.kstest(first, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.1


@byte_tiles
@dtypes
@pytest.mark.parametrize("threads", [1, 3])
def test_products_in_8_bits(name, dtype, threads):
    """Against the same rounding in float64: 256 levels for each column of each block."""

    def rounded(values, phases=None):
        step = np.ptp(values, axis=0) / (255 if phases is None else 254)
        levels = (values - values.min(0)) / np.where(step > 0, step, 1)
        levels = np.rint(levels if phases is None else levels + phases)
        return (levels - levels.mean(0)) * step + values.mean(0)

    for rows, width, nodes in [*SIZES, (4100, 50, 49)]:
        (z, h_frame, _), (x, x_frame, right) = (
            framed(rows, nodes, "f4", 1),
            framed(rows, width, dtype),
        )
        left = (np.tanh(z.astype(float)) - h_frame.shift) / h_frame.unit
        backend = IntegerBackend(name, threads, in_bytes=True)
        products, parts = backend.products(nodes, width), [slice(None), slice(rows // 2, None)] * 5
        for part in parts:
            products.add(
                backend.tanh_block(z[part].copy(), h_frame), backend.block(x[part], x_frame)
            )
        products.finish()
        h = np.vstack([rounded(left[part], dither_of(z[part])) for part in parts])
        t = np.vstack([right[part] if x.itemsize == 1 else rounded(right[part]) for part in parts])
        left, right = (np.vstack([values[part] for part in parts]) for values in (left, right))
        errors = np.sum((h - left) ** 2, 0), np.sum((t - right) ** 2, 0)
        assert relative_error(np.triu(products.gram), np.triu(h.T @ h - np.diag(errors[0]))) < 5e-5
        assert relative_error(products.cross, h.T @ t) < 1e-4
        assert relative_error(products.left_sum, left.sum(0)) < 1e-6
        for got, wanted in zip(products.rounding, errors, strict=True):
            np.testing.assert_allclose(got[0], wanted, rtol=0.01, atol=1e-9)


@byte_tiles
def test_the_kernels_tanh_is_numpys(name):
    z = np.float32(np.r_[np.linspace(-9, 9, 3001), 1e-20, -1e30, 1e30])[None]
    backend = IntegerBackend(name, in_bytes=True)
    products = backend.products(z.size)
    products.add(backend.tanh_block(z.copy(), Standardizer.identity(z.size)))
    products.finish()
    errors = np.abs(products.left_sum - np.tanh(z[0].astype(float)))
    assert errors.max() < 1e-5
    assert errors[np.abs(z[0]) < 4].max() < 5e-7


@pytest.mark.parametrize("name", host_tiles())
@pytest.mark.parametrize("dtype", ["u1", "i1", "f4"])
@pytest.mark.parametrize("density", [0.002, 1 / 3, 0.49])
def test_sparse_ternary_weights(name, dtype, density):
    """Which a processor with VBMI gathers, and one with AVX2 alone adds if there are many nodes."""
    rng, backend = np.random.default_rng(0), IntegerBackend(name, 2)
    sizes = [
        (5, 3, 9),
        (13, 64, 16),
        (50, 1025, 33),
        (25, 4099, 100),
        (9, 512, 200),
        (333, 577, 251),
    ]
    for rows, width, nodes in sizes:
        x, frame, values = framed(rows, width, dtype)
        weights = rng.choice(
            np.int8([-1, 0, 1]), (width, nodes), p=[density / 2, 1 - density, density / 2]
        )
        weights[:, 0] = -1  # one node that has every column holds its group back
        affine = Affine(weights, 0.3, rng.normal(size=nodes))
        got = backend.projection(affine, may_round=True)(backend.block(x, frame))
        wanted = 0.3 * values @ weights + affine.bias
        assert relative_error(got, wanted) < (1e-5 if x.itemsize == 1 else 3e-4)


@variants
@pytest.mark.parametrize("layout", ["C", "F", "padded", "every other", "reversed"])
def test_moments_whatever_the_strides(make, tolerance, layout):
    x, frame, values = framed(203, 37, "f4")
    raw = {
        "C": x,
        "F": np.asfortranarray(x),
        "padded": np.hstack([x, x])[:, :37],
        "every other": np.repeat(x, 2, 1)[:, ::2],
        "reversed": x[::-1].copy()[::-1],
    }[layout]
    got = make().block(raw, frame).moments
    wanted = values.sum(0), (values**2).sum(0), x.min(0), x.max(0), (values**2).sum(1)
    assert max(map(relative_error, got, wanted, strict=True)) < min(tolerance, 3e-6)


@pytest.mark.parametrize("name", host_tiles())
def test_largest_values_do_not_overflow(name):
    backend, width = IntegerBackend(name), 70_000
    project = backend.projection(
        Affine(np.ones((width, 9), "i1"), 1.0, np.zeros(9)), may_round=True
    )
    z = project(backend.block(np.full((3, width), 255, "u1"), Standardizer.identity(width)))
    np.testing.assert_allclose(z, 255 * width, rtol=1e-5)

    x = np.column_stack([np.full(1024, 255), np.full(1024, -255), np.eye(1024)[0]]).astype("f4")
    products, block = backend.products(3, 3), backend.block(x, Standardizer.identity(3))
    products.add(block, block)
    np.testing.assert_allclose(products.cross, x.T @ x, rtol=1e-3)


def test_every_float16_value():
    every = np.arange(2**16, dtype="u2").view("f2")
    finite = every[np.isfinite(every)].reshape(-1, 8)
    block = CompiledBackend("f4").block(finite, Standardizer.identity(8))
    np.testing.assert_array_equal(block.values, finite.astype("f4"))
    assert is_finite(finite)
    assert not any(is_finite(np.float16([1, bad])) for bad in (np.nan, np.inf, -np.inf))
