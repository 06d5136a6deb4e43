"""StackBallQuery: for each centre, the first `sample_num` points of its batch that lie within a radius."""

from __future__ import annotations

import math
import numbers
from types import ModuleType
from typing import Any

import numpy as np

from npusim import InputError, current_device
from npusim.dtypes import Array
from npusim.programs.stack_ball_query import exact, faulty, faulty_unpadded, unpadded
from npusim.programs.stack_ball_query.kernel import stack_ball_query_kernel
from npusim.programs.tiling import FLOAT_TYPES, INT32_MAX, ceil_div, checked_array, split

_WITHOUT_DATA_COPY_PAD = {exact: unpadded, faulty: faulty_unpadded}


def tiling(centres: int, sample_num: int, results_together: int = 1) -> tuple[int, int]:
    """The number of blocks and the centres for each. Every block but the last gets at least 32 bytes of results."""
    per_block = max(split(centres)[1] if centres else 0, ceil_div(8, sample_num))
    multiple = results_together // math.gcd(results_together, sample_num)
    per_block = ceil_div(per_block, multiple) * multiple
    return ceil_div(centres, per_block), per_block


def squared(radius: float, dtype: Any) -> Any:
    """The radius squared in float32, and then rounded to the coordinates' type."""
    with np.errstate(over="ignore"):
        return np.square(np.float32(radius)).astype(dtype)


def _check_counts(name: str, counts: Array, total: int, what: str) -> None:
    if (counts < 0).any():
        raise InputError(f"{name} has a negative count, at index {np.argmax(counts < 0)}")
    if (added := sum(counts.tolist())) != total:
        raise InputError(f"{name} adds up to {added}, but there are {total} {what}")


def checked_inputs(
    xyz: Any, center_xyz: Any, xyz_batch_cnt: Any, center_xyz_batch_cnt: Any, max_radius: float, sample_num: int
) -> list[Array]:
    xyz = checked_array("xyz", xyz, FLOAT_TYPES, 2)
    center_xyz = checked_array("center_xyz, like xyz,", center_xyz, [xyz.dtype.name], 2)
    xyz_batch_cnt = checked_array("xyz_batch_cnt", xyz_batch_cnt, ("int32", "int64"), 1)
    center_xyz_batch_cnt = checked_array(
        "center_xyz_batch_cnt, like xyz_batch_cnt,", center_xyz_batch_cnt, [xyz_batch_cnt.dtype.name], 1
    )
    if xyz.shape[0] != 3:
        hint = "; transpose it" if xyz.shape[1] == 3 else ""
        raise InputError(f"xyz must have the shape [3, N], all x first, but it is {list(xyz.shape)}{hint}")
    if center_xyz.shape[1] != 3:
        raise InputError(f"center_xyz must have the shape [M, 3], but it is {list(center_xyz.shape)}")
    batches, points, centres = len(xyz_batch_cnt), xyz.shape[1], len(center_xyz)
    if len(center_xyz_batch_cnt) != batches:
        raise InputError(
            f"xyz_batch_cnt has {batches} batches, but center_xyz_batch_cnt has {len(center_xyz_batch_cnt)}"
        )
    _check_counts("xyz_batch_cnt", xyz_batch_cnt, points, "points")
    _check_counts("center_xyz_batch_cnt", center_xyz_batch_cnt, centres, "centres")
    if not isinstance(sample_num, numbers.Integral) or sample_num <= 0:
        raise InputError(f"sample_num must be a positive integer, not {sample_num!r}")
    if max_radius <= 0:
        raise InputError(f"max_radius must be positive, not {max_radius}")
    if max(centres, 1) * int(sample_num) > INT32_MAX:
        raise InputError(f"{centres} centres with {sample_num} samples each are more results than int32 can count")
    return [xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt]


def stack_ball_query(
    xyz: Any,
    center_xyz: Any,
    xyz_batch_cnt: Any,
    center_xyz_batch_cnt: Any,
    max_radius: float,
    sample_num: int,
    *,
    moves: ModuleType | None = None,
) -> Array:
    """Indices of shape [M, sample_num], counted within each centre's batch.

    A row with too few hits is padded with its first, and a row with none is all -1. Hits are strictly inside.
    xyz is [3, N] and center_xyz [M, 3], both float16 or both float32; the counts are [B], both int32 or both int64.
    `moves` replaces the kernel's copies, for instance by the module `faulty`. On a chip without DataCopyPad, both that
    and the default give way to their `unpadded` forms.
    """
    xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt = checked_inputs(
        xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, max_radius, sample_num
    )
    batches, points, centres = len(xyz_batch_cnt), xyz.shape[1], len(center_xyz)
    idx = np.empty((centres, sample_num), np.int32)
    moves = moves or exact
    if "DataCopyPad" in current_device().chip.lacks:
        moves = _WITHOUT_DATA_COPY_PAD.get(moves, moves)
    blocks, per_block = tiling(centres, int(sample_num), moves.RESULTS_TOGETHER)
    if blocks:
        sizes = batches, points, centres, per_block, float(squared(max_radius, xyz.dtype)), int(sample_num)
        stack_ball_query_kernel[blocks](xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, idx, *sizes, moves)
    return idx


def reference(
    xyz: Array, center_xyz: Array, xyz_batch_cnt: Array, center_xyz_batch_cnt: Array, max_radius: float, sample_num: int
) -> Array:
    """The same in NumPy, with every operation rounded to the coordinates' type."""
    idx = np.full((len(center_xyz), sample_num), -1, np.int32)
    batches = np.split(xyz, np.cumsum(xyz_batch_cnt)[:-1], axis=1)
    limit = squared(max_radius, xyz.dtype)
    for row, centre, batch in zip(
        idx, center_xyz, np.repeat(np.arange(len(xyz_batch_cnt)), center_xyz_batch_cnt), strict=True
    ):
        with np.errstate(all="ignore"):
            dx, dy, dz = centre[:, None] - batches[batch]
            hits = np.flatnonzero(dx * dx + dy * dy + dz * dz < limit)[:sample_num]
        if len(hits):
            row[:] = hits[0]
            row[: len(hits)] = hits
    return idx
