import re

import numpy as np
import pytest

import npusim
from npusim.programs.stack_ball_query import reference
from npusim.tools.demos.stack_ball_query import from_source, lidar_scene
from support import ROOT, SHARED, kinds, needs_shared

SEED = SHARED / "seeds" / "stack_ball_query.h"

HOST = """
constexpr int MOST = 2 * 2;
BEGIN_TILING_DATA_DEF(Inner) TILING_DATA_FIELD_DEF(float, bias); END_TILING_DATA_DEF;
BEGIN_TILING_DATA_DEF(PickTiling)
TILING_DATA_FIELD_DEF(uint8_t, count);
TILING_DATA_FIELD_DEF_ARR(int64_t, MOST, indices);
TILING_DATA_FIELD_DEF_STRUCT(Inner, inner);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(Pick, PickTiling)
"""
ENTRY = """
#include "lib/math/kernel_operator_sin_intf.h"
#include "../shared/scale.h"  // 注释
template <class T, int step> __global__ __aicore__ void pick(GM_ADDR list, GM_ADDR y, GM_ADDR unused, GM_ADDR tiling) {
    GET_TILING_DATA(data, tiling);
    AscendC::ListTensorDesc tensors(list);
    for (int n = 0; TILING_KEY_IS(3) && n < data.count; n++)
        ((DTYPE_Y*)y)[n * step] = SCALE * tensors.GetDataPtr<T>(n)[data.indices[n]] + data.inner.bias;
}
"""


@needs_shared
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("count_type", ["int32", "int64"])
def test_the_operators_own_header_is_exact(dtype, count_type):
    xyz, centres, *counts = lidar_scene(2301, 13, 2, dtype, 1)
    inputs = xyz, centres, *(each.astype(count_type) for each in counts), 1.5, 5
    with npusim.Device() as device:
        np.testing.assert_array_equal(from_source(SEED, *inputs), reference(*inputs))
    assert not device.report.findings


@needs_shared
def test_the_operators_own_header_has_two_hazards_on_the_910a():
    with npusim.Device("910a", on_error="collect") as device:
        from_source(SEED, *lidar_scene(101, 30, 2, "float32", 0), 1.5, 5)
    assert kinds(device.report) == ["flag-misuse", "stale-cache"]


def test_an_operators_folder_runs_as_it_is(tmp_path):
    root = tmp_path / "my ops"
    for name, text in {
        "pick/op_host/pick_tiling.h": HOST,
        "pick/op_kernel/pick.cpp": ENTRY,
        "shared/op_kernel/scale.h": "#define SCALE 2",
    }.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    def launch(key=3, **changes):
        source = root / "pick/op_kernel/pick.cpp"
        kernel = npusim.load(source, "pick", template=[np.int16, 2], defines={"DTYPE_Y": np.float32}, tiling_key=key)
        y, tiling = np.zeros(4, np.float32), {"count": 2, "indices": [1, 2], "inner": {"bias": 0.5}} | changes
        kernel[1]([np.int16([1, 2]), np.int16([3, 4, 5])], y, None, tiling)
        return y.tolist()

    assert launch() == [4.5, 0, 10.5, 0]
    assert launch(key=4) == [0, 0, 0, 0]
    with pytest.raises(npusim.KernelFault, match=r"list\[0\]"):
        launch(indices=[2, 2])
    for changes, message in [({"count": 256}, "cannot hold 256"), ({"indices": [0] * 5}, "has 4 elements")]:
        with pytest.raises(npusim.InputError, match=message):
            launch(**changes)
    with pytest.raises(npusim.InputError, match="no field `cuont`"):
        launch(cuont=1)
    (root / "shared/op_kernel/scale.h").write_text("#define SCALE 3")
    assert launch() == [6.5, 0, 15.5, 0]


def test_an_api_that_is_lacking_is_named_at_its_line(tmp_path):
    (tmp_path / "k.cpp").write_text("void k() {\n  AscendC::Mmad();\n}")
    with pytest.raises(npusim.InputError, match=r"(?s)k\.cpp:2: .*`Mmad`.* not modelled"):
        npusim.load(tmp_path / "k.cpp", "k")[1]()


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUSIM_CXX", "no-such-compiler")
    (tmp_path / "k.cpp").write_text("void k() {}")
    with pytest.raises(npusim.InputError, match="no-such-compiler is not on PATH"):
        npusim.load(tmp_path / "k.cpp", "k")[1]()


def test_the_manuals_example(tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(cpp|python)\n(.*?)```", (ROOT / "docs/cxx.md").read_text(), re.DOTALL))
    (tmp_path / "scale.cpp").write_text(blocks["cpp"])
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec(blocks["python"], scope)
    np.testing.assert_array_equal(scope["y"], scope["x"] * 3)


@pytest.mark.parametrize(
    "text", ["__mix__(1, 2) void k() {}", "void k() { KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2); }"]
)
def test_cube_cores_are_not_modelled(tmp_path, text):
    (tmp_path / "k.cpp").write_text(text)
    with pytest.raises((npusim.InputError, npusim.NotModelledError), match="cube cores is not modelled"):
        npusim.load(tmp_path / "k.cpp", "k")[1]()
