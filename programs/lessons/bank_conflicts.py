"""y = x + x**2 + ... + x**33, faster, for 8192 float32. Change only where the tensors are.

UB's 32-byte blocks are dealt out to 16 bank groups in turn, and a group serves one read in a cycle. A repeat reads 8
blocks of each source, so two sources that start in the same group take twice as long. Each 64 KiB of UB has banks of
its own, and a bank cannot be read while it is written.
"""

from npusim import asc

COUNT = 8192
KIB = 1024
# starter: X_AT, TOTAL_AT, PRODUCT_AT = 0, 32 * KIB, 64 * KIB
X_AT, TOTAL_AT, PRODUCT_AT = 256, 64 * KIB, 128 * KIB  # solution


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    x_local = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, X_AT, COUNT)
    total = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, TOTAL_AT, COUNT)
    product = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, PRODUCT_AT, COUNT)
    asc.data_copy(x_local, x_gm, COUNT)
    asc.data_copy(total, x_gm, COUNT)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    for _ in range(32):
        asc.mul(product, total, x_local, COUNT)
        asc.add(total, product, x_local, COUNT)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(y_gm, total, COUNT)
