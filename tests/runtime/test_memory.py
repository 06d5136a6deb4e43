import tracemalloc
from itertools import pairwise

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stream_kernels import add_one, copy_first, fill_rows, move_rows, opened, store_leftovers

import npusim
from npusim import InputError, asc
from npusim import runtime as rt
from npusim.chips import load_chip
from npusim.machine import fresh
from support import barrier, kinds, local


def ramp(count=64):
    return np.arange(count, dtype=np.int32)


def code_of(call, *arguments, **options):
    with pytest.raises(rt.AclError) as caught:
        call(*arguments, **options)
    return caught.value.code


@pytest.mark.parametrize(("chip", "reserved"), [("910b", 96), ("910a", 96), ("310p", 96), ("950", 64)])
def test_an_allocation_is_aligned_and_reserves_the_vendors_padding(chip, reserved):
    with npusim.Device(chip):
        arrays = [rt.empty(33, np.uint8) for _ in range(3)]
        free, total = rt.memory_info()
        assert total - free == 3 * reserved
        assert [array.address % 64 for array in arrays] == [0, 0, 0]
        arrays.pop().free()
        arrays.pop()
        assert total - rt.memory_info()[0] == reserved


def test_a_variant_has_its_own_memory():
    assert [load_chip(f"Ascend910B{n}").runtime.memory_size >> 30 for n in (3, 4)] == [64, 32]


def test_allocation_errors():
    chip = load_chip("910b")
    with npusim.Device(attrs.evolve(chip, runtime=attrs.evolve(chip.runtime, memory_size=4096))):
        assert code_of(rt.empty, 0) == code_of(rt.empty_pinned, (4, 0)) == 100000
        assert code_of(rt.empty, (-1, -1)) == 107000
        kept = rt.empty(3000, np.uint8)
        assert code_of(rt.empty, 2000, np.uint8) == 207001
        assert code_of(kept[8:].free) == 107000
        kept.free()
        assert rt.empty(2000, np.uint8).nbytes == 2000
        with pytest.raises(TypeError, match="no complex64"):
            rt.empty(4, np.complex64)


@pytest.mark.parametrize("values", [ramp(24).reshape(4, 6).T, ramp().astype(">i4"), np.float16(3), ramp() > 9])
def test_any_layout_goes_there_and_back(device, values):
    np.testing.assert_array_equal(rt.to_device(values).copy_to_host(), values)
    np.testing.assert_array_equal(np.asarray(rt.to_pinned(values)), values)
    assert not device.report.findings


def test_views_share_memory(device):
    expected = ramp(24).reshape(4, 6)
    array = rt.to_device(expected)
    for part in lambda a: a[1, 2:4], lambda a: a[-1], lambda a: a.view(np.uint8)[0, 5:7], lambda a: a.reshape(-1)[13]:
        rt.memset(part(array), 0x107)
    expected[1, 2:4] = expected[-1] = expected[2, 1] = 0x07070707
    expected.view(np.uint8)[0, 5:7] = 7
    np.testing.assert_array_equal(array.copy_to_host(), expected)
    assert (array[1:3].shape, array[1:3].nbytes, array[1:3].address - array.address) == ((2, 6), 48, 24)
    assert array[2:2].copy_to_host().shape == (0, 6)
    for subscript in np.s_[::2], np.s_[:, 1], [0, 1]:
        with pytest.raises(InputError, match="contiguous"):
            array[subscript]
    with pytest.raises(TypeError, match="copy_to_host"):
        np.asarray(array)


def test_the_rules_of_memcpy(device):
    small, large, host = rt.to_device(ramp(4)), rt.to_device(ramp(8) + 10), np.zeros(8, np.int32)
    rt.memcpy(None, None, 0)
    assert code_of(rt.memcpy, small, large) == code_of(rt.memcpy, large, small, 20) == 107000
    assert code_of(rt.memset, small, 0, 17) == code_of(rt.memcpy, host[::2], small) == 107000
    assert code_of(rt.memcpy_async, host, rt.to_pinned(ramp(8))) == 207000
    rt.memcpy(small, large, 8)
    rt.memcpy(host, small)
    assert host.tolist() == [10, 11, 2, 3, 0, 0, 0, 0]
    rt.memset_async(small, 1)
    rt.memcpy(small, small)  # It does nothing, so it races with nothing.
    assert not device.report.findings


def test_what_belongs_to_another_device_is_refused():
    with npusim.Device():
        array, stream = rt.to_device(ramp()), rt.Stream()
    with npusim.Device():
        assert code_of(add_one[1], array, array, 8) == code_of(rt.memcpy, rt.empty(64), array) == 107000
        assert code_of(rt.memset_async, rt.empty(8), 0, stream) == code_of(add_one[1, stream], ramp(), ramp(), 8)
        assert code_of(stream.wait_event, rt.Stream().record()) == 107003
    add_one[1, stream](array, array, 64)
    np.testing.assert_array_equal(array.copy_to_host(), ramp() + 1)


