"""The ball query's kernel. Centres, points, batch counts and results each move in segments.

`moves` is a module with all that differs between variants: the four copies, the number of BUFFERS for each queue, and
RESULTS_TOGETHER, of which each block but the last gets a multiple.
"""

from types import ModuleType

from npusim import asc

SEGMENT = 1024
# Compare works on whole repeats, and a repeat of float16 has this many lanes.
COMPARED_TOGETHER = 128
WORD_BITS = 64


@asc.jit
def segment_length(total: int, start: int) -> int:
    return SEGMENT if total - start > SEGMENT else total - start


@asc.jit
def squared_offsets(
    squares: asc.LocalTensor,
    plane_gm: asc.GlobalTensor,
    queue: asc.TQue,
    centre: float,
    count: int,
    moves: asc.ConstExpr[ModuleType],
) -> None:
    """(centre - coordinate) ** 2 for one axis of a segment of points."""
    plane = queue.alloc_tensor(squares.dtype)
    moves.load_points(plane, plane_gm, count)
    queue.enque(plane)
    asc.duplicate(squares, centre, count)
    plane = queue.deque(squares.dtype)
    asc.sub(squares, squares, plane, count)
    queue.free_tensor(plane)
    asc.mul(squares, squares, squares, count)


@asc.jit
def flush(idx_gm: asc.GlobalTensor, results: asc.LocalTensor, written: int, moves: asc.ConstExpr[ModuleType]) -> None:
    """Store the results of the segment that ends with the `written`th."""
    start = (written - 1) // SEGMENT * SEGMENT
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    moves.store_results(idx_gm, start, results, written - start)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)


@asc.jit
def put(
    idx_gm: asc.GlobalTensor, results: asc.LocalTensor, position: int, index: int, moves: asc.ConstExpr[ModuleType]
) -> None:
    results.set_value(position % SEGMENT, index)
    if position % SEGMENT == SEGMENT - 1:
        flush(idx_gm, results, position + 1, moves)


