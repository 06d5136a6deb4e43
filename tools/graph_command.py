"""`npusim graph FILE`: print a graph's plan, and run it."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from npusim.dtypes import Array
from npusim.errors import InputError
from npusim.tools.demos import check_size
from npusim.tools.files import load_array, save_array

if TYPE_CHECKING:
    from npusim.runtime.graph import Plan, Result, TensorSpec

RANDOM_INTEGERS_BELOW = 8


def _named_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise argparse.ArgumentTypeError(f"expected NAME=FILE.npy, not {text!r}")
    return name, Path(file)


def add_plan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--streams", type=int, metavar="N", help="the most main streams, besides labelled ones")
    parser.add_argument("--single-stream", action="store_true", help="one main stream for all nodes")
    parser.add_argument("--notifies", action="store_true", help="signal between streams with notifies, not events")
    parser.add_argument(
        "--clean-policy",
        type=str.lower,
        choices=["early", "per_node"],
        default="early",
        help="when atomic outputs are zeroed (default: %(default)s)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a graph in JSON")
    for option, purpose in ("--input", "an input's values; by default they are random"), ("--output", "save an output"):
        parser.add_argument(
            option, type=_named_file, action="append", default=[], metavar="NAME=FILE.npy", help=purpose
        )
    parser.add_argument("--plan-only", action="store_true", help="print the plan, and run nothing")
    add_plan_arguments(parser)


def compile_file(path: Path, options: argparse.Namespace) -> Plan:
    from npusim.runtime.graph import compile_graph, load_graph
    from npusim.runtime.graph.checking import blaming
    from npusim.runtime.graph.plan import DEFAULT_STREAMS

    graph = load_graph(path)
    with blaming(f"graph file {path}"):
        return compile_graph(
            graph,
            streams=DEFAULT_STREAMS if options.streams is None else options.streams,
            single_stream=options.single_stream,
            use_notifies=options.notifies,
            clean_policy=options.clean_policy,
        )


def random_inputs(tensors: dict[str, TensorSpec]) -> dict[str, Array]:
    check_size(sum(tensor.size for tensor in tensors.values()), "random inputs")
    random = np.random.default_rng(0)
    return {
        name: np.asarray(
            random.standard_normal(tensor.shape, np.float32)
            if "float" in tensor.dtype
            else random.integers(RANDOM_INTEGERS_BELOW, size=tensor.shape, dtype=np.uint8),
            tensor.numpy_type,
        )
        for name, tensor in tensors.items()
    }


def print_result(result: Result) -> None:
    for name, array in result.outputs.items():
        with np.errstate(all="ignore"):
            values = array.astype(np.float64)
            figures = f", from {values.min():.6g} to {values.max():.6g}, mean {values.mean():.6g}" if array.size else ""
        print(f"output {name}: {array.dtype}{list(array.shape)}{figures}")
    print(f"time: {result.time_us:,.2f} us")


def _saved_outputs(plan: Plan, requests: list[tuple[str, Path]]) -> list[tuple[str, Path]]:
    from npusim.runtime.graph import Port

    for name, _ in requests:
        if Port.parse(name) not in plan.graph.outputs:
            raise InputError(f"`{name}` is no output of the graph; it has {', '.join(map(str, plan.graph.outputs))}")
    return [(str(Port.parse(name)), path) for name, path in requests]


def _load_input(path: Path, tensor: TensorSpec | None) -> Array:
    array = load_array(path)
    # The .npy format has no bfloat16, so NumPy saves it as pairs of raw bytes.
    return array.view(tensor.numpy_type) if tensor and tensor.dtype == "bfloat16" and array.dtype == "V2" else array


def run(options: argparse.Namespace) -> int:
    if options.plan_only and options.output:
        raise InputError("--plan-only runs nothing, so --output would have nothing to save")
    plan = compile_file(options.file, options)
    saved = _saved_outputs(plan, options.output)
    given = {name: _load_input(path, plan.inputs.get(name)) for name, path in options.input}
    print(plan)
    if not options.plan_only:
        missing = {name: tensor for name, tensor in plan.inputs.items() if name not in given}
        result = plan.run(given | random_inputs(missing))
        if missing:
            print(f"random inputs: {', '.join(missing)}")
        print_result(result)
        for name, path in saved:
            save_array(path, result.outputs[name])
    return 0
