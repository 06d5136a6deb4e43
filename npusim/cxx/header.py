"""The headers that are generated: enums, parameter structs and free functions, all from their Python declarations."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator
from enum import Enum
from itertools import product
from typing import Any

from npusim import asc
from npusim.asc import adv
from npusim.asc.struct import Field, Struct
from npusim.dtypes import DataType
from npusim.isa.decoder import Instruction
from npusim.isa.instruction import INSTRUCTIONS, signature
from npusim.machine.gm import GlobalPlace
from npusim.machine.ub import Place

# The vendor's other headers that kernels include. Each gives all that kernel_operator.h does.
_KERNEL_HEADERS = """
    kernel_tiling/kernel_tiling.h kernel_basic_intf.h kernel_vec_intf.h kernel_tensor.h kernel_tpipe.h kernel_type.h
    kernel_common.h kernel_utils.h kernel_log.h ascendc/host_api/tiling/template_argument.h graph/c_types.h"""
_HOST_HEADERS = "acl/acl_rt.h acl/acl_base.h"
_DATA_TYPE_CODES = """FLOAT=0 FLOAT16=1 INT8=2 INT32=3 UINT8=4 INT16=6 UINT16=7 UINT32=8 INT64=9 UINT64=10 DOUBLE=11
    BOOL=12 COMPLEX64=16 BF16=27 INT4=29 COMPLEX32=33"""

_TYPE_NAMES = {"SelMode": "SELMODE", "PipeID": "pipe_t", "SoftmaxTiling": "SoftMaxTiling"}
_MORE_MEMBERS = {"TPosition": "LCM = VECCALC", "HardEvent": "MAX"}
_FIELD_DEFAULTS = {
    "CopyRepeatParams": {"dst_repeat_size": 8, "src_repeat_size": 8},
    "GatherMaskParams": {"repeat_times": 0, "src0_repeat_stride": 8, "src1_repeat_stride": 8},
    "Nz2NdParamsFull": {"nd_num": 1, "src_nd_matrix_stride": 1, "dst_nd_matrix_stride": 1},
}
_OTHER_SPELLINGS = {
    "CompareScalar": "Compares",
    "SetAtomicNone": "DisableDmaAtomic",
    "FusedMulAddRelu": "MulAddRelu",
    "CastDeq": "CastDequant",
    "Broadcast": "BroadCast",
    "Arange": "ArithProgression",
}
# These are in calls.h.
_BY_HAND = {"gather_mask", "set_pad_value", "adv.axpy", "adv.concat", "adv.cumsum", "adv.softmax", "adv.swish"}
# Operands have the template's first type, T, but for these, which have its second, U.
_SECOND_TYPE = {
    **dict.fromkeys(["cast", "cast_deq", "reduce_data_block", "reduce_pair_elem", "reduce_repeat"], "src"),
    **dict.fromkeys(["mul_add_dst", "add_relu_cast", "sub_relu_cast", "mul_cast", "add_deq_relu"], "src0 src1"),
    **dict.fromkeys(["compare", "compare_scalar"], "dst"),
    "axpy": "src scalar",
    "select": "sel_mask",
}
_ANY_TYPE = {"src_offset", "dst_offset", "src0_offset", "offset", "index", "dst_index", "shared_tmp_buffer"}
_ANY_TYPE_IN = {"sort32": "src1", "adv.quant": "dst", "trans_data_to_5hd": "dst_or_list src_or_list"}
_TEMPLATE_VALUES = {
    *("is_set_mask", "is_vec_deq", "half_block", "is_full_sort", "mode"),
    *("is_reuse_source", "reuse_source", "basic_block", "taylor_expand_level"),
}
# Template parameters after T that Python works out from the other arguments, or that choose among implementations.
_MORE_TEMPLATE = {"adv.broadcast": ["int32_t dim", "int32_t axis"]}
_LISTS = {"dst_shape": "dim", "src_shape": "dim"}
# The library's temporary buffer comes before the first of these.
_AFTER_TEMPORARY = {"count", "scalar", "scale", "params", "epsilon"}


def public_types() -> dict[str, type]:
    return {name: value for module in (asc, adv) for name, value in vars(module).items() if isinstance(value, type)}


def _name(kind: type) -> str:
    return _TYPE_NAMES.get(kind.__name__, kind.__name__)


def _camel(name: str) -> str:
    first, *rest = name.removesuffix("_in").split("_")
    return first + "".join(word.capitalize() for word in rest)


def _literal(value: Any) -> str:
    return f"{_name(type(value))}::{value.name}" if isinstance(value, Enum) else str(value).lower()


def _plain_type(kind: Any) -> str | None:
    """Integer fields are wider than the vendor's, so that a value which does not fit is reported, not cut short."""
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _name(kind)
    return {bool: "bool", int: "uint32_t", float: "float"}.get(kind)


