"""A loaded kernel launches under the same rules as a Python one."""

import numpy as np
import pytest

import npusim
from npusim.runtime import Stream, synchronize, to_device
from support import kinds

SOURCE = """
#include "kernel_operator.h"
struct First { int32_t at; };
struct Second { int32_t add; };
__global__ __aicore__ void pick(GM_ADDR list, GM_ADDR y, GM_ADDR one, GM_ADDR two) {
    GET_TILING_DATA_WITH_STRUCT(First, first, one);
    GET_TILING_DATA_WITH_STRUCT(Second, second, two);
    AscendC::ListTensorDesc tensors(list);
    ((int32_t*)y)[0] = tensors.GetDataPtr<int32_t>(0)[first.at] + second.add;
}
"""


@pytest.fixture
def pick(tmp_path):
    (tmp_path / "pick.cpp").write_text(SOURCE)
    return npusim.load(tmp_path / "pick.cpp", "pick")


def test_dicts_and_lists_of_device_arrays_leave_a_launch_asynchronous(pick):
    with npusim.Device(on_error="collect") as device:
        x, y = to_device(np.int32([5, 7])), to_device(np.int32([0]))
        for stream in Stream(), Stream():
            pick[1, stream]([x], y, {"at": 1}, {"add": 2})
        synchronize()
        assert y.copy_to_host().tolist() == [9]
    assert kinds(device.report) == ["stream-race"]


def test_a_misspelt_name_in_a_chip_file_is_refused(pick, tmp_path):
    (tmp_path / "my.toml").write_text('format = 1\nbase = "910b"\nlacks = ["Ad"]\n')
    with npusim.Device(str(tmp_path / "my.toml")), pytest.raises(npusim.InputError, match="Ad"):
        pick[1]([np.int32([5])], np.int32([0]), {"at": 0}, {"add": 2})


def test_a_field_of_one_struct_is_refused_in_another(pick):
    with pytest.raises(npusim.InputError, match="`two` has no field `at`"):
        pick[1]([np.int32([5])], np.int32([0]), {"at": 0}, {"add": 2, "at": 0})
