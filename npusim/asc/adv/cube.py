"""pyasc's names for the cube unit. A module may import them; using one is an error that says why."""

from npusim.asc.unmodelled import CUBE, placeholders

_CLASSES = (
    "Matmul MatmulApiStaticTiling MatmulBatchParams MatmulConfig MatmulFuncParams MatmulQuantParams "
    "MatmulShapeParams MatmulType TCubeTiling"
)
_FUNCTIONS = (
    "get_basic_config get_ib_share_norm_config get_matmul_api_tiling get_mdl_config get_mm_config get_normal_config "
    "get_special_basic_config get_special_mdl_config register_matmul"
)

CUBE_NAMES = placeholders("asc.adv", CUBE, f"{_CLASSES} {_FUNCTIONS}")
