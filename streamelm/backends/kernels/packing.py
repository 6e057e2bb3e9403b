"""Kernels that measure a block and round it to int16.

Each reads the rows as stored and standardises on the way, as (value - shift) × factor in the dtype
of `shift`, so no standardised copy of the block is made. Columns past `shift` are padding.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from streamelm.backends.kernels.jit import Kernel

inlined = register_jitable(forceinline=True, error_model="numpy", fastmath=True)


@intrinsic
def use_widest_vectors(_: Any) -> Any:
    """Let LLVM vectorise the calling kernel at 512 bits, which it avoids on Intel by default."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.void(), generate


@intrinsic
def like(_: Any, value: Any, array: Any) -> Any:
    """`value` as the dtype of `array`, where numba would widen int16 - float32 to float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], value, array.dtype)

    return array.dtype(value, array), generate


@Kernel
def widen_halves(bits: np.ndarray, out: np.ndarray) -> None:
    """Finite float16 values, which numba knows only as bits, to float32."""
    use_widest_vectors()
    for i in range(len(bits)):
        half = np.uint32(bits[i])
        normal = np.uint32(((half & 0x7FFF) << 13) + ((127 - 15) << 23)).view(np.float32)
        size = normal if half & 0x7C00 else np.float32(np.int32(half & 0x3FF)) * np.float32(2**-24)
        out[i] = -size if half & 0x8000 else size


@Kernel
def standardize(raw: np.ndarray, shift: np.ndarray, factor: np.ndarray, out: np.ndarray) -> None:
    use_widest_vectors()
    for i in range(len(raw)):
        row, values = raw[i], out[i]
        for k in range(len(shift)):
            values[k] = (like(row[k], shift) - shift[k]) * factor[k]


@Kernel
def measure(
    raw: np.ndarray,
    shift: np.ndarray,
    factor: np.ndarray,
    total: np.ndarray,
    squares: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    row_squares: np.ndarray,
) -> None:
    """Add up each column, its squares and each row's squares, and widen the stored extremes."""
    use_widest_vectors()
    rows = len(raw)
    for i in range(0, rows - 3, 4):  # four rows share each load and store of the sums
        a, b, c, d = raw[i], raw[i + 1], raw[i + 2], raw[i + 3]
        aa = bb = cc = dd = 0.0
        for k in range(len(shift)):
            p, q = (a[k] - shift[k]) * factor[k], (b[k] - shift[k]) * factor[k]
            r, s = (c[k] - shift[k]) * factor[k], (d[k] - shift[k]) * factor[k]
            total[k] += p + q + r + s
            squares[k] += p * p + q * q + r * r + s * s
            aa, bb, cc, dd = aa + p * p, bb + q * q, cc + r * r, dd + s * s
        row_squares[i], row_squares[i + 1], row_squares[i + 2], row_squares[i + 3] = aa, bb, cc, dd
        for k in range(len(shift)):
            low[k] = min(low[k], a[k], b[k], c[k], d[k])
            high[k] = max(high[k], a[k], b[k], c[k], d[k])
    for i in range(rows - rows % 4, rows):
        row_squares[i] = 0
        for k in range(len(shift)):
            p = (raw[i, k] - shift[k]) * factor[k]
            total[k] += p
            squares[k] += p * p
            row_squares[i] += p * p
            low[k], high[k] = min(low[k], raw[i, k]), max(high[k], raw[i, k])


@Kernel
def copy_bytes(raw: np.ndarray, width: int, flip: int, out: np.ndarray) -> None:
    """Each XORed with `flip`."""
    use_widest_vectors()
    for i in range(len(raw)):
        source, target, mask = raw[i], out[i], np.uint8(flip)
        for k in range(width):
            target[k] = source[k] ^ mask


@Kernel
def round_rows(
    raw: np.ndarray, shift: np.ndarray, factor: np.ndarray, out: np.ndarray, steps: np.ndarray
) -> None:
    """Round each row so that its peak is 32,767; `steps` gets what 1 then stands for."""
    use_widest_vectors()
    rows, width = len(raw), len(shift)
    values = np.empty(width, np.float32)
    bits = values.view(np.int32)  # magnitudes order as integers do, and that maximum vectorises
    for i in range(rows):
        row, rounded = raw[i], out[i]
        for k in range(width):
            values[k] = (like(row[k], shift) - shift[k]) * factor[k]
        peak = np.int32(0)
        for k in range(width):
            peak = max(peak, np.int32(bits[k] & 0x7FFFFFFF))
        steps[i] = max(np.int32(peak).view(np.float32), np.float32(1e-30)) / np.float32(32767)
        up = np.float32(1) / steps[i]
        for k in range(width):
            rounded[k] = np.int32(np.rint(values[k] * up))


@Kernel
def round_columns(
    raw: np.ndarray, shift: np.ndarray, factor: np.ndarray, out: np.ndarray, totals: np.ndarray
) -> None:
    """Round into panels whose words pair two rows, and add the rounded columns to `totals`."""
    use_widest_vectors()
    rows, width = len(raw), len(shift)
    panels, depth, lanes = out.shape
    words = np.zeros(panels * lanes, np.int32)
    for pair in range(depth):
        if 2 * pair < rows:
            even, odd = raw[2 * pair], raw[min(2 * pair + 1, rows - 1)]
            keep_odd = np.int32(-1 if 2 * pair + 1 < rows else 0)
            for k in range(width):
                low = np.int32(np.rint((like(even[k], shift) - shift[k]) * factor[k]))
                high = np.int32(np.rint((like(odd[k], shift) - shift[k]) * factor[k])) & keep_odd
                words[k] = (low & 0xFFFF) | (high << 16)
                totals[k] += low + high
        else:
            words[:] = 0
        spread_words(words, out, pair)


@inlined
def spread_words(words: np.ndarray, out: np.ndarray, depth: int) -> None:
    """One word for each column goes to its panel."""
    lanes = out.shape[2]
    for panel in range(len(out)):
        source, target = words[panel * lanes :], out[panel, depth]
        for k in range(lanes):
            target[k] = source[k]


@Kernel
def narrow_panels(panels: np.ndarray, flips: int, out: np.ndarray) -> None:
    """The same words, XORed with `flips`, in panels of fewer lanes."""
    use_widest_vectors()
    lanes, mask = out.shape[2], np.int32(flips)
    per_panel = panels.shape[2] // lanes
    for narrow in range(len(out)):
        source, target = panels[narrow // per_panel], out[narrow]
        first = np.uint64(narrow % per_panel * lanes)
        for depth in range(out.shape[1]):
            for k in range(np.uint64(lanes)):
                target[depth, k] = source[depth, first + k] ^ mask


@Kernel
def interleave(weights: np.ndarray, out: np.ndarray) -> None:
    """Lay weights out as [panel, depth, lane, place in the word]."""
    panels, _, lanes, per_word = out.shape
    for i in range(len(weights)):
        for panel in range(panels):
            source, target = weights[i, panel * lanes :], out[panel, i // per_word]
            for k in range(min(lanes, len(source))):
                target[k, i % per_word] = source[k]
