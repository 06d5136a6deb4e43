"""The advanced library. Each routine computes in one step at an estimated cost; its reads and writes are checked."""

# ruff: noqa: F401
from typing import Any

from npusim.asc.adv import elementwise, quantization, reduction
from npusim.asc.adv.cube import CUBE_NAMES
from npusim.asc.adv.layout import concat
from npusim.asc.adv.normalization import softmax
from npusim.asc.adv.tiling import (
    CumSumInfo,
    MeanParams,
    QuantConfig,
    ReducePattern,
    RmsNormTiling,
    SoftmaxTiling,
    SumParams,
)
from npusim.isa.instruction import DSL_FUNCTIONS

_ROUTINES = {name.removeprefix("adv."): call for name, call in DSL_FUNCTIONS.items() if name.startswith("adv.")}
globals().update(CUBE_NAMES | _ROUTINES | {"concat": concat, "softmax": softmax})


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"asc.adv.{name} does not exist, or is not modelled by npusim; docs/instructions.md lists what is"
    )
