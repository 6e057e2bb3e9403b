"""Pieces of LLVM code for the kernels that hold their sums in vector registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Emitter:
    """Vector loads and stores at byte offsets, and single instructions."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def at(self, address: Any, *steps: tuple[Any, Any]) -> Any:
        """address + the sum of count × stride over the steps."""
        for step in steps:
            count, stride = (I64(n) if isinstance(n, int) else n for n in step)
            address = self.builder.gep(address, [self.builder.mul(count, stride)])
        return address

    def pointer(self, address: Any, element: Any) -> Any:
        return self.builder.bitcast(address, ir.VectorType(element, self.lanes).as_pointer())

    def load(self, address: Any, element: Any) -> Any:
        return self.builder.load(self.pointer(address, element), align=1)

    def scalar(self, address: Any, element: Any) -> Any:
        return self.builder.load(self.builder.bitcast(address, element.as_pointer()), align=1)

    def splat(self, value: Any) -> Any:
        vector = ir.Constant(ir.VectorType(value.type, self.lanes), None)
        vector = self.builder.insert_element(vector, value, I32(0))
        everywhere = ir.Constant(ir.VectorType(I32, self.lanes), None)
        return self.builder.shuffle_vector(vector, vector, everywhere)

    def broadcast(self, address: Any, element: Any) -> Any:
        return self.splat(self.scalar(address, element))

    def zeros(self, element: Any = I32) -> Any:
        """A variable that holds a vector."""
        zero = ir.Constant(ir.VectorType(element, self.lanes), None)
        return cgutils.alloca_once_value(self.builder, zero)

    def prefetch(self, address: Any, *, level: int = 2) -> None:
        """Of data that is to be read, into this level of the cache."""
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [address, I32(0), I32(4 - level), I32(1)])

    def instruction(self, name: str, first: Any, second: Any, total: Any = None) -> Any:
        """name(first, second), added to `total` if the instruction does that.

        Assembly, because LLVM's x86 intrinsics change signature between its versions.
        """
        register = "v" if self.lanes == 16 else "x"  # only AVX-512 reaches the upper 16
        operands = [first, second] + ([] if total is None else [total])
        kind = ir.FunctionType(first.type, [first.type] * len(operands))
        places = f"={register},{register},{register}" + ("" if total is None else ",0")
        return self.builder.asm(kind, f"{name} $2, $1, $0", places, operands, side_effect=False)
