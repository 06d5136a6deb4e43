"""The names that newer versions of Ascend C give to the same instructions."""

from npusim.isa import compare, elementwise, modes, quantise  # noqa: F401  (They declare the instructions.)
from npusim.isa.instruction import DSL_FUNCTIONS

__all__ = ["cast_dequant", "compares", "disable_dma_atomic", "mul_add_relu"]

cast_dequant = DSL_FUNCTIONS["cast_deq"]
compares = DSL_FUNCTIONS["compare_scalar"]
disable_dma_atomic = DSL_FUNCTIONS["set_atomic_none"]
mul_add_relu = DSL_FUNCTIONS["fused_mul_add_relu"]