def test_a_view_has_its_own_bounds_and_its_neighbour_is_spared(device):
    arena = rt.to_device(np.zeros(64, np.int32))
    fill_rows[1](arena[8:16], 5, 1, 16, 0)
    assert arena.copy_to_host().tolist() == [0] * 8 + [5] * 8 + [0] * 48
    assert kinds(device.report) == ["out-of-bounds"]


@asc.jit
def write_then_read(written, read, out, is_ordered):
    staged, loaded = local(0, 8, asc.int32), local(32, 8, asc.int32)
    asc.duplicate(staged, 7, 8)
    barrier()
    asc.data_copy(opened(written), staged, 8)
    if is_ordered:
        barrier()
    asc.data_copy(loaded, opened(read), 8)
    barrier()
    asc.data_copy(opened(out), loaded, 8)


@pytest.mark.parametrize(("start", "is_ordered", "found"), [(0, 1, []), (7, 0, ["pipe-race"]), (8, 0, [])])
def test_views_in_one_launch_alias(device, start, is_ordered, found):
    arena = rt.empty(64, np.int32)
    rt.memset(arena[8:16], 0)
    write_then_read[1](arena[:8], arena[start : start + 8], arena[32:40], is_ordered)
    assert arena[32:40].copy_to_host().tolist() == ([7] * 8 + [0] * 8)[start : start + 8]
    assert kinds(device.report) == found


@pytest.mark.parametrize(("second", "found"), [(0, ["core-race"]), (1, ["stale-cache"]), (16, [])])
def test_cores_meet_through_different_views(device, second, found):
    @asc.jit
    def kernel(a, b):
        opened(b if asc.get_block_idx() else a).set_value(0, 1)

    arena = rt.to_device(ramp())
    kernel[2](arena[:1], arena[second : second + 1])
    assert kinds(device.report) == found


def test_a_list_of_device_arrays_keeps_a_launch_asynchronous(device):
    @asc.jit
    def kernel(arrays):
        opened(asc.ListTensorDesc(arrays).get_data_ptr(1, asc.int32)).set_value(0, 9)

    arrays, seen = [rt.to_device(ramp(4)), rt.to_device(ramp(4))], ramp(4)
    kernel[1](arrays)
    rt.memcpy(seen, arrays[1])
    assert (seen[0], kinds(device.report)) == (9, ["stream-race"])


def test_fresh_memory_is_reported_where_the_host_gets_it(device):
    array = rt.empty(64, np.int32)
    fill_rows[1](array, 1, 16, 3, 1)
    array[4:7].copy_to_host()
    assert not device.report.findings
    array.copy_to_host()
    (finding,) = device.report.findings
    assert "16 elements of `array`" in finding.message
    assert "the first is element 3" in str(finding)


def test_a_fill_defines_memory_and_a_fresh_sync_workspace_is_not_zero(device):
    @asc.jit
    def fill(out):
        asc.fill(opened(out), 64, 3)

    @asc.jit
    def meet(workspace):
        asc.sync_all(opened(workspace), local(0, 64, asc.int32))

    out = rt.empty(64, np.int32)
    fill[1](out)
    assert (out.copy_to_host().tolist(), device.report.findings) == ([3] * 64, [])
    meet[2](rt.empty(64, np.int32))
    assert [finding.function for finding in device.report.errors] == ["meet"]


def test_an_atomic_add_to_fresh_memory_is_undefined(device):
    total = rt.empty(8, np.int32)
    add_one[1](total, rt.to_device(ramp(8)), 8, 1)
    total.copy_to_host()
    assert kinds(device.report) == ["uninitialized-read"]


def test_a_scalar_read_of_fresh_memory_is_reported_in_the_kernel(device):
    first, second = rt.empty(1, np.int32), rt.empty(1, np.int32)
    copy_first[1](first, rt.to_device(ramp()))
    copy_first[1](second, first)
    assert (second.copy_to_host().tolist(), device.report.findings) == ([0], [])
    copy_first[1](second, rt.empty(1, np.int32))
    (finding,) = device.report.findings
    assert (finding.kind, finding.function) == ("uninitialized-read", "copy_first")
    assert "device memory" in finding.help


@pytest.mark.parametrize("changes_cache", [False, True])
def test_undefined_stores_flow_silently_through_launches_and_copies(device, changes_cache):
    first, second, third = (rt.to_device(ramp(16)) for _ in range(3))
    store_leftovers[1](first[8:])
    if changes_cache:
        device.prefer_chip("Ascend910B3")
    rt.memcpy_async(second, first)
    assert not second[:8].copy_to_host()[0]
    assert not device.report.findings
    second.copy_to_host()
    add_one[1](third, second, 16)
    third.copy_to_host()
    assert [finding.function for finding in device.report.findings] == ["store_leftovers", "add_one"]
    rt.memset(third, 0)
    assert third.region.memory.marks is None


PART = st.tuples(st.integers(0, 80), st.integers(1, 12), st.integers(1, 3), st.integers(0, 1))


