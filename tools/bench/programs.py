"""Whole programs, whose references work on whole arrays and so are below the floor of a tiled loop."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from npusim.tools.bench import Row


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    x = random.standard_normal((1531, 2053), np.float32)
    arguments: dict[str, tuple[Any, ...]] = {
        "gelu": (x,),
        "softmax": (x,),
        "rms_norm": (x, x[0]),
        "transpose": (x,),
        "top_k": (x, 20),
        "embedding": (x, random.integers(0, len(x), 5000, np.int32)),
    }
    for name, given in arguments.items():
        module = importlib.import_module(f"npusim.programs.{name}")
        yield Row(name, partial(getattr(module, name), *given), partial(module.reference, *given), rounds=2)
