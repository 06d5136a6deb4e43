"""pyasc's names for the cube unit. A module may import them; using one is an error that says why."""

from __future__ import annotations

from typing import Any, NoReturn

from npusim.errors import NotModelledError

_CLASSES = (
    "Matmul MatmulApiStaticTiling MatmulBatchParams MatmulConfig MatmulFuncParams MatmulQuantParams "
    "MatmulShapeParams MatmulType TCubeTiling"
)
_FUNCTIONS = (
    "get_basic_config get_ib_share_norm_config get_matmul_api_tiling get_mdl_config get_mm_config get_normal_config "
    "get_special_basic_config get_special_mdl_config register_matmul"
)


def _refuse(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotModelledError(
        f"adv.{cls.__name__} is for the cube unit, which is not modelled: npusim has vector cores only"
    )


# All are classes, so that they also serve in annotations.
CUBE_NAMES = {name: type(name, (), {"__new__": _refuse}) for name in f"{_CLASSES} {_FUNCTIONS}".split()}
