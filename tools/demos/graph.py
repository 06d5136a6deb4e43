from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

from npusim.dtypes import Array
from npusim.programs import gelu, rms_norm, softmax
from npusim.tools.demos import verdict
from npusim.tools.graph_command import add_plan_arguments, compile_file, print_result, random_inputs

EXAMPLE = Path(__file__).with_suffix(".json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_plan_arguments(parser)


def reference(x: Array, gains: Array, weights: Array) -> Array:
    normed = rms_norm.reference(x, gains)
    gated = gelu.reference(normed) * (normed * weights)
    mixed = 0.5 * gelu.reference(gated) + 100 * gelu.reference(softmax.reference(x))
    return softmax.reference(mixed).reshape(4, 4, -1)


def run(options: argparse.Namespace) -> int:
    plan = compile_file(EXAMPLE, options)
    print(f"{EXAMPLE}\n\n{plan}")
    inputs = random_inputs(plan.inputs)
    result = plan.run(inputs)
    print_result(result)
    return verdict(np.allclose(result.outputs["result"], reference(**inputs), rtol=1e-4, atol=1e-30), "the graph")
