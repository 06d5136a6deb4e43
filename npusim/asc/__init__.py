"""The kernel language, with the names and signatures of pyasc, Huawei's Python form of Ascend C."""

import importlib
from typing import Any

from npusim.asc import lib, runtime
from npusim.asc.kernel import ConstExpr, jit
from npusim.asc.pipe import TBuf, TPipe, get_tpipe_ptr
from npusim.asc.queues import TQue, TQueBind
from npusim.asc.scalars import ceildiv, number, static_range
from npusim.asc.scalars import runtime_range as range
from npusim.asc.shapes import ShapeInfo, TensorShape, array, get_shape_size
from npusim.asc.struct import Field, Struct, StructField
from npusim.asc.system import *
from npusim.asc.tensors import GlobalAddress, GlobalTensor, LocalTensor
from npusim.dtypes import *
from npusim.isa import dsl_names
from npusim.isa.enums import *
from npusim.isa.params import *

globals().update(dsl_names())


def __getattr__(name: str) -> Any:
    if name == "adv":  # Loaded on first use, to keep start-up short.
        return importlib.import_module(f"{__name__}.adv")
    raise AttributeError(f"asc.{name} does not exist, or is not modelled by npusim; docs/instructions.md lists what is")
