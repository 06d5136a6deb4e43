import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npusim
from npusim import asc
from support import barrier, kinds, local, run, sync


@pytest.mark.parametrize(("chip", "facts"), [("910b", (2201, False, 0x220, 16)), ("910a", (1001, True, 0x100, 2))])
def test_a_kernel_knows_its_chip_and_workspace(chip, facts):
    seen = []

    def body(workspace):
        here = asc.current_chip()
        asc.set_sys_workspace(workspace.get_phy_addr())
        user = asc.GlobalTensor()
        user.set_global_buffer(asc.get_user_workspace(workspace.get_phy_addr()))
        user.set_value(0, 1)
        seen.extend([here.name, here.arch, "DataCopyPad" in here.lacks, asc.get_arch_version()])
        seen.extend([asc.get_sys_workspace().dtype, asc.get_sub_block_idx(), asc.get_task_ratio()])

    workspace = np.zeros((16 << 18) + 1, np.int32)
    assert kinds(run(body, workspace, chip=chip)) == []
    assert seen == [chip, *facts[:3], asc.uint8, 0, 1]
    assert np.flatnonzero(workspace).tolist() == [facts[3] << 18]
    with npusim.Device(chip):
        assert asc.current_chip().name == chip


def test_a_missing_workspace_is_named():
    with pytest.raises(RuntimeError, match="set_sys_workspace"):
        run(lambda: asc.get_sys_workspace())


def test_trap_ends_its_block_with_an_error():
    def body(x):
        if asc.get_block_idx() == 1:
            asc.trap()
        x.set_value(asc.get_block_idx() * 16, 1)

    x = np.zeros(48, np.int32)
    (finding,) = run(body, x, blocks=3).errors
    assert (finding.rule, finding.block, x[::16].tolist()) == ("trap", 1, [1, 0, 1])


def test_init_soc_state_ends_the_modes():
    def body():
        asc.set_mask_count()
        asc.set_atomic_add(asc.float32)
        asc.init_soc_state()

    assert kinds(run(body)) == []


@given(st.integers(-4000, 4000))
def test_scalar_cast_rounds_as_its_mode_says(quarters):
    value = quarters / 4
    expected = {
        "RINT": round(value),
        "FLOOR": math.floor(value),
        "CEIL": math.ceil(value),
        "ROUND": math.copysign(math.floor(abs(value) + 0.5), value),
    }
    assert {mode: asc.scalar_cast(value, asc.int32, asc.RoundMode[f"CAST_{mode}"]) for mode in expected} == expected


def test_scalar_conversions():
    assert asc.scalar_cast(2048.5, asc.float16, asc.RoundMode.CAST_ODD).raw == 2050
    assert kinds(run(lambda: asc.scalar_cast(1.0, asc.float16, asc.RoundMode.CAST_RINT))) == ["unsupported"]
    assert [asc.to_float(asc.to_bfloat16(value)).raw for value in (257.0, 259.0)] == [256, 260]
    assert asc.get_scalar_bitcode_value(-1.5, asc.uint32).raw == struct.unpack("I", struct.pack("f", -1.5))[0]
    with pytest.raises(TypeError, match="widths differ"):
        asc.get_scalar_bitcode_value(1.0, asc.int16)


@given(st.integers(-(2**63), 2**63 - 1))
def test_sign_bits_are_counted(value):
    bits = f"{value % 2**64:064b}"
    expected = -1 if value in (0, -1) else 63 - len(bits.lstrip(bits[0]))
    assert asc.count_bits_cnt_same_as_sign_bit(value) == expected


def test_stores_around_the_cache_may_share_a_line():
    def around(x):
        address = x.get_phy_addr(asc.get_block_idx())
        asc.write_gm_by_pass_d_cache(address, asc.read_gm_by_pass_d_cache(address) + 5)

    x = np.arange(4, dtype=np.int32)
    assert kinds(run(around, x, blocks=4)) == []
    assert x.tolist() == [5, 6, 7, 8]
    assert kinds(run(lambda x: x.set_value(asc.get_block_idx(), 1), x, blocks=4)) == ["stale-cache"]
    assert kinds(run(around, x, blocks=5)) == ["out-of-bounds"]


