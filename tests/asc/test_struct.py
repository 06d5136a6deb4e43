import ctypes

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npusim
from npusim import asc
from support import kinds, run


class Tile(asc.Struct):
    length = asc.Field(asc.int32, default=8)
    scale = asc.Field(asc.float32, default=0.1)


class Tiling(asc.Struct):
    flags = asc.Field(asc.uint8)
    tile = asc.StructField(Tile)


def test_each_block_changes_only_its_own_copy():
    seen = []

    @asc.jit
    def kernel(tiling):
        tiling.tile.length += asc.get_block_idx()
        seen.append(tiling.tile.length)

    tiling = Tiling(flags=1)
    kernel[3](tiling)
    assert seen == [8, 9, 10]
    assert tiling.tile.length == Tiling(flags=1).tile.length == 8


def test_fields_are_typed_in_a_kernel_and_plain_on_the_host():
    seen = []

    @asc.jit
    def kernel(tiling):
        seen.extend([tiling.flags + 10, tiling.tile.length * 0.5, tiling.tile.scale.dtype, Tiling().flags])

    kernel[1](Tiling(flags=250))
    assert seen == [4, 0, asc.float32, 0]
    assert type(Tile().length) is int
    assert Tile().scale == float(np.float32(0.1))


def test_raw_is_a_hashable_snapshot():
    tile = Tile(length=3, scale=2)
    tiling = Tiling(flags=-1, tile=tile)
    before, tile.length = tiling.raw, 5
    assert tiling.raw == before == (255, (3, 2.0))
    tiling.tile.length = 4
    assert (tiling.raw.tile.length, before.tile.length) == (4, 3)
    assert len({before, tiling.raw}) == 2


@given(
    st.lists(st.sampled_from(["int8", "uint16", "int32", "uint64"]), min_size=1, max_size=6), st.sampled_from([1, 2, 8])
)
def test_pack_lays_out_as_c_does(names, pack):
    fields = {f"f{n}": asc.Field(asc.DataType(name), n + 1) for n, name in enumerate(names)}
    inner = type("Inner", (asc.Struct,), fields, pack=pack)
    outer = type("Outer", (asc.Struct,), {"head": asc.Field(asc.int8, 7), "body": asc.StructField(inner)})
    c_fields = [(f"f{n}", getattr(ctypes, f"c_{name}")) for n, name in enumerate(names)]
    c_inner = type("Inner", (ctypes.Structure,), {"_pack_": pack, "_fields_": c_fields})
    c_outer = type("Outer", (ctypes.Structure,), {"_fields_": [("head", ctypes.c_int8), ("body", c_inner)]})
    assert outer().pack() == bytes(c_outer(7, c_inner(*range(1, len(names) + 1))))


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({}, TypeError, "needs a value for `flags`"),
        ({"flags": 1, "flag": 2}, AttributeError, "no field `flag`"),
        ({"flags": 256}, npusim.InputError, "uint8, which cannot hold 256"),
        ({"flags": 1.5}, TypeError, "given the float 1.5"),
        ({"flags": "1"}, TypeError, "field `flags`: expected a number"),
        ({"flags": 1, "tile": 3}, TypeError, "takes a Tile"),
    ],
)
def test_bad_fields_are_named(fields, error, message):
    with pytest.raises(error, match=message):
        Tiling(**fields)


def test_arrays_hold_typed_scalars_and_check_their_use():
    seen = []

    def body():
        values, blank = asc.array(asc.int8, [1, 200]), asc.array(asc.float32, 2)
        values[0] = 2.9
        blank[1] = 3
        seen.extend([*values, blank[1], *asc.array(asc.int32, 2, fill_value=7)])

    assert kinds(run(body)) == []
    assert seen == [2, -56, 3.0, 7, 7]
    assert kinds(run(lambda: asc.array(asc.int32, 2)[1])) == ["uninitialized-read"]
    assert kinds(run(lambda: asc.array(asc.int32, [1, 2])[-1])) == ["out-of-bounds"]


def test_a_shape_follows_slices_and_a_tag_follows_the_buffer():
    seen = []

    def body(x):
        pipe, queue = asc.TPipe(), asc.TQue(asc.TPosition.VECIN, 1)
        pipe.init_buffer(queue, 1, 256)
        tensor = queue.alloc_tensor(asc.float32)
        seen.append((tensor.shape, tensor.get_user_tag()))
        tensor.set_shape_info(asc.ShapeInfo(asc.array(asc.uint32, [4, 16]), asc.array(asc.uint32, [4, 13])))
        tensor.set_user_tag(5)
        x.set_shape_info(tensor.get_shape_info())
        info = x[8:].get_shape_info()
        seen.append((tensor[8:].shape, info.shape(1), info.original_shape(1), asc.get_shape_size(info)))
        queue.enque(tensor)
        tensor = queue.deque(asc.float32)
        seen.append((tensor.shape, tensor.get_user_tag()))
        queue.free_tensor(tensor)

    assert kinds(run(body, np.zeros(64, np.float32))) == []
    assert seen == [(None, -1), ((4, 16), 16, 13, 64), (None, 5)]
