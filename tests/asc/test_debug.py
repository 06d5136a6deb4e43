import numpy as np
import pytest

from npusim import Device, asc
from npusim.runtime import empty
from support import kinds, local, run


def test_printf_follows_c(capsys):
    def body():
        minus = asc.get_block_idx() - 1
        asc.printf("%s %3d|%u %llx %.2f %p 100%%\\n", "块", minus, minus, minus.cast(asc.int64), 0.5, 255)

    run(body)
    assert capsys.readouterr().out == "块  -1|4294967295 ffffffffffffffff 0.50 0xff 100%\n"


@pytest.mark.parametrize(
    ("arguments", "message"), [(("%d %d", 1), "takes 2 values"), (("%d", 1.5), "use %f"), (("%q", 1), "conversion %q")]
)
def test_printf_names_a_bad_format(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        asc.printf(*arguments)


def test_dumps_show_values_shapes_and_undefined_elements(capsys, tmp_path):
    def body(x):
        tensor = local(64, 16, asc.int32)
        asc.duplicate(tensor, 7, 3)
        asc.dump_tensor(tensor, 5, 5, asc.ShapeInfo(asc.array(asc.uint32, [2, 3])))
        asc.dump_acc_chk_point(x, 6, 1, 2)
        tensor.print(9)
        asc.duplicate(tensor, 9, 16)
        tensor[8:].to_file(tmp_path / "a tensor.bin")

    assert kinds(run(body, np.array([1, 2.5, 3], np.float16))) == []
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == [
        "DumpTensor: desc=5, addr=40, data_type=int32, position=UB, dump_size=5",
        "[[7, 7, 7],",
        "[?, ?, -]]",
    ]
    assert lines[3].endswith("data_type=float16, position=GM, dump_size=2")
    assert lines[4:] == ["[2.500000, 3.000000]", "0000 : 7 7 7 ? ? ? ? ?", "0001 : ?"]
    assert np.fromfile(tmp_path / "a tensor.bin", np.int32).tolist() == [9] * 8


def test_a_dump_stays_inside_its_tensor_and_hides_no_race(capsys):
    def body(x):
        asc.data_copy(local(0, 8, asc.int32), x, 8)
        asc.dump_tensor(x[6:], 0, 100)
        asc.adds(local(32, 8, asc.int32), local(0, 8, asc.int32), 1, 8)

    assert kinds(run(body, np.arange(8, dtype=np.int32))) == ["out-of-bounds", "pipe-race"]
    assert capsys.readouterr().out.endswith("\n[6, 7]\n")


def test_a_dump_shows_new_device_memory_as_undefined(capsys):
    @asc.jit
    def kernel(x: asc.GlobalAddress):
        x_gm = asc.GlobalTensor()
        x_gm.set_global_buffer(x)
        x_gm.set_value(0, 1.0)
        asc.dump_tensor(x_gm, 0, 2)

    with Device(on_error="collect"):
        kernel[1](empty(8, np.float32))
    assert "[1.0, ?]" in capsys.readouterr().out.replace("00000", "")