@given(st.lists(st.tuples(st.sampled_from(["set", "copy", "fill", "move", "junk"]), PART, st.integers(0, 80))))
def test_what_is_undefined_agrees_with_a_flag_per_element(steps):
    with npusim.Device(on_error="collect") as device:
        arena, known = rt.empty(128, np.int32), np.zeros(128, bool)
        for step, (start, rows, width, gap), source in steps[:10]:
            cells = (np.arange(rows)[:, None] * (width + gap) + np.arange(width)).ravel()
            if step == "set":
                rt.memset_async(arena[start : start + rows], 1)
                known[start : start + rows] = True
            elif step == "copy":
                rt.memcpy_async(arena[start:], arena[source : source + rows])
                known[start : start + rows] = known[source : source + rows].copy()
            elif step == "fill":
                fill_rows[1](arena[start:], 1, rows, width, gap)
                known[start + cells] = True
            elif step == "move":
                move_rows[1](arena[start:], arena[source:], rows, width, gap)
                known[start + cells] = known[source + cells]
            else:
                store_leftovers[1](arena[start:])
                known[start : start + 8] = False
        assert not device.report.findings
        edges = [0, *(np.flatnonzero(np.diff(known)) + 1), 128]
        for lo, hi in pairwise(edges):
            for part in [arena[lo:hi]] if known[lo] else [arena[lo], arena[hi - 1]]:
                device.report.findings.clear()
                part.copy_to_host()
                assert bool(device.report.findings) != known[lo]


@pytest.mark.parametrize("most_edges", [4, 1000])
def test_fresh_agrees_with_a_flag_per_byte(most_edges, monkeypatch):
    monkeypatch.setattr(fresh, "MOST_EDGES", most_edges)
    random, shadow, flags = np.random.default_rng(1), fresh.Fresh(40), np.ones(40, bool)
    for _ in range(500):
        (lo, hi), value = sorted(random.integers(0, 41, 2).tolist()), bool(random.random() < 0.3)
        shadow.assign(lo, hi, value)
        flags[lo:hi] = value
        lo, hi = sorted(random.choice(41, 2, replace=False).tolist())
        assert (shadow.any(lo, hi), shadow.is_gone) == (flags[lo:hi].any(), not flags.any())
        assert [lo + n for a, b in shadow.intervals(lo, hi) for n in range(a, b)] == [
            n for n in range(lo, hi) if flags[n]
        ]
        np.testing.assert_array_equal(shadow.at(np.arange(40)), flags)


def test_a_large_table_has_no_large_shadow(device):
    tracemalloc.start()
    table = rt.empty(100_000_000, np.int32)
    fill_rows[1](table[50_000_000:], 1, 2, 8, 8)
    rt.memset_async(table[:1000], 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * table.nbytes
    small = rt.empty(64, np.int32)
    fill_rows[1](small, 1, 32, 1, 1)
    fill_rows[1](small[1:], 1, 32, 1, 1)
    assert small.region.memory.fresh is None


def test_freeing_memory_in_use(device):
    array, stream = rt.to_device(ramp()), rt.Stream()
    add_one[1, stream](rt.empty(64, np.int32), array, 64)
    array.free()
    (finding,) = device.report.findings
    assert (finding.kind, finding.fix.new[0].strip()) == ("use-after-free", "stream.synchronize()")


@pytest.mark.parametrize(
    "use",
    [
        lambda array: array.free(),
        lambda array: array[:4].copy_to_host(),
        lambda array: rt.memset_async(array, 0),
        lambda array: add_one[1](array, array, 8),
    ],
)
def test_using_freed_memory(device, use):
    array = rt.empty(64, np.int32)
    array.free()
    use(array)
    assert kinds(device.report) == ["use-after-free"]


def test_freeing_what_a_held_task_will_use(device):
    array, stream, go = rt.to_device(ramp()), rt.Stream(), rt.Notify()
    go.wait(stream)
    add_one[1, stream](array, array, 8)
    array.free()
    go.record()
    assert kinds(device.report) == ["use-after-free"]


def test_the_conveniences_are_safe(device):
    stream, out = rt.Stream(), rt.empty(64, np.int32)
    add_one[1, stream](out, rt.to_device(ramp()), 64)
    del stream
    np.testing.assert_array_equal(out.copy_to_host(), ramp() + 1)
    rt.memset_async(out, 0, rt.Stream())
    out.free(synchronize=True)
    assert not device.report.findings


def test_a_write_to_what_was_read_of_a_pinned_array_is_not_lost_in_silence(device):
    pinned = rt.to_pinned(ramp())
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(pinned)[0] = 5
    copy = np.array(pinned)
    copy[0] = 5
    assert np.asarray(pinned)[0] == 0


def test_a_pinned_array_compares_and_tests_by_value(device):
    pinned = rt.to_pinned(ramp(3))
    assert [pinned[2] == 2, pinned[2] != 2, bool(pinned[:1]), bool(pinned[1])] == [True, False, False, True]
    assert (pinned == [0, 5, 2]).tolist() == [True, False, True]
    assert (pinned == rt.to_pinned(ramp(3))).all()


@pytest.mark.parametrize("use", [bool, lambda array: array == 0, lambda array: array != [0]])
def test_a_device_array_has_no_value_to_compare_or_test(device, use):
    with pytest.raises(TypeError, match="copy_to_host"):
        use(rt.to_device(ramp(1)))
