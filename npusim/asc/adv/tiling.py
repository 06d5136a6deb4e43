"""The parameter structs of the library's routines."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from npusim.asc.struct import Field, Struct
from npusim.dtypes import float32, int32


class SoftmaxTiling(Struct):
    """One whose `src_m` and `src_k` are not the source's shape, an empty one included, is worked out anew."""

    src_m = Field(int32, 0)
    src_k = Field(int32, 0)
    src_size = Field(int32, 0)
    out_max_m = Field(int32, 0)
    out_max_k = Field(int32, 0)
    out_max_size = Field(int32, 0)
    split_m = Field(int32, 0)
    split_k = Field(int32, 0)
    split_size = Field(int32, 0)
    reduce_m = Field(int32, 0)
    reduce_k = Field(int32, 0)
    reduce_size = Field(int32, 0)
    range_m = Field(int32, 0)
    tail_m = Field(int32, 0)
    tail_split_size = Field(int32, 0)
    tail_reduce_size = Field(int32, 0)


class RmsNormTiling(Struct):
    """`loop_round` passes over `main_bs_length` rows of `h_length` elements, then one over `tail_bs_length`."""

    b_length = Field(int32, 0)
    s_length = Field(int32, 0)
    h_length = Field(int32, 0)
    original_h_length = Field(int32, 0)
    reciprocal_of_h_length = Field(float32, 0.0)
    main_bsh_length = Field(int32, 0)
    main_bs_length = Field(int32, 0)
    main_bs_length_align = Field(int32, 0)
    loop_round = Field(int32, 0)
    input_tail_pos = Field(int32, 0)
    tail_bsh_length = Field(int32, 0)
    tail_bs_length = Field(int32, 0)


class QuantConfig(NamedTuple):
    """If `calc_count` and `work_local_size` are both set, they replace the count and the size of the temp buffer."""

    calc_count: int = 0
    offset_count: int = 0
    scale_count: int = 0
    work_local_size: int = 0


class SumParams(NamedTuple):
    """`outter` rows (the vendor's spelling), `inner` elements apart, of which the first `n` count."""

    outter: int
    inner: int
    n: int


class MeanParams(SumParams):
    __slots__ = ()


class CumSumInfo(NamedTuple):
    outter: int
    inner: int


class ReducePattern(IntEnum):
    """Which axis of a matrix is reduced (R) and which stays (A)."""

    AR = 0
    RA = 1
