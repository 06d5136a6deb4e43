"""Kernels for comparing `--portable` with real pyasc. A line that ends in `#!` is one that is to be reported."""

import textwrap

PRELUDE = """\
import math
from typing import Optional
import numpy as np
import asc
from asc import get_block_idx
from asc.language.core.dtype import KnownTypes
from asc.language.core.struct import Field, Struct

SIZE, FAST, NAMES = 8, True, ("a", "b")

class Tiling(Struct):
    rows = Field(asc.int32, 2)
    scale = Field(asc.float32, 1.0)

@asc.jit
def twice(v):
    return v * 2

@asc.jit
def pair(v, by: asc.ConstExpr[int] = 2, *, extra=1):
    return v // by, v % by + extra

@asc.jit
def kernel(x: asc.GlobalAddress, n: int, f: float, big, tiling: Tiling, width: asc.ConstExpr[int], spare=0):
    gm = asc.GlobalTensor()
    gm.set_global_buffer(x + n)
    t = asc.LocalTensor(x.dtype, asc.TPosition.VECCALC, 0, 64)
"""
LAUNCH = """
def launch():
    kernel[1](np.ones(64, "f2"), 3, 1.5, np.int64(4), Tiling(), 16)
"""

# Each is the rest of the kernel's body, and after `---` any further top-level code.
ACCEPTED = {
    "arithmetic": "a = (n * 0.5 + big) // 2 % 3 << 1\nb = f // 2 + n - -n\nc = width**2 + ~SIZE + 7.5 % 2",
    "logic": "a = (n > 1 and n < 5) or FAST\nb = not n\nc = (width > 1) & FAST\nd = 1.5 > 1",
    "types": "a = x.dtype == asc.half\nif x.dtype != asc.float16:\n    print(1)\nassert t.dtype.sizeof() == 2",
    "casts in steps": "gm.set_value(0, n.cast(asc.float32).cast(asc.half))\nasc.muls(t, t, f, 8)",
    "carried": "a = asc.number(0, asc.int32)\nfor i in range(n):\n    if i > 1:\n        a += i\ngm.set_value(a, 1)",
    "carried constant": "a = 0\nif n > 1:\n    a = 1\nelse:\n    a = 2\nb = a.cast(asc.int64)",
    "carried tensor": "for i in asc.range(n):\n    t = t[8:]",
    "unsigned on the right": "a = n + n.cast(asc.uint32) + t.get_size() * asc.get_block_num()",
    "deep imports": "use(tiling, KnownTypes.half)\n---\n@asc.jit\ndef use(s: Struct, d: asc.ConstExpr):\n    pass",
    "enums": "a = asc.CubeFormat.ND\nif a == asc.CubeFormat.NZ:\n    print(a)",
    "optional arguments": "asc.transpose(t, t)",
    "while": "while n > 0:\n    n -= 1",
    "dead branch": "if width > 99:\n    for v in NAMES:\n        break\nelif FAST:\n    a = 1\nb = a",
    "early return": "if FAST:\n    return\nprint(n)",
    "unrolled": "a = 0\nfor i in asc.static_range(2):\n    a += n\n    b = NAMES[i]\nc = b",
    "lists": "ts = [t, t[8]]\nts.append(t[16:])\nfor i in asc.static_range(len(ts)):\n    asc.abs(ts[i], t, 8)",
    "defaults": "a, b = pair(n)\nc = twice(a) + twice(3) + get_block_idx()",
    "struct": "tiling.rows = tiling.rows + 1\na = tiling.scale * 2\nb = asc.ceildiv(width, 3) ** 2",
    "keywords": "asc.add(t, t, t, count=8)\nasc.data_copy(t, gm[n:], count=16)\nasc.adv.sin(t, t[32:], count=n)",
    "conditional": "a = n if n < width else width\nb = f if FAST else 2.0",
    "queue": """
        pipe, queue = asc.TPipe(), asc.TQue(asc.TPosition.VECIN, 1)
        pipe.init_buffer(que=queue, num=1, len=64)
        u = queue.alloc_tensor(asc.float32)
        u.set_value(0, n)
        queue.free_tensor(u)
    """,
    "array": "a = asc.array(asc.int32, [1, 2])\na[0] = n\nb = a[n] % 2",
}
REFUSED = {
    "bfloat16": "u = t.reinterpret_cast(asc.bfloat16)  #!",
    "float remainder": "a = f % 2  #!",
    "float field": "a = tiling.scale & 2  #!",
    "power": "a = n**2  #!",
    "invert": "a = ~n  #!",
    "negated float": "a = -f\nasc.muls(t, t, a, 8)  #!",
    "three operands": "a = n > 1 and n < 5 and n != 3  #!",
    "constant and": "a = FAST and width > 1  #!",
    "constant not": "a = not FAST  #!",
    "constant comparison": "a = width < 2.5  #!",
    "chained comparison": "a = 1 < n < 5  #!",
    "in": "a = width in (8, 16)  #!",
    "cast": "a = big.cast(asc.float32)  #!",
    "implicit cast": "a = gm.get_value(0) * n  #!",
    "cast of an operand": "asc.duplicate(t, n, 8)  #!",
    "cast in a queue's tensor": "u = asc.TQue(asc.TPosition.VECIN, 1).deque(asc.half)\nu.set_value(0, n)  #!",
    "cast of a stored value": "t.set_value(0, n)  #!",
    "unsigned arithmetic": "a = n.cast(asc.uint32) + 1  #!",
    "float to unsigned": "a = f.cast(asc.uint32)  #!",
    "unsigned to unsigned": "a = gm.get_value(n.cast(asc.uint32))  #!",
    "float index": "u = t[f:]  #!",
    "float condition": "if f:  #!\n    pass",
    "int()": "a = int(f)  #!",
    "for over a tuple": "for v in (1, 2):  #!\n    a = v",
    "run-time static_range": "for i in asc.static_range(n):  #!\n    pass",
    "break": "for i in range(n):\n    break  #!",
    "continue": "for i in range(n):\n    if i > 1:\n        continue  #!",
    "loop else": "for i in range(n):  #!\n    pass\nelse:\n    pass",
    "return in a branch": "if n > 1:\n    return  #!",
    "return in a loop": "for i in range(2):\n    return  #!",
    "return of a value": "return n  #!",
    "assert": "assert n > 0  #!",
    "scope of a loop": "for i in range(n):\n    a = i\nb = a  #!",
    "scope of a branch": "if n > 1:\n    a = n\nelse:\n    a = n + 1\nb = a  #!",
    "rebound constant": "a = 0\nfor i in range(n):\n    a += i  #!",
    "rebound to a constant": "if n > 1:\n    n = 1  #!",
    "rebound in another type": "for i in range(n):\n    big = n + big  #!",
    "rebound in another type in a branch": "if n > 1:\n    big = n + big  #!",
    "constant rebound in one branch": "a = 0\nif n > 1:\n    a = 1  #!",
    "constant rebound in a loop": "a = 0\nfor i in range(n):\n    a += 1  #!",
    "constant rebound in a while": "a = 0\nwhile n > 0:\n    n -= 1\n    a = 1  #!",
    "constant counter": "i = 0\nwhile i < n:\n    i += 1  #!",
    "rebound enum": "a = asc.RoundMode\nif n > 1:\n    a = asc.TPosition  #!",
    "slice with a stop": "u = t[0:8]  #!",
    "slice with a step": "u = gm[0::2]  #!",
    "slice with no start": "u = t[:]  #!",
    "run-time index": "a = [t, t][n % 2]  #!",
    "nested function": "def inner():  #!\n    pass\ninner()",
    "lambda": "a = lambda: 1  #!",
    "comprehension": "a = [i for i in range(2)]  #!",
    "default of a kernel": "a = spare  #!",
    "several targets": "a = b = 1  #!",
    "augmented field": "tiling.rows += 1  #!",
    "star": "asc.abs(*(t, t, 8))  #!",
    "builtins": "a = min(n, 1)  #!\nb = max(n, 1)  #!\nc = abs(n)  #!\nprint(a, b, c)  #!",
    "conditional types": "a = n if n > 1 else f  #!",
    "conditional tensors": "a = t if n > 1 else t[8:]  #!",
    "npusim's function": "asc.adv.sigmoid(t, t[32:], 8)  #!",
    "npusim's function on no path": "if width > 99:\n    asc.adv.gelu(t, t, 8)  #!",
    "npusim's attribute": "a = x.dtype.size  #!",
    "npusim's keyword": "asc.add(t, t, t, cnt=8)  #!",
    "npusim's form": "asc.adv.exp(t, t[32:], 8)  #!",
    "plain function": "a = helper(width)  #!\n---\ndef helper(v):\n    return v",
    "library function": "a = math.sqrt(width)  #!",
    "run-time ConstExpr": "a, b = pair(n, n)  #!",
    "type as an argument": "a = twice(x.dtype)  #!",
    "callee with other types": "a = twice(n)\nb = twice(f)  #!",
    "inside a callee": "helper(2)\n---\n@asc.jit\ndef helper(v):\n    a = v**2  #!",
    "annotation": "helper(2)  #!\n---\n@asc.jit\ndef helper(v: Optional[int]):\n    pass",
    "forgotten callee": "helper(n)\na = twice(n)  #!\n---\n@asc.jit\ndef helper(v):\n    twice(v)",
    "closure": """
        helper()
        ---
        def make(size):
            @asc.jit
            def helper():
                a = size  #!
            return helper
        helper = make(1)
    """,
}
EXAMPLES = ACCEPTED | REFUSED


def source(name):
    body, _, rest = textwrap.dedent(EXAMPLES[name]).partition("---")
    return PRELUDE + textwrap.indent(body, "    ") + "\n" + rest + LAUNCH
