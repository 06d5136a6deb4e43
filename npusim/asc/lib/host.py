"""pyasc's `asc.lib.host`, which computes the tiling of a Matmul. It imports, and fails on use."""

from npusim.asc.unmodelled import CUBE, placeholders

_NAMES = """
    BatchMatmulTiling CubeFormat DataType DequantType MatmulApiTiling MatmulConfigParams MatrixMadType MatrixTraverse
    MultiCoreMatmulTiling PlatformAscendC PlatformAscendCManager ScheduleType TPosition get_ascendc_platform"""

globals().update(placeholders("asc.lib.host", CUBE, _NAMES))
