"""Kernels that pack a block into panels of signed bytes, whose words hold four rows of a column."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from streamelm.backends.kernels.jit import Kernel
from streamelm.backends.kernels.packing import inlined, like, spread_words, use_widest_vectors

SIGN_BITS = -0x7F7F7F80  # 0x80 in every byte of a word
GOLDEN = 0x9E3779B1  # the factor of Fibonacci hashing
# The rows of a block's terms. A standardised value is step × its byte + offset. Of the rounding
# errors, there are their squares, and their products with the rows' signs and the centred values.
STEP, OFFSET, TOTAL, ERROR_SQUARES, ERROR_SIGNED, ERROR_SLOPE = range(6)
N_TERMS = 6


@inlined
def _tanh(z: np.float32) -> np.float32:
    """Nine terms of Lambert's continued fraction: within 3e-7 below 4, and 7e-6 anywhere."""
    x = min(max(z, np.float32(-6.3)), np.float32(6.3))
    s = x * x
    above = ((s + np.float32(990)) * s + np.float32(135135)) * s + np.float32(4729725)
    below = ((np.float32(45) * s + np.float32(13860)) * s + np.float32(945945)) * s
    below += np.float32(16216200)
    return x * (above * s + np.float32(34459425)) / (below * s + np.float32(34459425))


@inlined
def _level(
    value: Any, low: Any, factor: Any, applies_tanh: bool, is_present: bool
) -> tuple[np.int32, np.float32]:
    """The nearest of the levels 0 to 255, and the error. Padding gets 128, which stands for 0."""
    level = np.float32(((_tanh(np.float32(value)) if applies_tanh else value) - low) * factor)
    level = level * np.float32(is_present) + np.float32(0 if is_present else 128)
    nearest = np.rint(min(max(level, np.float32(0)), np.float32(255)))
    return np.int32(nearest), level - nearest


