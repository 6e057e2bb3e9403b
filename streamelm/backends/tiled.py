"""What the integer products share: the tile kernel on some threads, and its padded operands."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamelm.backends.base import Products
from streamelm.backends.buffers import Buffers, aligned_zeros
from streamelm.backends.kernels import packing
from streamelm.backends.kernels.tiles import PANEL, TILES, UNROLL, multiplier
from streamelm.backends.threads import in_threads


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def padded(values: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    """With zeros, to whole panels."""
    result = np.zeros(round_up(len(values), PANEL), dtype)
    result[: len(values)] = values
    return result


def panels_shape(depth: int, width: int, per_word: int) -> tuple[int, int, int]:
    return -(-width // PANEL), round_up(-(-depth // per_word), UNROLL), PANEL


class Multiplier:
    """Calls the `multiply` of `kernels.tiles`."""

    def __init__(self, tile_name: str, threads: int) -> None:
        self.tile_name, self.tile, self.threads = tile_name, TILES[tile_name], threads

    def __call__(self, *operands: Any, as_bytes: bool, upper: bool = False) -> None:
        kernel = multiplier(self.tile_name, as_bytes)
        in_threads(lambda share: kernel(*operands, upper, share), self.threads)


class TiledProducts(Products):
    """Its sums are views of arrays that are padded to whole panels."""

    def __init__(self, left_width: int, right_width: int, multiply: Multiplier) -> None:
        self._multiply, self._buffers = multiply, Buffers()
        left, right = round_up(left_width, PANEL), round_up(right_width, PANEL)
        self._padded_gram = aligned_zeros((left, left), np.float64)
        self._padded_cross = aligned_zeros((left, right), np.float64)
        self.gram = self._padded_gram[:left_width, :left_width]
        self.cross = self._padded_cross[:left_width, :right_width]
        self.left_sum = np.zeros(left_width)

    def _as_left(self, panels: np.ndarray, flips: int = 0) -> np.ndarray:
        """In panels one tile high, so that a tile reads whole cache lines."""
        height = self._multiply.tile.height
        count, depth, _ = panels.shape
        narrow = self._buffers.get("narrow", (count * PANEL // height, depth, height), np.int32)
        packing.narrow_panels(panels, flips, narrow)
        return narrow