def _enum(kind: type[Enum]) -> str:
    name = _name(kind)
    members = [f"{key} = {member.value}" for key, member in kind.__members__.items()]
    body = ", ".join([*members, _MORE_MEMBERS[name]] if name in _MORE_MEMBERS else members)
    reader = f'template <> constexpr const char* npusim::enum_reader<AscendC::{name}> = "{kind.__name__}_[i[#]]";'
    if name.endswith("_t"):
        return f"enum {name} {{ {body} }};\nnamespace AscendC {{ using ::{name}; }}\n{reader}"
    return f"namespace AscendC {{ enum class {name} {{ {body} }}; }}\n{reader}"


def _fields(kind: Any) -> dict[str, Any] | None:
    """The types of a parameter struct's fields, if they are all plain."""
    if issubclass(kind, Struct):
        fields = kind.struct_fields.items()
        return {name: float if field.dtype.is_float() else int for name, field in fields if isinstance(field, Field)}
    hints = typing.get_type_hints(kind) if hasattr(kind, "_fields") else {}
    return hints if all(hint is DataType or _plain_type(hint) for hint in hints.values()) else None


def _field_type(field: str, hint: Any, is_template: bool) -> str | None:
    if hint is int and field.startswith(("padding_value", "deq_value")):
        return "uint64_t"
    return "T" if is_template and hint is float else _plain_type(hint)


def _struct(kind: Any, fields: dict[str, Any]) -> str:
    """The basic API's structs take all fields or none, which is how a call tells braced arguments apart."""
    name, is_template = _name(kind), "dtype" in fields
    defaults = getattr(kind, "_field_defaults", {}) | _FIELD_DEFAULTS.get(name, {})
    plain = {field: hint for field, hint in fields.items() if hint is not DataType}
    names = [*map(_camel, plain)]
    parameters = [f"{_field_type(field, hint, is_template)} {_camel(field)}" for field, hint in plain.items()]
    members = [f"{each} = {_literal(defaults.get(field, '{}'))}" for each, field in zip(parameters, plain, strict=True)]
    if name == "SliceInfo" or kind.__module__.startswith(adv.__name__):
        parameters[1:] = members[1:]
    values = ", ".join(["npusim::Type<T>{}"] * is_template + names)
    opening = f"{kind.__name__}(" if issubclass(kind, tuple) else f"struct({kind.__name__}, {list(fields)}, "
    return (
        f"namespace AscendC {{ {'template <class T> ' * is_template}struct {name} {{ {'; '.join(members)};\n"
        f"  constexpr {name}() {{}}\n"
        f"  constexpr {name}({', '.join(parameters)}) : {', '.join(f'{each}({each})' for each in names)} {{}}\n"
        f'  void Put() const {{ npusim::put_call("{opening}", {values}); }} }}; }}'
    )


def _structs() -> dict[type, dict[str, Any]]:
    kinds = (kind for kind in public_types().values() if issubclass(kind, tuple | Struct) and kind is not Struct)
    return {kind: fields for kind in kinds if not kind.__name__.endswith("Options") and (fields := _fields(kind))}