@inlined
def _four_rows(
    raw: np.ndarray, first: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Past the end, the last row stands in."""
    last = len(raw) - 1
    a, b = raw[min(first, last)], raw[min(first + 1, last)]
    return a, b, raw[min(first + 2, last)], raw[min(first + 3, last)]


@inlined
def _hash(row: np.ndarray, width: int) -> np.int64:
    """32 bits as if at random, but the same for equal rows."""
    mixed = np.float32(0.75 * row[width // 4] + 0.57 * row[width // 2] + 0.32 * row[3 * width // 4])
    return np.int64(mixed.view(np.uint32) >> 8) * GOLDEN & 0xFFFFFFFF


@inlined
def _sign(row: np.ndarray, width: int) -> np.float32:
    return np.float32(1 if _hash(row, width) >> 31 else -1)


@inlined
def _phase(seed: np.int64, column: int) -> float:
    """From 0 to 1, as if at random."""
    mixed = (seed + column * GOLDEN) & 0xFFFFFFFF
    for _ in range(2):
        mixed = (mixed ^ mixed >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return mixed / 2**32


@inlined
def _find_extremes_of_tanh(z: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for k in range(len(low)):
        low[k] = high[k] = z[0, k]
    for i in range(0, len(z), 4):
        a, b, c, d = _four_rows(z, i)
        for k in range(len(low)):
            low[k] = min(low[k], a[k], b[k], c[k], d[k])
            high[k] = max(high[k], a[k], b[k], c[k], d[k])
    for k in range(len(low)):
        low[k], high[k] = _tanh(np.float32(low[k])), _tanh(np.float32(high[k]))


@cache
def byte_rounder(applies_tanh: bool) -> Callable[..., None]:
    def round_to_bytes(
        raw: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        shift: np.ndarray,
        factor: np.ndarray,
        out: np.ndarray,
        terms: np.ndarray,
    ) -> None:
        """Give each column 256 levels from `low` to `high`. With tanh, it finds those itself.

        `terms` are for (value − shift) × factor. The offset leaves each column its exact mean.
        Saturated values of tanh lie just inside the extremes, and would all be rounded outwards.
        So its levels are dithered: each column of each block has them at another place.
        """
        use_widest_vectors()
        if applies_tanh:
            _find_extremes_of_tanh(raw, low, high)
        rows, width = len(raw), len(low)
        per_unit = np.zeros_like(low)
        seed = _hash(raw[0], width) ^ _hash(raw[rows // 2], width) >> 1
        for k in range(width):
            if high[k] - low[k] > 256 * np.finfo(low.dtype).tiny:
                per_unit[k] = (254 if applies_tanh else 255) / (high[k] - low[k])
                if applies_tanh:
                    low[k] -= _phase(seed, k) / per_unit[k]
        words, totals = np.zeros(out.shape[0] * out.shape[2], np.int32), np.zeros(width, np.int32)
        lost, squares = np.zeros(width, np.float32), np.zeros(width, np.float32)
        slopes, signed = np.zeros(width, np.float32), np.zeros(width, np.float32)
        for quad in range(out.shape[1]):
            four, present = _four_rows(raw, 4 * quad), rows - 4 * quad
            signs = _sign(four[0], width), _sign(four[1], width)
            more_signs = _sign(four[2], width), _sign(four[3], width)
            for k in range(width):
                least, up = low[k], per_unit[k]
                a, p = _level(like(four[0][k], low), least, up, applies_tanh, present > 0)
                b, q = _level(like(four[1][k], low), least, up, applies_tanh, present > 1)
                c, r = _level(like(four[2][k], low), least, up, applies_tanh, present > 2)
                d, s = _level(like(four[3][k], low), least, up, applies_tanh, present > 3)
                words[k] = np.int32(a | b << 8 | c << 16 | d << 24) ^ np.int32(SIGN_BITS)
                totals[k] += np.int32(a + b + c + d - 4 * 128)
                lost[k] += p + q + r + s
                squares[k] += p * p + q * q + r * r + s * s
                signed[k] += p * signs[0] + q * signs[1] + r * more_signs[0] + s * more_signs[1]
                slopes[k] += p * (np.float32(a) + p) + q * (np.float32(b) + q)
                slopes[k] += r * (np.float32(c) + r) + s * (np.float32(d) + s)
            spread_words(words, out, quad)
        for k in range(width):
            step, mean_lost = factor[k] / per_unit[k] if per_unit[k] else 0.0, lost[k] / rows
            terms[STEP, k] = step
            terms[OFFSET, k] = (low[k] - shift[k]) * factor[k] + step * (128 + mean_lost)
            terms[TOTAL, k] = step * totals[k] + rows * terms[OFFSET, k]
            mean_level = totals[k] / rows + 128 + mean_lost
            terms[ERROR_SQUARES, k] = step * step * (squares[k] - lost[k] * mean_lost)
            terms[ERROR_SIGNED, k] = step * signed[k]
            terms[ERROR_SLOPE, k] = step * step * (slopes[k] - lost[k] * mean_level)

    return Kernel(round_to_bytes)


@Kernel
def pack_bytes(
    raw: np.ndarray,
    shift: np.ndarray,
    factor: np.ndarray,
    totals: np.ndarray,
    flip: int,
    out: np.ndarray,
    terms: np.ndarray,
) -> None:
    """As `round_to_bytes`, for bytes whose standardised `totals` are known. `flip` makes them signed."""
    use_widest_vectors()
    words = np.zeros(out.shape[0] * out.shape[2], np.int32)
    for quad in range(out.shape[1]):
        a, b, c, d = _four_rows(raw, 4 * quad)
        present = (1 << 8 * min(4, max(0, len(raw) - 4 * quad))) - 1  # the padding stays 0
        flips, mask = np.int32(flip * 0x01010101), np.int32(present)
        for k in range(len(shift)):
            word = np.int32(a[k]) | np.int32(b[k]) << 8 | np.int32(c[k]) << 16
            words[k] = np.int32(np.int32(word | np.int32(d[k]) << 24) ^ flips) & mask
        spread_words(words, out, quad)
    for k in range(len(shift)):
        terms[STEP, k], terms[OFFSET, k] = factor[k], (flip - shift[k]) * factor[k]
        terms[TOTAL, k] = totals[k]
