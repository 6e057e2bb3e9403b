"""Block products in 16 bits."""

from typing import Any

import numpy as np

from streamelm.backends.base import Block
from streamelm.backends.kernels import packing
from streamelm.backends.kernels.tiles import DEPTH
from streamelm.backends.tiled import TiledProducts, padded, panels_shape

MOST_ROWS = 2 * DEPTH  # of a block, since one tile must span it
# Two columns no longer than this have a dot product below 2³¹ (Cauchy–Schwarz), even after rounding
# has lengthened each by up to ½√1024.
LONGEST_COLUMN = 46_300
LARGEST_VALUE = 32_760


class ShortProducts(TiledProducts):
    """Rounds each column of a block to int16, multiplies exactly, and adds up in float64.

    All sums see the same rounded left block, so they are an exact least-squares problem.
    """

    def _rounded(self, name: str, block: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The block's panels, what 1 stands for in each column, and the rounded columns' sums."""
        rows, width = block.raw.shape
        moments, standardizer = block.moments, block.standardizer
        assert rows <= MOST_ROWS
        reach = np.maximum(moments.high - standardizer.shift, standardizer.shift - moments.low)
        peak = reach / standardizer.unit
        step = np.maximum(np.sqrt(moments.squares) / LONGEST_COLUMN, peak / LARGEST_VALUE)
        shift, _ = standardizer.narrowest(block.raw.dtype)
        smallest = float(np.finfo(shift.dtype).tiny)  # keeps the factor finite
        factor = (1 / np.maximum(step * standardizer.unit, smallest)).astype(shift.dtype)
        panels = self._buffers.get(name, panels_shape(rows, width, 2), np.int32)
        totals = np.zeros(width, np.int32)
        packing.round_columns(block.contiguous, shift, factor, panels, totals)
        step = 1 / factor.astype(np.float64) / standardizer.unit
        return panels, padded(step), totals * step

    def add(self, left: Block, right: Block | None = None) -> None:
        panels, steps, totals = self._rounded("left", left)
        self.left_sum += totals
        narrow = self._as_left(panels), steps
        out = self._padded_gram, self.gram.shape
        self._multiply(*narrow, panels, steps, *out, as_bytes=False, upper=True)
        if right is not None:
            panels, steps, _ = self._rounded("right", right)
            out = self._padded_cross, self.cross.shape
            self._multiply(*narrow, panels, steps, *out, as_bytes=False)
