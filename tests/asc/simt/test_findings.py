import linecache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npusim
from npusim import asc
from npusim.asc import simt
from npusim.checks import threads
from npusim.runtime import Stream, empty, to_device
from support import kinds


def launch(function, *arguments, grid=(2, 32), chip="950", **options):
    with npusim.Device(chip, on_error="collect", **options) as device:
        simt.jit(function)[grid](*arguments)
    return device


def only_finding(device, kind):
    (finding,) = device.report.findings
    assert finding.kind == kind
    assert "# here" in linecache.getline(finding.file, finding.line)
    return finding


def test_threads_out_of_bounds_are_reported_and_dropped():
    def kernel(out):
        out[simt.global_idx() - 1] = 7  # here

    memory = np.zeros(70, np.int32)
    finding = only_finding(launch(kernel, memory[2:52]), "out-of-bounds")
    assert (finding.count, finding.function) == (14, "kernel")
    assert "element -1 in thread 0 of block 0" in str(finding)
    assert memory.tolist() == [0] * 2 + [7] * 50 + [0] * 18


def test_an_atomic_out_of_bounds_leaves_the_others_right():
    def kernel(counts):
        simt.atomic_add(counts + simt.global_idx() % 4, simt.global_idx() % 4 + 1)  # here

    counts = np.zeros(3, np.int32)
    only_finding(launch(kernel, counts), "out-of-bounds")
    assert counts.tolist() == [16, 32, 48]


def test_misaligned():
    def kernel(data, out):
        i = simt.global_idx()
        out[i] = (data + 2 * i).view(asc.uint32)[0]  # here

    assert only_finding(launch(kernel, np.zeros(256, np.uint8), np.zeros(64, np.uint32)), "misaligned").count == 32


def test_division_by_zero():
    def kernel(out):
        out[simt.global_idx()] = 5 // simt.thread_idx()  # here

    assert only_finding(launch(kernel, np.zeros(64, np.int32)), "bad-parameter").count == 2


def test_there_is_no_16_bit_cas():
    def kernel(cells):
        simt.atomic_cas(cells, 0, 1)  # here

    only_finding(launch(kernel, np.zeros(1, np.uint16)), "unsupported")


@pytest.mark.parametrize(("written", "expected"), [(64, []), (63, ["uninitialized-read"])])
def test_a_load_of_bytes_that_nothing_wrote(written, expected):
    @simt.jit
    def fill(data, count):
        if simt.global_idx() < count:
            data[simt.global_idx()] = 1

    @simt.jit
    def total(data, result):
        simt.atomic_add(result, data[simt.global_idx()])

    with npusim.Device("950", on_error="collect") as device:
        data, result = empty(64, np.int32), np.zeros(1, np.int32)
        fill[2, 32](data, written)
        total[2, 32](data, result)
    assert kinds(device.report) == expected
    assert expected or result[0] == 64


def test_a_race_names_both_lines_and_threads():
    def kernel(data):
        i = simt.global_idx()
        left = data[i + 1]
        data[i] = left  # here

    finding = only_finding(launch(kernel, np.zeros(65, np.int32)), "thread-race")
    assert [place.line for place in finding.related] == [finding.line - 1]
    assert "thread 0 of block 0 reads" in str(finding)
    assert "thread 1 of block 0 writes" in str(finding)


ACCESSES = st.tuples(
    st.sampled_from(["load", "store", "atomic_load", "atomic_store"]),
    st.sampled_from([1, 4, 8]),
    st.lists(st.integers(-6, 5), min_size=3, max_size=3) | st.just([0, 1, 2]) | st.just([3, 4, 5]),
)


@settings(max_examples=200)
@given(st.lists(ACCESSES, min_size=1, max_size=3), st.sampled_from([1, threads.MOST_LOGGED]))
def test_races_match_a_comparison_of_all_pairs(accesses, most_logged):
    def kernel(data, places):
        for number in range(len(accesses)):
            way, size = accesses[number][:2]
            i, cells = places[3 * number + simt.global_idx()], data.view(f"u{size}")
            if i < 0:
                continue
            if way == "load":
                cells[i]
            elif way == "store":
                cells[i] = 1
            elif way == "atomic_load":
                simt.atomic_load(cells + i)
            else:
                simt.atomic_store(cells + i, 1)

    touches = [
        (thread, way, set(range(place * size, (place + 1) * size)))
        for way, size, places in accesses
        for thread, place in enumerate(places)
        if place >= 0
    ]
    is_racy = any(
        first != second and ours & theirs and "store" in way + other and (way + other).count("atomic") < 2
        for first, way, ours in touches
        for second, other, theirs in touches
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "MOST_LOGGED", most_logged)
        device = launch(kernel, np.zeros(6, np.uint64), np.array([one[2] for one in accesses]), grid=(1, 3))
    assert kinds(device.report) == ["thread-race"] * is_racy


