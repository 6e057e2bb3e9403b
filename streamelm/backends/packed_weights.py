"""Integer weights, laid out for each of the kernels that can multiply rows by them."""

import numpy as np

from streamelm.backends.buffers import aligned_zeros
from streamelm.backends.kernels import adding, gathering, packing
from streamelm.backends.kernels.tiles import Tile
from streamelm.backends.threads import in_threads
from streamelm.backends.tiled import Multiplier, padded, panels_shape

# Above these fractions of ternary weights that are not 0, the dense tile is faster.
GATHERED_DENSITY, ADDED_DENSITY = 0.5, 0.4
# Adding needs enough nodes to repay the transposing, and so few that their totals stay in the cache.
ADDED_NODES = range(200, 2049)
ADDED_WIDTHS = range(512, 32_769)  # wider rows come in blocks of less than a strip


class DenseWeights:
    """For the tile kernel. `size` is the bytes of a row's value."""

    def __init__(self, weights: np.ndarray, gains: np.ndarray, size: int, multiply: Multiplier):
        self.height, self._multiply, self._as_bytes = multiply.tile.height, multiply, size == 1
        self._gains, self._width = gains, weights.shape[1]
        per_word = 4 // size
        shape = panels_shape(len(weights), self._width, per_word)
        panels = aligned_zeros((*shape, per_word), f"i{size}")
        packing.interleave(np.ascontiguousarray(weights), panels)
        self._panels = panels.view(np.int32)[..., 0]

    def apply(
        self, words: np.ndarray, steps: np.ndarray, before: np.ndarray, z: np.ndarray
    ) -> None:
        """z = before + the products."""
        if before is not z:
            z[:] = before
        left = words.reshape(-1, self.height, words.shape[1]).transpose(0, 2, 1)
        operands = left, steps, self._panels, self._gains, z, (len(z), self._width)
        self._multiply(*operands, as_bytes=self._as_bytes)


class GatheredWeights:
    """Ternary ones, for the kernel that skips their zeros."""

    height = gathering.HEIGHT

    def __init__(self, weights: np.ndarray, gains: np.ndarray, size: int, multiply: Multiplier):
        self._gains, self._threads = gains, multiply.threads
        self._kernel = gathering.gatherer(size == 1)
        row_bytes, groups = size * len(weights), -(-weights.shape[1] // gathering.GROUP)
        strips = -(-row_bytes // gathering.STRIP_BYTES)
        most = groups * (row_bytes // (4 * gathering.STEPS) + strips)  # unused pages cost nothing
        self._firsts = np.zeros((strips, groups + 1), np.int64)
        self._offsets = np.zeros(most, np.int64)
        self._tables = aligned_zeros((most, gathering.STEPS, 2, gathering.WINDOW), np.int8)
        schedule = self._firsts, self._offsets, self._tables
        gathering.schedule(np.ascontiguousarray(weights), size, *schedule)

    def apply(
        self, words: np.ndarray, steps: np.ndarray, before: np.ndarray, z: np.ndarray
    ) -> None:
        """z = before + the products."""

        def add(share: tuple[int, int]) -> None:
            for strip, firsts in enumerate(self._firsts):
                schedule = firsts, self._offsets, self._tables
                self._kernel(words, steps, *schedule, self._gains, z if strip else before, z, share)

        in_threads(add, self._threads)


class AddedWeights:
    """Ternary ones, for the kernel that adds up columns."""

    def __init__(self, weights: np.ndarray, gains: np.ndarray, size: int, multiply: Multiplier):
        as_bytes = size == 1
        self.height, self._kernel = adding.strip_rows(as_bytes), adding.adder(as_bytes)
        turns, offsets, sums = adding.schedule(np.ascontiguousarray(weights))
        starts = padded(sums * (adding.CENTRE if as_bytes else 0), np.float32)
        self._weights = turns, offsets, starts, gains
        self._scratch = [
            (
                aligned_zeros((adding.WINDOW + 1, adding.LANES), np.int32),
                aligned_zeros((len(gains), self.height), np.float32),
            )
            for _ in range(multiply.threads)
        ]

    def apply(
        self, words: np.ndarray, steps: np.ndarray, before: np.ndarray, z: np.ndarray
    ) -> None:
        """z = before + the products."""

        def add(share: tuple[int, int]) -> None:
            self._kernel(words, steps, *self._weights, before, z, *self._scratch[share[0]], share)

        in_threads(add, len(self._scratch))


type PackedWeights = DenseWeights | GatheredWeights | AddedWeights


def fastest_for_ternary(weights: np.ndarray, tile: Tile) -> type[PackedWeights]:
    density, (width, nodes) = np.count_nonzero(weights) / weights.size, weights.shape
    if tile.gathers and density < GATHERED_DENSITY:
        return GatheredWeights
    suits_adding = density < ADDED_DENSITY and nodes in ADDED_NODES and width in ADDED_WIDTHS
    return AddedWeights if suits_adding and not tile.multiplies_bytes else DenseWeights
