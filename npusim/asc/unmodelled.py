"""The names of pyasc that npusim does not model. They import, and may be named in annotations, but any use fails."""

from __future__ import annotations

from typing import Any, NoReturn

from npusim.errors import NotModelledError

CUBE = "is for the cube unit, which is not modelled"


class _Unmodelled(type):
    _message: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotModelledError(cls._message)

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith(("_", "pytest")):  # Python and pytest probe every global for such names.
            raise AttributeError(name)
        raise NotModelledError(cls._message)


def placeholders(module: str, reason: str, names: str) -> dict[str, Any]:
    return {name: _Unmodelled(name, (), {"_message": f"{module}.{name} {reason}"}) for name in names.split()}


_REASONS = {
    CUBE: """
        mmad mmad_with_sparse MmadParams set_hf32_mode set_hf32_trans_mode set_mm_layout_transform
        load_data load_data_with_sparse load_data_with_transpose init_const_value InitConstValueParams
        set_load_data_boundary set_load_data_padding_value set_load_data_repeat LoadDataRepeatParam
        LoadData2DParams LoadData2DParamsV2 LoadData2dTransposeParams LoadData2dTransposeParamsV2
        LoadData3DParamsV1 LoadData3DParamsV2 LoadData3DParamsV2Pro
        fixpipe set_fix_pipe_pre_quant_flag FixpipeConfig FixpipeParamsV220
        property DEFAULT_C0_SIZE ONE_BLK_SIZE TOTAL_L0C_SIZE TOTAL_L1_SIZE""",
    "pastes C++ into the kernel, which is not modelled: write that part in Python": "inline",
    "is for communication between devices, which is not modelled": "get_hccl_context set_hccl_context",
    "is for the scalar unit's atomic stores, which are not modelled": "get_store_atomic_config set_store_atomic_config",
    "is not modelled: kernels are not compiled, so they have no addresses": "get_program_counter",
    "is not modelled: npusim checks every access to UB anyway": "check_local_memory_ia CheckLocalMemoryIAParam",
}
UNMODELLED = {
    name: placeholder
    for reason, names in _REASONS.items()
    for name, placeholder in placeholders("asc", reason, names).items()
}
