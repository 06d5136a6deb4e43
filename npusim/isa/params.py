"""Parameter structs, with pyasc's names and defaults. They are tuples, so that they can key decoded instructions."""

from typing import NamedTuple

from npusim.dtypes import DataType


class UnaryRepeatParams(NamedTuple):
    """Pitches, in 32-byte blocks."""

    dst_blk_stride: int = 1
    src_blk_stride: int = 1
    dst_rep_stride: int = 8
    src_rep_stride: int = 8


class BinaryRepeatParams(NamedTuple):
    """Pitches, in 32-byte blocks."""

    dst_blk_stride: int = 1
    src0_blk_stride: int = 1
    src1_blk_stride: int = 1
    dst_rep_stride: int = 8
    src0_rep_stride: int = 8
    src1_rep_stride: int = 8


class DataCopyParams(NamedTuple):
    """For DataCopy, the length and the gaps are in 32-byte blocks. For DataCopyPad, see DataCopyExtParams."""

    block_count: int = 1
    block_len: int = 0
    src_stride: int = 0
    dst_stride: int = 0


class DataCopyExtParams(NamedTuple):
    """The length is in bytes; a gap is in bytes on the GM side and in 32-byte blocks on the UB side."""

    block_count: int = 1
    block_len: int = 0
    src_stride: int = 0
    dst_stride: int = 0
    rsv: int = 0


class DataCopyPadParams(NamedTuple):
    """Paddings are in elements. The value is the element's bits."""

    is_pad: bool = False
    left_padding: int = 0
    right_padding: int = 0
    padding_value: int = 0


class DataCopyPadExtParams(NamedTuple):
    """Paddings are in elements."""

    dtype: DataType
    is_pad: bool = False
    left_padding: int = 0
    right_padding: int = 0
    padding_value: float = 0
