"""AscendQuant."""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.asc.adv.routine import Work, element_count, one_step, routine, vector
from npusim.asc.adv.tiling import QuantConfig
from npusim.checks.undefined import lane_by_lane
from npusim.dtypes import Array
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine.lanes import BLOCK, round_up
from npusim.machine.ub import Place
from npusim.report.source import Param


def _quant(
    decoder: Decoder,
    dst: Place,
    src: Place,
    scale: float,
    offset: float,
    count: int | None = None,
    temp_buffer: Place | None = None,
    reuse_source: bool = False,
    config: QuantConfig | None = None,
) -> Step:
    decoder.require_types("src", src.dtype, dst.dtype)
    if config and config.calc_count and config.work_local_size:
        decoder.arguments["count"] = config.calc_count
    count = element_count(decoder, src)
    if not count:
        return decoder.nothing()
    convert = numbers.converter(src.dtype)

    def meaning(x: Array, scale: Any) -> Any:
        # Every step is in float16, whatever the source's type.
        scaled = x.astype(np.float16) * np.float16(convert(scale)) + np.float16(convert(offset))
        return np.nan_to_num(np.rint(scaled).clip(-128, 127))

    work = Work(3, 2 * BLOCK, round_up(2 * count), in_place=["src"])
    return one_step(decoder, meaning, lane_by_lane, {"dst": vector(dst, count)}, {"src": vector(src, count)}, work)


routine("AscendQuant", "quant", _quant, "float16->int8 float32->int8", is_exact=True, scalar=Param(2, "scale"))
