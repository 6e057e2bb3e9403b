"""Every implementation of the block products that this processor can run, against float64."""

import numpy as np
import pytest

from streamelm.compute.blas import Arithmetic
from streamelm.compute.compiled import CompiledArithmetic
from streamelm.compute.frame import Affine, Frame
from streamelm.compute.integer import IntegerArithmetic
from streamelm.compute.tiles import host_tiles
from streamelm.engine.reading import is_finite
from support import relative_error, table

VARIANTS = {
    "numpy-single": (lambda: Arithmetic("f4"), 3e-6),
    "numpy-double": (lambda: Arithmetic("f8"), 1e-13),
    "compiled-single": (lambda: CompiledArithmetic("f4"), 3e-6),
    "compiled-double": (lambda: CompiledArithmetic("f8"), 1e-13),
    **{name: (lambda name=name: IntegerArithmetic(name), 3e-4) for name in host_tiles()},
    **{
        f"{name}-threads": (lambda name=name: IntegerArithmetic(name, 3), 3e-4)
        for name in host_tiles()
    },
}
SIZES = [(1, 1, 1), (2, 3, 5), (7, 49, 17), (333, 95, 48), (1023, 257, 250), (1024, 2101, 97)]

variants = pytest.mark.parametrize(("make", "tolerance"), VARIANTS.values(), ids=VARIANTS)
dtypes = pytest.mark.parametrize("dtype", ["u1", "i1", "f4", "f8"])


def framed(rows, width, dtype, seed=0):
    x = table(rows, width, seed=seed, dtype=dtype)
    frame = Frame.around(x.mean(0, dtype=float) + 0.3, 2.7)
    return x, frame, (x - frame.shift) / frame.unit


@variants
@dtypes
def test_projection(make, tolerance, dtype):
    rng = np.random.default_rng(0)
    for rows, width, nodes in SIZES:
        x, frame, values = framed(rows, width, dtype)
        affine = Affine(rng.integers(-1, 2, (width, nodes), "i1"), 0.3, rng.normal(size=nodes))
        arithmetic = make()
        project = arithmetic.projection(affine, may_round=True)
        for part in (slice(None), slice(rows // 2, None)):  # a short block follows a long one
            wanted = 0.3 * values[part] @ affine.weights + affine.bias
            got = project(arithmetic.block(x[part], frame))
            assert relative_error(got, wanted) < max(tolerance, 1e-12)


@variants
@dtypes
def test_projection_without_rounding(make, tolerance, dtype):
    rng = np.random.default_rng(0)
    for rows, width, nodes in SIZES:
        x, frame, values = framed(rows, width, dtype)
        affine = Affine(rng.normal(size=(width, nodes)), 0.3, rng.normal(size=nodes))
        arithmetic = make()
        got = arithmetic.projection(affine)(arithmetic.block(x, frame))
        assert relative_error(got, 0.3 * values @ affine.weights + affine.bias) < min(
            max(tolerance, 1e-12), 3e-6
        )


@variants
@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_gram_of_bytes(make, tolerance, dtype):
    for rows, width, _ in SIZES[:-1]:
        (x, frame, values), arithmetic = framed(rows, width, dtype), make()
        products = arithmetic.products(width)
        products.add(arithmetic.block(x, frame))
        assert (
            relative_error(np.triu(products.sums()["gram"]), np.triu(values.T @ values)) < tolerance
        )


@variants
@dtypes
def test_products(make, tolerance, dtype):
    for rows, width, nodes in SIZES:
        (h, h_frame, left), (x, x_frame, right) = (
            framed(rows, nodes, "f4", 1),
            framed(rows, width, dtype),
        )
        arithmetic = make()
        products = arithmetic.products(nodes, width)
        for part in (slice(None), slice(rows // 2, None)):
            products.add(arithmetic.block(h[part], h_frame), arithmetic.block(x[part], x_frame))
        left, right = (np.vstack([v, v[rows // 2 :]]) for v in (left, right))
        sums = products.sums()
        assert relative_error(np.triu(sums["gram"]), np.triu(left.T @ left)) < tolerance
        assert relative_error(sums["cross"], left.T @ right) < tolerance
        assert relative_error(sums["left_sum"], left.sum(0)) < 3 * tolerance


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
    assert max(map(relative_error, got, wanted)) < min(tolerance, 3e-6)


@pytest.mark.parametrize("name", host_tiles())
def test_largest_values_do_not_overflow(name):
    arithmetic, width = IntegerArithmetic(name), 70_000
    project = arithmetic.projection(
        Affine(np.ones((width, 9), "i1"), 1.0, np.zeros(9)), may_round=True
    )
    z = project(arithmetic.block(np.full((3, width), 255, "u1"), Frame.identity(width)))
    np.testing.assert_allclose(z, 255 * width, rtol=1e-5)

    x = np.column_stack([np.full(1024, 255), np.full(1024, -255), np.eye(1024)[0]]).astype("f4")
    products, block = arithmetic.products(3, 3), arithmetic.block(x, Frame.identity(3))
    products.add(block, block)
    np.testing.assert_allclose(products.sums()["cross"], x.T @ x, rtol=1e-3)


def test_every_float16_value():
    every = np.arange(2**16, dtype="u2").view("f2")
    finite = every[np.isfinite(every)].reshape(-1, 8)
    block = CompiledArithmetic("f4").block(finite, Frame.identity(8))
    np.testing.assert_array_equal(block.values, finite.astype("f4"))
    assert is_finite(finite)
    assert not any(is_finite(np.float16([1, bad])) for bad in (np.nan, np.inf, -np.inf))
