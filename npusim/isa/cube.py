"""The cube unit's copies and image loads. Kernels may name their parameters, but what needs its memories cannot run."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

from npusim.dtypes import DataType
from npusim.errors import NotModelledError
from npusim.isa.decoder import Decoder
from npusim.isa.instruction import declare
from npusim.isa.step import Step
from npusim.machine.gm import GlobalPlace
from npusim.machine.log import S

__all__ = [
    "AippChannelPaddingParams",
    "AippColorSpaceConvParams",
    "AippDataTypeConvParams",
    "AippInputFormat",
    "AippPaddingParams",
    "AippParams",
    "AippSingleLineParams",
    "AippSwapParams",
    "BlockMode",
    "DataCopyCO12DstParams",
    "DataCopyEnhancedParams",
    "DeqScale",
    "LoadImageToLocalParams",
    "QuantModes",
    "load_image_to_local",
    "pad_t",
]


class AippInputFormat(IntEnum):
    YUV420SP_U8 = 0
    XRGB8888_U8 = 1
    RGB888_U8 = 4
    YUV400_U8 = 9


class BlockMode(IntEnum):
    BLOCK_MODE_NORMAL = 0
    BLOCK_MODE_MATRIX = 1
    BLOCK_MODE_VECTOR = 2
    BLOCK_MODE_SMALL_CHANNEL = 3
    BLOCK_MODE_DEPTHWISE = 4


class DeqScale(IntEnum):
    DEQ_NONE = 0
    DEQ = 1
    VDEQ = 2
    DEQ8 = 3
    VDEQ8 = 4
    DEQ16 = 5
    VDEQ16 = 6


class QuantModes(IntEnum):
    NoQuant = 0
    F322F16 = 1
    F322BF16 = 2
    DEQF16 = 3
    VDEQF16 = 4
    QF322B8_PRE = 5
    VQF322B8_PRE = 6
    REQ8 = 7
    VREQ8 = 8


class pad_t(IntEnum):
    PAD_NONE = 0
    PAD_MODE1 = 1
    PAD_MODE2 = 2
    PAD_MODE3 = 3
    PAD_MODE4 = 4
    PAD_MODE5 = 5
    PAD_MODE6 = 6
    PAD_MODE7 = 7
    PAD_MODE8 = 8


class DataCopyEnhancedParams(NamedTuple):
    """These act only on copies from and to L0C. As on the device, copies among GM and UB ignore them."""

    block_mode: BlockMode = BlockMode.BLOCK_MODE_NORMAL
    deq_scale: DeqScale = DeqScale.DEQ_NONE
    deq_value_in: int = 0
    sid_store_mode_in: int = 0
    is_relu_in: bool = False
    pad_mode_in: pad_t = pad_t.PAD_NONE
    pad_value_in: int = 0


class DataCopyCO12DstParams(NamedTuple):
    n_size: int
    m_size: int
    dst_stride: int
    src_stride: int
    quant_pre: QuantModes = QuantModes.NoQuant
    relu_pre: int = 0
    channel_split: bool = False
    nz2nd_en: bool = False


class LoadImageToLocalParams(NamedTuple):
    horiz_size: int = 2
    vert_size: int = 2
    horiz_start_pos: int = 0
    vert_start_pos: int = 0
    src_horiz_size: int = 2
    top_pad_size: int = 0
    bot_pad_size: int = 0
    left_pad_size: int = 0
    right_pad_size: int = 0


class AippPaddingParams(NamedTuple):
    padding_mode: int = 0
    padding_value_ch0: float = 0
    padding_value_ch1: float = 0
    padding_value_ch2: float = 0
    padding_value_ch3: float = 0


class AippSwapParams(NamedTuple):
    is_swap_rb: bool = False
    is_swap_uv: bool = False
    is_swap_ax: bool = False


class AippSingleLineParams(NamedTuple):
    is_single_line_copy: bool = False


class AippDataTypeConvParams(NamedTuple):
    dtc_mean_ch0: int = 0
    dtc_mean_ch1: int = 0
    dtc_mean_ch2: int = 0
    dtc_min_ch0: float = 0
    dtc_min_ch1: float = 0
    dtc_min_ch2: float = 0
    dtc_var_ch0: float = 1
    dtc_var_ch1: float = 1
    dtc_var_ch2: float = 1
    dtc_round_mode: int = 0


class AippChannelPaddingParams(NamedTuple):
    c_padding_mode: int = 0
    c_padding_value: float = 0


class AippColorSpaceConvParams(NamedTuple):
    is_enable_csc: bool = False
    csc_matrix_r0_c0: int = 0
    csc_matrix_r0_c1: int = 0
    csc_matrix_r0_c2: int = 0
    csc_matrix_r1_c0: int = 0
    csc_matrix_r1_c1: int = 0
    csc_matrix_r1_c2: int = 0
    csc_matrix_r2_c0: int = 0
    csc_matrix_r2_c1: int = 0
    csc_matrix_r2_c2: int = 0
    csc_bias_in_0: int = 0
    csc_bias_in_1: int = 0
    csc_bias_in_2: int = 0
    csc_bias_out_0: int = 0
    csc_bias_out_1: int = 0
    csc_bias_out_2: int = 0


class AippParams(NamedTuple):
    dtype: DataType
    padding_params: AippPaddingParams | None = None
    swap_params: AippSwapParams | None = None
    single_line_params: AippSingleLineParams | None = None
    dtc_params: AippDataTypeConvParams | None = None
    c_padding_params: AippChannelPaddingParams | None = None
    csc_params: AippColorSpaceConvParams | None = None


def not_modelled(what: str) -> NoReturn:
    raise NotModelledError(f"{what}; the cube unit and its memories are not modelled")


def load_image_to_local(dst: Any, load_data_params: LoadImageToLocalParams) -> NoReturn:
    not_modelled("LoadImageToLocal writes to L1")


def _set_one_plane(decoder: Decoder, src0: GlobalPlace, input_format: AippInputFormat, config: AippParams) -> Step:
    """The settings act on LoadImageToLocal alone, so no kernel that runs here can tell whether they were kept."""
    return decoder.nothing()


def _set_two_planes(
    decoder: Decoder, src0: GlobalPlace, src1: GlobalPlace, input_format: AippInputFormat, config: AippParams
) -> Step:
    return decoder.nothing()


declare("SetAippFunctions", "set_aipp_functions", [_set_one_plane, _set_two_planes], pipe=S)
