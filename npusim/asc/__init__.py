"""The kernel language, with the names and signatures of pyasc, Huawei's Python form of Ascend C."""

import types as _types
import typing as _typing

from npusim import isa as _isa
from npusim.asc import adv, language, lib, runtime
from npusim.asc.allocators import LocalMemAllocator, LocalTensorAuto, pop_stack_buffer
from npusim.asc.debug import *
from npusim.asc.kernel import ConstExpr, jit
from npusim.asc.options import CodegenOptions, CompileOptions, LaunchOptions
from npusim.asc.pipe import TBuf, TBufPool, TPipe, TQueSync, get_tpipe_ptr
from npusim.asc.queues import TQue, TQueBind
from npusim.asc.registers import *
from npusim.asc.results import *
from npusim.asc.scalar_unit import *
from npusim.asc.scalars import ceildiv, number, static_range
from npusim.asc.scalars import runtime_range as range
from npusim.asc.shapes import ShapeInfo, TensorShape, array, get_shape_size
from npusim.asc.struct import Field, Struct, StructField
from npusim.asc.system import *
from npusim.asc.tensor_lists import *
from npusim.asc.tensors import GlobalAddress, GlobalTensor, LocalTensor
from npusim.asc.unmodelled import UNMODELLED as _UNMODELLED
from npusim.dtypes import (
    DataType,
    KnownTypes,
    bfloat16,
    bit,
    bool_,
    double,
    float16,
    float32,
    float64,
    float_,
    half,
    int1,
    int8,
    int16,
    int32,
    int64,
    int_,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)
from npusim.isa.enums import *
from npusim.isa.params import (
    BinaryRepeatParams,
    DataCopyExtParams,
    DataCopyPadExtParams,
    DataCopyPadParams,
    DataCopyParams,
    UnaryRepeatParams,
)

# What is imported above wins: `registers` wraps some declared instructions to return their results.
globals().update(_UNMODELLED | _isa.dsl_names() | globals())
__all__ = [name for name, value in globals().items() if name[0] != "_" and type(value) is not _types.ModuleType]

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...
