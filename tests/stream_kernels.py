"""Small kernels for the tests of streams. All work on int32."""

from npusim import asc
from support import barrier, local


def opened(address):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


@asc.jit
def fill_rows(out, value, rows, width, gap):
    """`rows` runs of `width` elements, `gap` elements apart."""
    staged = local(0, 8192, asc.int32)
    asc.duplicate(staged, value, 8192)
    barrier()
    asc.data_copy_pad(opened(out), staged, asc.DataCopyExtParams(rows, width * 4, 0, gap * 4))


@asc.jit
def add_one(out, source, count, atomic=0):
    staged, exact = local(0, 1024, asc.int32), asc.DataCopyExtParams(1, count * 4, 0, 0)
    asc.data_copy_pad(staged, opened(source), exact, asc.DataCopyPadExtParams(asc.int32, False, 0, 0, 0))
    barrier()
    asc.adds(staged, staged, 1, count)
    barrier()
    if atomic:
        asc.set_atomic_add(asc.int32)
    asc.data_copy_pad(opened(out), staged, exact)
    if atomic:
        asc.set_atomic_none()


@asc.jit
def move_rows(out, source, rows, width, gap):
    staged = local(0, 8192, asc.int32)
    padding = asc.DataCopyPadExtParams(asc.int32, False, 0, 0, 0)
    asc.data_copy_pad(staged, opened(source), asc.DataCopyExtParams(rows, width * 4, gap * 4, 0), padding)
    barrier()
    asc.data_copy_pad(opened(out), staged, asc.DataCopyExtParams(rows, width * 4, 0, gap * 4))


@asc.jit
def store_leftovers(out):
    asc.data_copy(opened(out), local(0, 8, asc.int32), 8)


@asc.jit
def copy_first(out, source):
    opened(out).set_value(0, opened(source).get_value(0))


@asc.jit
def keep_busy(out):
    """It takes a core per block for a while, and touches nothing."""
    asc.duplicate(local(0, 8192), 0.0, 8192)
