"""The back end for x86 processors, which chooses among the integer kernels."""

import numpy as np

from streamelm.backends.base import Block, Products, Projection, chosen_by_first_block
from streamelm.backends.byte_products import ByteProducts, TanhBlock
from streamelm.backends.compiled import CompiledBackend
from streamelm.backends.integer_projection import IntegerProjection
from streamelm.backends.short_products import MOST_ROWS, ShortProducts
from streamelm.backends.standardizer import Affine, Standardizer
from streamelm.backends.tiled import Multiplier


class IntegerBackend(CompiledBackend):
    """With `in_bytes`, a hidden layer's products are made in 8 bits if the tile can do that."""

    def __init__(
        self, tile_name: str, threads: int = 1, block_rows: int = 1, *, in_bytes: bool = False
    ) -> None:
        super().__init__(np.float32, threads)
        self.multiplier, self.block_rows = Multiplier(tile_name, threads), block_rows
        self.in_bytes = in_bytes and self.multiplier.tile.multiplies_bytes

    def tanh_block(self, z: np.ndarray, standardizer: Standardizer) -> Block:
        return TanhBlock(z, standardizer, self)

    def projection(self, affine: Affine, *, may_round: bool = False) -> Projection:
        def choose(block: Block) -> Projection:
            unit, weights = block.standardizer.unit, affine.weights
            is_bytes = block.raw.dtype.itemsize == 1 and bool((unit == unit[0]).all())
            if not isinstance(weights, np.ndarray) or len(affine.bias) <= 8:
                wins = False
            elif weights.dtype == np.int8:
                wins = is_bytes or may_round
            else:  # pieces of float weights must fill the tiles, and stay in the cache
                is_fitting = 1 << 14 < weights.size < 1 << 25
                wins = is_bytes and self.multiplier.tile.multiplies_bytes and is_fitting
            if wins:
                return IntegerProjection(affine, block, self.multiplier, as_bytes=is_bytes)
            return CompiledBackend.projection(self, affine)

        return chosen_by_first_block(choose)

    def products(
        self, left_width: int, right_width: int = 0, *, may_round: bool = True
    ) -> Products:
        if may_round and self.in_bytes:
            return ByteProducts(left_width, right_width, self.multiplier)
        if may_round and self.block_rows <= MOST_ROWS:  # longer blocks are narrow, where BLAS wins
            return ShortProducts(left_width, right_width, self.multiplier)
        return super().products(left_width, right_width)

    def gram(self, width: int, dtype: np.dtype) -> Products:
        if dtype.itemsize == 1 and self.multiplier.tile.multiplies_bytes:
            return ByteProducts(width, 0, self.multiplier)
        return super().gram(width, dtype)