class _Function:
    """The C++ overloads of one Python overload."""

    def __init__(self, instruction: Instruction, overload: Callable[..., Any], structs: dict[type, Any]) -> None:
        self.key, self.structs = instruction.dsl_name, structs
        self.name = instruction.name.split()[0].split("<")[0]
        self.names, self.defaults, self.classes = signature(overload)[:3]
        self.is_library = self.key.startswith("adv.")
        # Its mask and repeat count are deduced: a call keeps their values, and a template gets the vendor's types.
        self.is_binary_repeat = {"src1", "mask", "repeat_times", "repeat_params"} <= set(self.names)
        self.has_type = any({Place, GlobalPlace, DataType} & set(kinds) for kinds in self.classes.values())

    def _element(self, name: str) -> str:
        return "U" if name in _SECOND_TYPE.get(self.key, "").split() else "T"

    def _spelled(self, name: str, kind: type) -> str | None:
        element = self._element(name)
        if kind is Place and name == "temp_buffer":
            return "const LocalTensor<uint8_t>&"
        if kind is Place and (name in _ANY_TYPE or name in _ANY_TYPE_IN.get(self.key, "").split()):
            return "const npusim::AnyLocal&"
        if kind in (Place, GlobalPlace):
            return f"const {'Local' if kind is Place else 'Global'}Tensor<{element}>&"
        if kind is float:
            return f"const npusim::Same<{element}>&" if self.has_type and self.key != "adv.quant" else "float"
        if kind is int and name == "count":  # Exactly the vendor's, since kernels pass these functions to templates.
            return "uint32_t" if self.is_library else "const int32_t&"
        if kind is int:
            return "uint64_t" if name.startswith("mask_") else "int64_t"
        if kind in self.structs:
            return f"const {_name(kind)}{'<T>' * ('dtype' in self.structs[kind])}&"
        return _plain_type(kind)

    def _choices(self, name: str) -> list[tuple[str, str]]:
        """Each way to give an argument: its C++ parameter, which is empty if there is none, and what is sent."""
        kinds = self.classes[name]
        if name in _TEMPLATE_VALUES or name == "reduce_type":
            return [("", name)]
        if name in ("dtype", "pattern"):
            return [("", "npusim::Type<T>{}" if name == "dtype" else "Pattern::value")]
        if self.is_binary_repeat and name in ("mask", "repeat_times"):
            return [("M mask", "npusim::Mask(mask)") if name == "mask" else (f"R {name}", f"int64_t({name})")]
        if name == "mask" and tuple in kinds:
            return [("npusim::Mask mask", name)]
        if name in _LISTS:
            return [(f"const uint32_t* {name}", f"npusim::list({name}, {2 if 'pattern' in self.names else 'dim'})")]
        if name == "tiling" and self.key == "adv.rmsnorm":
            return [("const RmsNormTiling& tiling", name)]
        if {float, bool} & set(kinds):
            kinds = kinds[:-1]  # Python takes an int for either.
        default = f" = {_literal(self.defaults[name])}" if self.defaults.get(name) is not None else ""
        spellings = filter(None, (self._spelled(name, kind) for kind in kinds))
        choices = [(f"{spelled} {name}{default}", name) for spelled in spellings]
        return [*choices, ("", "npusim::NONE")] if type(None) in kinds else choices

    def _template(self) -> str:
        parts = ["ReduceType reduce_type"] * ("reduce_type" in self.names) + ["class T"] * self.has_type
        if any(self._element(name) == "U" for name in self.names):
            parts.append("class U")
        parts += ["class Pattern"] * ("pattern" in self.names) + _MORE_TEMPLATE.get(self.key, [])
        for name in filter(_TEMPLATE_VALUES.__contains__, self.names):
            default = f" = {_literal(self.defaults[name])}" if name in self.defaults else ""
            parts.append(f"{_plain_type(self.classes[name][0])} {name}{default}")
        if self.has_type and _TEMPLATE_VALUES.isdisjoint(self.names):
            parts.append("bool = true")
        parts += ["class M", "class R"] * self.is_binary_repeat
        return f"template <{', '.join(parts)}>" if parts else "inline"

    def _order(self) -> list[str]:
        names = [name for name in self.names if name != "temp_buffer"]
        if "temp_buffer" in self.names:
            later = _AFTER_TEMPORARY | ({"src_shape"} if "pattern" in names else set())
            names.insert(next((at for at, name in enumerate(names) if name in later), len(names)), "temp_buffer")
        return names

    def definitions(self) -> Iterator[str]:
        if self.key == "select" and self.names[-1] == "sel_mode":
            return
        for choice in product(*map(self._choices, self.names)):
            chosen = dict(zip(self.names, choice, strict=True))
            parameters = ", ".join(filter(None, (chosen[name][0] for name in self._order())))
            if "pad_params" in chosen and parameters.count("ExtParams") == 1:
                continue
            request = ", ".join([f'"{self.key}({", ".join(["{}"] * len(choice))})"', *(sent for _, sent in choice)])
            for name in filter(None, (self.name, _OTHER_SPELLINGS.get(self.name))):
                yield f"{self._template()} void {name}({parameters}) {{ npusim::call({request}); }}"


def generated_headers() -> dict[str, str]:
    """Their texts, by path."""
    structs = _structs()
    enums = {kind: None for kind in public_types().values() if issubclass(kind, Enum)}
    types = [*map(_enum, enums), *(_struct(kind, fields) for kind, fields in structs.items())]
    types += [f"using AscendC::{_name(kind)};" for kind in structs if issubclass(kind, Struct)]
    types += [f"#define DT_{code.replace('=', ' ')}" for code in _DATA_TYPE_CODES.split()]
    functions = [
        definition
        for key, instruction in INSTRUCTIONS.items()
        if key not in _BY_HAND
        for overload in instruction.overloads
        for definition in _Function(instruction, overload, structs).definitions()
    ]
    return {
        "npusim/generated_types.h": "\n".join([*types, ""]),
        "npusim/generated_instructions.h": "\n".join(["namespace AscendC {", *dict.fromkeys(functions), "}", ""]),
        **dict.fromkeys(_KERNEL_HEADERS.split(), '#include "kernel_operator.h"\n'),
        **dict.fromkeys(_HOST_HEADERS.split(), '#include "acl/acl.h"\n'),
    }
