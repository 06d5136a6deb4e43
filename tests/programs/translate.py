"""Print, as JSON, the Ascend C that real pyasc makes of every program. It replaces `npusim.asc`, so it runs alone."""

import json
import shutil
import sys

import asc
import numpy as np
from asc.runtime import compiler

import npusim


class Translated(Exception):
    pass


def stop_before_compiling(self, source, *args, **kwargs):
    raise Translated(source)


def calls(dtype):
    from npusim.programs import add, embedding, gelu, rms_norm, softmax, top_k, total_sum, transpose
    from npusim.programs.stack_ball_query import exact, faulty, faulty_unpadded, stack_ball_query, unpadded

    x, wide = np.ones((3, 9), dtype), np.ones((3, 9000), dtype)
    counts = np.array([[9], [9]], "int64" if dtype == "float16" else "int32")
    yield "add", lambda: add.add(x, x)
    yield "gelu", lambda: gelu.gelu(x)
    yield "rms_norm", lambda: rms_norm.rms_norm(x, x[0])
    yield "transpose", lambda: transpose.transpose(x)
    yield "top_k", lambda: top_k.top_k(x, 2)
    yield "total_sum", lambda: total_sum.total_sum(x)
    yield "embedding", lambda: embedding.embedding(x, counts * 0)
    for rows in x, wide:
        yield "softmax", lambda rows=rows: softmax.softmax(rows)
    for moves in exact, unpadded, faulty, faulty_unpadded:
        yield "stack_ball_query", lambda moves=moves: stack_ball_query(x, x.T, *counts, 1.0, 3, moves=moves)


def main():
    # There is no CANN here: pyasc must believe that it has found its compiler and a chip.
    shutil.which = lambda name: sys.executable
    compiler.get_soc_version = lambda: asc.runtime.config.Platform.Ascend910B1
    compiler.Compiler.run_compilation = stop_before_compiling
    sys.modules["npusim.asc"] = npusim.asc = asc
    sources = {}
    for dtype in "float32", "float16":
        for name, call in calls(dtype):
            try:
                call()
            except Translated as translated:
                sources.setdefault(name, []).append(str(translated))
            else:
                sys.exit(f"{name} launched nothing")
    print(json.dumps(sources))


if __name__ == "__main__":
    main()