@asc.jit
def collect_hits(
    idx_gm: asc.GlobalTensor,
    results: asc.LocalTensor,
    words: asc.LocalTensor,
    start: int,
    count: int,
    position: int,
    end: int,
    first_hit: int,
    moves: asc.ConstExpr[ModuleType],
) -> tuple[int, int]:
    """Put the index of each set bit at the next position, up to `end`. Gives the new position and the first hit."""
    for base in range(0, count, WORD_BITS):
        if position < end:
            word = words.get_value(base // WORD_BITS)
            hits = asc.scalar_get_count_of_value(word, 1).cast(asc.int32)
            for _ in range(hits if hits < end - position else end - position):
                bit = asc.scalar_get_sff_value(word, 1)
                word = word ^ (1 << bit)
                index = start + base + bit
                first_hit = index if first_hit < 0 else first_hit
                put(idx_gm, results, position, index, moves)
                position = position + 1
    # The next Compare overwrites the words.
    asc.set_flag(asc.HardEvent.S_V, 0)
    asc.wait_flag(asc.HardEvent.S_V, 0)
    return position, first_hit


@asc.jit
def stack_ball_query_kernel(
    xyz: asc.GlobalAddress,
    center_xyz: asc.GlobalAddress,
    xyz_batch_cnt: asc.GlobalAddress,
    center_xyz_batch_cnt: asc.GlobalAddress,
    idx: asc.GlobalAddress,
    batches: int,
    points: int,
    centres: int,
    per_block: int,
    radius_squared: float,
    sample_num: int,
    moves: asc.ConstExpr[ModuleType],
) -> None:
    first = asc.get_block_idx() * per_block
    mine = per_block if centres - first > per_block else centres - first
    xyz_gm, centres_gm, idx_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    point_counts_gm, centre_counts_gm = asc.GlobalTensor(), asc.GlobalTensor()
    xyz_gm.set_global_buffer(xyz)
    centres_gm.set_global_buffer(center_xyz + 3 * first)
    idx_gm.set_global_buffer(idx + first * sample_num)
    point_counts_gm.set_global_buffer(xyz_batch_cnt)
    centre_counts_gm.set_global_buffer(center_xyz_batch_cnt)

    dtype, count_type = xyz.dtype, xyz_batch_cnt.dtype
    pipe = asc.TPipe()
    centre_queue, x_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECIN, 1)
    y_queue, z_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECIN, 1)
    pipe.init_buffer(centre_queue, moves.BUFFERS, 3 * SEGMENT * dtype.sizeof())
    pipe.init_buffer(x_queue, moves.BUFFERS, SEGMENT * dtype.sizeof())
    pipe.init_buffer(y_queue, moves.BUFFERS, SEGMENT * dtype.sizeof())
    pipe.init_buffer(z_queue, moves.BUFFERS, SEGMENT * dtype.sizeof())
    work_buf, counts_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    bits_buf, results_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(work_buf, 3 * SEGMENT * dtype.sizeof())
    pipe.init_buffer(counts_buf, 2 * SEGMENT * count_type.sizeof())
    pipe.init_buffer(bits_buf, SEGMENT // 8)
    pipe.init_buffer(results_buf, SEGMENT * 4)
    distances, point_counts = work_buf.get(dtype), counts_buf.get(count_type)
    squares, limits, centre_counts = distances[SEGMENT:], distances[2 * SEGMENT :], point_counts[SEGMENT:]
    bits, words, results = bits_buf.get(asc.uint8), bits_buf.get(asc.int64), results_buf.get(asc.int32)
    asc.duplicate(limits, radius_squared, SEGMENT)

    for done in range(0, mine, SEGMENT):
        loaded = segment_length(mine, done)
        centre_local = centre_queue.alloc_tensor(dtype)
        moves.load_centres(centre_local, centres_gm[3 * done :], 3 * loaded)
        centre_queue.enque(centre_local)
        centre_local = centre_queue.deque(dtype)

        # The batch's first point, and its first centre counted from the segment's.
        batch_point, batch_centre = asc.number(0, asc.int32), 0 - first - done
        for batch in range(batches):
            if batch_centre < loaded:
                if batch % SEGMENT == 0:
                    asc.set_flag(asc.HardEvent.S_MTE2, 0)
                    asc.wait_flag(asc.HardEvent.S_MTE2, 0)
                    moves.load_counts(point_counts, point_counts_gm[batch:], segment_length(batches, batch))
                    moves.load_counts(centre_counts, centre_counts_gm[batch:], segment_length(batches, batch))
                size = point_counts.get_value(batch % SEGMENT).cast(asc.int32)
                batch_end = batch_centre + centre_counts.get_value(batch % SEGMENT)
                for centre in range(
                    batch_centre if batch_centre > 0 else 0, batch_end if batch_end < loaded else loaded
                ):
                    x = centre_local.get_value(3 * centre)
                    y = centre_local.get_value(3 * centre + 1)
                    z = centre_local.get_value(3 * centre + 2)
                    position, first_hit = (done + centre) * sample_num, asc.number(-1, asc.int32)
                    end = position + sample_num
                    for start in range(0, size, SEGMENT):
                        if position < end:
                            count, offset = segment_length(size, start), batch_point + start
                            compared = (count + COMPARED_TOGETHER - 1) // COMPARED_TOGETHER * COMPARED_TOGETHER
                            if count < compared:  # The lanes past the last point must not hit.
                                asc.duplicate(distances, radius_squared, compared)
                            squared_offsets(distances, xyz_gm[offset:], x_queue, x, count, moves)
                            squared_offsets(squares, xyz_gm[points + offset :], y_queue, y, count, moves)
                            asc.add(distances, distances, squares, count)
                            squared_offsets(squares, xyz_gm[2 * points + offset :], z_queue, z, count, moves)
                            asc.add(distances, distances, squares, count)
                            asc.compare(bits, distances, limits, asc.CMPMODE.LT, compared)
                            position, first_hit = collect_hits(
                                idx_gm, results, words, start, count, position, end, first_hit, moves
                            )
                    for rest in range(position, end):
                        put(idx_gm, results, rest, first_hit, moves)
                batch_point, batch_centre = batch_point + size, batch_end

        # The queue orders the slot's next load after V, but its readers were scalar.
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        centre_queue.free_tensor(centre_local)

    if mine * sample_num % SEGMENT != 0:
        flush(idx_gm, results, mine * sample_num, moves)
