from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np

from npusim import InputError, current_device
from npusim.dtypes import Array
from npusim.programs.stack_ball_query import checked_inputs, faulty, reference, stack_ball_query, tiling
from npusim.tools.demos import check_size, size, verdict
from npusim.tools.files import check_outputs, load_array, save_array

# Points, centres, batches and samples. The faulty scenes are small and ragged enough to set off every fault.
SCENE, FAULTY_SCENE, FAULTY_UNPADDED_SCENE = (4099, 190, 2, 16), (10, 1, 1, 5), (10, 10, 1, 5)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files = parser.add_argument_group("your own data, as .npy files")
    files.add_argument("--xyz", type=Path, metavar="FILE", help="points, [3, N], float16 or float32")
    files.add_argument("--center-xyz", type=Path, metavar="FILE", help="centres, [M, 3], of the same type")
    files.add_argument("--xyz-batch-cnt", type=Path, metavar="FILE", help="points per batch (default: one batch)")
    files.add_argument("--center-xyz-batch-cnt", type=Path, metavar="FILE", help="centres per batch")
    scene = parser.add_argument_group("or else a generated lidar-like scene")
    scene.add_argument("--points", type=size, metavar="N", help=f"(default: {SCENE[0]})")
    scene.add_argument("--centres", "--centers", type=size, metavar="M", help=f"(default: {SCENE[1]})")
    scene.add_argument("--batches", type=size, metavar="B", help=f"(default: {SCENE[2]})")
    scene.add_argument("--dtype", type=str.lower, choices=["float32", "float16"])
    scene.add_argument("--seed", type=size)
    parser.add_argument("--radius", "--max-radius", type=float, default=1.5, help="(default: %(default)s)")
    parser.add_argument("--sample-num", type=size, metavar="S", help=f"indices per centre (default: {SCENE[3]})")
    parser.add_argument("--output", type=Path, metavar="FILE", help="save the indices as .npy")
    parser.add_argument("--faulty", action="store_true", help="run a variant with faulty copies, on a tiny scene")
    parser.add_argument("--source", type=Path, metavar="FILE", help="run the operator's own Ascend C header instead")


def from_source(source: Path, *inputs: Any) -> Array:
    """`stack_ball_query`, computed by the header that defines KernelStackBallQuery."""
    from npusim.cxx.build import read_source
    from npusim.cxx.kernel import load

    xyz, center_xyz, *counts = checked_inputs(*inputs)
    (radius, sample_num), centres = inputs[4:], len(center_xyz)
    if not re.search(r"template\s*<[^<>]*,[^<>]*>\s*class\s+KernelStackBallQuery", read_source(source)):
        counts = [each.astype(np.int32) for each in counts]
    idx = np.empty((centres, sample_num), np.int32)
    blocks, per_block = tiling(centres, sample_num)
    fields = {
        "batchSize": len(counts[0]),
        "totalLengthCenterXyz": centres,
        "totalLengthXyz": xyz.shape[1],
        "totalIdxLength": idx.size,
        "coreNum": blocks,
        "centerXyzPerCore": per_block,
        "tailCenterXyzPerCore": centres % per_block,
        "maxRadius": radius,
        "sampleNum": sample_num,
    }
    here = Path(__file__).parent
    files = [here / "stack_ball_query_tiling.h", source, here / "stack_ball_query_entry.h"]
    kernel = load(files, "stack_ball_query", template=[xyz.dtype, counts[0].dtype])
    kernel[max(blocks, 1)](xyz, center_xyz, *counts, idx, fields)
    return idx


def lidar_scene(points: int, centres: int, batches: int, dtype: str, seed: int) -> list[Array]:
    """Sweeps of a spinning sensor 1.8 m above a road, some beams cut short by obstacles. Centres lie near points."""
    if not batches:
        raise InputError("a scene needs at least one batch")
    rng = np.random.default_rng(seed)
    counts: list[Array] = [np.diff(np.linspace(0, total, batches + 1).astype(np.int32)) for total in (points, centres)]
    azimuth = np.concatenate([np.linspace(0, 2 * np.pi, count) for count in counts[0]])
    dip = np.radians(2 + 1.5 * (np.arange(points) % 16))
    reach = np.minimum(1.8 / np.tan(dip), 25 + 18 * np.sin(7 * azimuth)) + rng.normal(0, 0.02, points)
    xyz = np.stack([reach * np.cos(azimuth), reach * np.sin(azimuth), 1.8 - reach * np.tan(dip)])
    batch = np.repeat(np.arange(batches), counts[1])
    picked = (np.cumsum(counts[0]) - counts[0])[batch] + (rng.random(centres) * counts[0][batch]).astype(np.int64)
    center_xyz = np.pad(xyz, ((0, 0), (0, 1))).T[picked] + rng.normal(0, 0.6, (centres, 3))
    return [xyz.astype(dtype), center_xyz.astype(dtype), *counts]


def _users_arrays(options: argparse.Namespace) -> list[Array]:
    if not (options.xyz and options.center_xyz):
        raise InputError("give both --xyz and --center-xyz")
    if bool(options.xyz_batch_cnt) != bool(options.center_xyz_batch_cnt):
        raise InputError("give both --xyz-batch-cnt and --center-xyz-batch-cnt, or neither for a single batch")
    for name in "points", "centres", "batches", "dtype", "seed":
        if getattr(options, name) is not None:
            raise InputError(f"--{name} shapes the generated scene, so it does not go with your own files")
    xyz, center_xyz = load_array(options.xyz), load_array(options.center_xyz)
    if options.xyz_batch_cnt:
        return [xyz, center_xyz, load_array(options.xyz_batch_cnt), load_array(options.center_xyz_batch_cnt)]
    return [xyz, center_xyz, np.array([xyz.size // 3]), np.array([center_xyz.size // 3])]


def run(options: argparse.Namespace) -> int:
    files = [options.xyz, options.center_xyz, options.xyz_batch_cnt, options.center_xyz_batch_cnt]
    given = options.points, options.centres, options.batches, options.sample_num
    faulty_scene = FAULTY_UNPADDED_SCENE if "DataCopyPad" in current_device().chip.lacks else FAULTY_SCENE
    defaults = faulty_scene if options.faulty and not any(files) else SCENE
    points, centres, batches, sample_num = (
        default if value is None else value for value, default in zip(given, defaults, strict=True)
    )
    check_outputs([options.output], [*files, options.source])
    check_size(8 * (points + centres + batches), "the scene")
    arrays = (
        _users_arrays(options)
        if any(files)
        else lidar_scene(points, centres, batches, options.dtype or "float32", options.seed or 0)
    )
    check_size(arrays[1].size // 3 * sample_num, "the result")
    xyz, center_xyz, point_counts, centre_counts = arrays
    inputs = xyz, center_xyz, point_counts, centre_counts, options.radius, sample_num
    if options.source and options.faulty:
        raise InputError("--faulty is a variant of the bundled kernel, so it does not go with --source")
    if options.source:
        idx = from_source(options.source, *inputs)
    else:
        idx = stack_ball_query(*inputs, moves=faulty if options.faulty else None)
    if options.output:
        save_array(options.output, idx)
    print(f"points: {xyz.shape[1]:,} {xyz.dtype.name}, centres: {len(idx):,}, batches: {len(point_counts)}")
    print(f"centres with no point in reach: {np.count_nonzero(idx[:, 0] < 0)}")
    return verdict(np.array_equal(idx, reference(*inputs)), f"idx [{len(idx)}, {sample_num}]")