def test_blocks_of_different_waves_race_too():
    def kernel(out):
        if simt.global_idx() % (299 * 1024) == 0:
            out[0] = 1  # here

    only_finding(launch(kernel, np.zeros(1, np.int32), grid=(300, 1024)), "thread-race")


def test_two_streams_race_on_what_their_threads_touch():
    @simt.jit
    def fill(data, start):
        data[start + simt.global_idx()] = 1

    for second_start, expected in (32, []), (31, ["stream-race"]):
        with npusim.Device("950", on_error="collect") as device:
            data, streams = to_device(np.zeros(64, np.int32)), [Stream(), Stream()]
            for stream, start in zip(streams, (0, second_start), strict=True):
                fill[1, 32, stream](data, start)
            for stream in streams:
                stream.synchronize()
        assert kinds(device.report) == expected


def test_a_runaway_loop_is_stopped():
    def kernel(flag):
        while simt.atomic_load(flag) == 0:  # here
            pass

    only_finding(launch(kernel, np.zeros(1, np.int32), time_limit=0.2), "deadlock")


def test_an_error_raises_and_bad_launches_name_their_cause():
    @simt.jit
    def kernel(out):
        out[0] = simt.global_idx()

    out = np.zeros(1, np.int32)
    with npusim.Device("950"):
        with pytest.raises(npusim.KernelFault, match="thread-race"):
            kernel[1, 2](out)
        with pytest.raises(npusim.InputError, match="1 to 2048 threads"):
            kernel[1, 2049](out)
        with pytest.raises(npusim.InputError, match="1 to 65535 blocks"):
            kernel[0, 1](out)
        with pytest.raises(TypeError, match=r"kernel\[blocks, threads\]"):
            kernel[1](out)
        with pytest.raises(TypeError, match=r"kernel\[blocks, threads\]"):
            kernel(out)
    with npusim.Device("910b"), pytest.raises(npusim.KernelFault, match=r"(?s)unsupported.*--chip 950"):
        kernel[1, 1](out)


def test_divergence_and_scatter_cost_time():
    def kernel(data, out, modulus, stride):
        i, total = simt.global_idx(), 0
        for _ in range(400 if i % modulus < modulus // 32 else 1):
            total += 1
        out[i] = data[i * stride] + total

    def cost(modulus, stride):
        arrays = np.zeros(32 * 2**16, np.int32), np.zeros(2**16, np.int32)
        return launch(kernel, *arrays, modulus, stride, grid=(64, 1024)).report.launches[0]

    # One thread in 32 loops long either way: in every warp, or all in one warp of the block.
    assert cost(32, 1).instructions > 3 * cost(1024, 1).instructions
    assert cost(32, 1).cycles > cost(1024, 1).cycles
    assert cost(1024, 32).cycles > cost(1024, 1).cycles


def test_the_trace_shows_each_blocks_accesses():
    def kernel(data):
        data[simt.global_idx()] += 1

    device = launch(kernel, np.zeros(64, np.int32), trace=True)
    events = sorted(device.traces[0].events(), key=lambda event: (event.block, event.start))
    assert [(event.core, event.name, event.operands[0].start, event.operands[0].end) for event in events] == [
        (block, name, 128 * block, 128 * block + 128) for block in (0, 1) for name in ("Load", "Store")
    ]
    assert max(event.end for event in events) == device.report.launches[0].cycles


def test_a_users_chip_can_have_simt_with_its_own_limits(tmp_path):
    def kernel(data):
        data[simt.global_idx()] = 1

    path, data = tmp_path / "chip.toml", np.zeros(64, np.int32)
    path.write_text('format = 1\nbase = "910b"\nhas = ["SIMT"]\n[simt]\nmost_threads = 32\n', encoding="utf-8")
    assert launch(kernel, data, chip=str(path)).report.findings == []
    assert data.all()
    with pytest.raises(npusim.InputError, match="1 to 32 threads"):
        launch(kernel, data, chip=str(path), grid=(1, 64))
