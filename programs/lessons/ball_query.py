"""For each centre, the first 5 points that are less than 1 away from it, padded with -1.

xyz is [3, points], with at most 256 points. centres is [blocks, 3] and idx [blocks, 5]: each block takes one centre.
A released operator rounded its copies to 32 bytes as this one does. `npusim run stack_ball_query` is the full version.
"""

from npusim import asc

MOST_POINTS, SAMPLES = 256, 5


@asc.jit
def kernel(xyz: asc.GlobalAddress, centres: asc.GlobalAddress, idx: asc.GlobalAddress, points: int) -> None:
    xyz_gm, centre_gm, idx_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    xyz_gm.set_global_buffer(xyz)
    centre_gm.set_global_buffer(centres + 3 * asc.get_block_idx())
    idx_gm.set_global_buffer(idx + SAMPLES * asc.get_block_idx())
    plane = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, MOST_POINTS)
    distances = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 1024, MOST_POINTS)
    results = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 2048, 8)
    asc.duplicate(distances, 0.0, points)
    asc.duplicate(results, -1, 8)

    for axis in range(3):
        # starter: asc.data_copy(plane, xyz_gm[axis * points :], (points + 7) // 8 * 8)
        exact = asc.DataCopyExtParams(1, points * 4)  # solution
        asc.data_copy_pad(plane, xyz_gm[axis * points :], exact, asc.DataCopyPadExtParams(asc.float32))  # solution
        asc.set_flag(asc.HardEvent.MTE2_V, 0)
        asc.wait_flag(asc.HardEvent.MTE2_V, 0)
        asc.adds(plane, plane, -centre_gm.get_value(axis), points)
        asc.mul(plane, plane, plane, points)
        asc.add(distances, distances, plane, points)
        asc.set_flag(asc.HardEvent.V_MTE2, 0)  # solution
        asc.wait_flag(asc.HardEvent.V_MTE2, 0)  # solution

    found = asc.number(0, asc.int32)
    for point in range(points):
        if found < SAMPLES and distances.get_value(point) < 1.0:
            results.set_value(found, point)
            found = found + 1
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    # starter: asc.data_copy(idx_gm, results, 8)
    asc.data_copy_pad(idx_gm, results, asc.DataCopyExtParams(1, SAMPLES * 4))  # solution