def take_turns(waits=True, notifies=True, blocks=4):
    def body(total, workspace):
        work, value = local(0, 64, asc.int32), local(256, 8, asc.int32)
        asc.init_determine_compute_workspace(workspace, work)
        for _ in range(2):
            if waits:
                asc.wait_pre_block(workspace, work)
            asc.data_copy(value, total, 8)
            sync("MTE2_S")
            value.set_value(0, value.get_value(0) * 10 + asc.get_block_idx() + 1)
            asc.data_copy(total, value, 8)
            barrier()
            if notifies:
                asc.notify_next_block(workspace, work)

    total = np.zeros(8, np.int32)
    return kinds(run(body, total, np.ones(32, np.int32), blocks=blocks)), total[0]


def test_blocks_take_turns_round_after_round():
    assert take_turns() == ([], 12341234)
    assert take_turns(blocks=1) == ([], 11)
    assert take_turns(waits=False)[0] == ["core-race"]
    assert take_turns(notifies=False)[0] == ["deadlock"]


@asc.jit
def mark_ends(tensors, seen: asc.ConstExpr, extra=0):
    listed, desc = asc.ListTensorDesc(), asc.TensorDesc(dtype=asc.int32)
    listed.init(tensors)
    shape = asc.array(asc.uint64, 2)
    desc.set_shape_addr(shape)
    for position in range(listed.get_size().cast(asc.int32) + extra):
        listed.get_desc(desc, position)
        seen.append((desc.get_index(), desc.get_dim(), desc.get_shape(0), shape[1]))
        desc.get_data_obj().set_value(shape[0] * shape[1] - 1, 9)
        first = asc.GlobalTensor()
        first.set_global_buffer(listed.get_data_ptr(position, asc.int32))
        first.set_value(0, 1)


def test_a_list_of_arrays_is_a_list_tensor():
    seen, arrays = [], [np.zeros((2, 2), np.int32), np.zeros(6, np.int32)[::2]]
    mark_ends[1](arrays, seen)
    assert seen == [(0, 2, 2, 2), (1, 2, 1, 3)]
    assert [array.ravel().tolist() for array in arrays] == [[1, 0, 0, 9], [1, 0, 9]]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ([np.zeros(2, np.int32)], "no tensor 1 in a list of 1"),
        (np.zeros(8, np.int64), "not a list of tensors"),
        (np.array([24, 1, 4, 1234], np.int64), "in no allocation"),
    ],
)
def test_a_bad_list_is_a_finding(argument, message):
    with pytest.raises(npusim.KernelFault, match=message):
        mark_ends[1](argument, [], 1)


def test_addresses_from_get_phy_addr_carry_their_type():
    def body(x):
        src, dst = local(0, 256, asc.int16), local(512, 256, asc.int16)
        asc.data_copy(src, x, 256)
        barrier()
        rows = [[tensor.get_phy_addr(16 * row) for row in asc.static_range(16)] for tensor in (dst, src)]
        asc.trans_data_to_5hd(*rows, asc.TransDataTo5HDParams())
        barrier()
        asc.data_copy(x, dst, 256)

    x = np.arange(256, dtype=np.int16).reshape(16, 16)
    assert kinds(run(body, x)) == []
    assert (x.T.ravel() == np.arange(256)).all()


def test_the_system_counter_follows_the_scalar_unit(capsys):
    ticks = []

    def body():
        for _ in range(50):
            asc.duplicate(local(0, 16000), 1.0, 16000)
        ticks.append(asc.get_system_cycle().raw)
        barrier()
        ticks.append(asc.get_system_cycle().raw)
        asc.print_time_stamp(7)

    (launch,) = run(body).launches
    assert ticks[0] * 10 < ticks[1] == launch.cycles * 50 // asc.current_chip().clock_mhz
    assert capsys.readouterr().out == f"descId is 7, timeStamp is {ticks[1]}.\n"
