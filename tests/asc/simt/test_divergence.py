"""Control flow against an oracle: the same source, run by Python itself for one thread after another."""

import random
import runpy
import textwrap

import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.asc import simt

THREADS = 3 * 37
NAMES = "a", "b", "c"


class Writer:
    """Writes random functions. Their numbers stay small and positive, where Python and the device agree."""

    def __init__(self, seed):
        self.random, self.loops, self.may_call = random.Random(seed), 0, False

    def number(self, depth=2):
        pick, number = self.random.choice, lambda: self.number(depth - 1)
        if not depth:
            return pick([*NAMES, *NAMES, str(self.random.randrange(9))])
        return pick(
            [
                lambda: f"({number()} {pick('+*^&|')} {number()}) % 23",
                lambda: f"({number()} // ({number()} + 1))",
                lambda: f"({number()} if {self.condition(depth - 1)} else {number()})",
                lambda: f"({number()} {pick(['and', 'or'])} {number()})",
                lambda: f"{pick(['min', 'max'])}({number()}, {number()})",
                lambda: f"x[{number()} % 16]",
                lambda: f"inner(x, {number()}, {number()}, 3)" if self.may_call else number(),
                number,
            ]
        )()

    def condition(self, depth=2):
        number, pick = lambda: self.number(min(depth, 1)), self.random.choice
        options = [
            lambda: f"{number()} {pick(['<', '>=', '==', '!='])} {number()}",
            lambda: f"{number()} <= {number()} < {number()}",
            lambda: f"(a < 16 and x[a] > {number()})",
            lambda: f"{number()} % 2",
        ]
        if depth:
            options.append(lambda: f"({self.condition(depth - 1)} {pick(['and', 'or'])} not {self.condition(0)})")
        return pick(options)()

    def block(self, depth, in_loop):
        lines = "".join(self.statement(depth, in_loop) for _ in range(self.random.randint(1, 3)))
        return textwrap.indent(lines, "    ")

    def statement(self, depth, in_loop):
        kind = self.random.choice(["set", "swap", "leave", *(["if", "for", "while"] if depth else [])])
        name = self.random.choice(NAMES)
        if kind == "set":
            return f"{name} {self.random.choice(['=', '^='])} {self.number()}\n"
        if kind == "swap":
            return f"a, {name} = {name}, {self.number(1)}\n"
        if kind == "leave":
            way = self.random.choice([f"return {self.number(1)}", *(["break", "continue"] * 2 if in_loop else [])])
            return f"if {self.condition()}:\n    {way}\n"
        orelse = f"else:\n{self.block(depth - 1, in_loop)}" if self.random.random() < 0.4 else ""
        if kind == "if":
            return f"if {self.condition()}:\n{self.block(depth - 1, in_loop)}{orelse}"
        if kind == "for":
            over = self.random.choice([f"range({self.number(1)} % 4)", "range(b % 5, 0, -2)", "(a, 4, c)", "range(2)"])
            return f"for {name} in {over}:\n{self.block(depth - 1, True)}{orelse}"
        self.loops += 1
        count = f"n{self.loops}"
        heading = f"{count} = 0\nwhile {count} < 3 and {self.condition()}:\n    {count} += 1\n"
        return f"{heading}{self.block(depth - 1, True)}{orelse}"

    def function(self, name, depth):
        return f"@jit\ndef {name}(x, a, b, c):\n{self.block(depth, False)}    return (a + 2 * b + 3 * c) % 29\n"

    def module(self):
        inner, self.may_call = self.function("inner", 1), True
        return inner + self.function("outer", 3)


@simt.jit
def apply(function: asc.ConstExpr, x, out):
    i = simt.global_idx()
    out[i] = function(x, i % 19, i // 19, 1)


@pytest.fixture(autouse=True)
def device():
    with npusim.Device("950") as device:
        yield device


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_match_the_oracle(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(Writer(seed).module(), encoding="utf-8")
    x, out = np.random.default_rng(seed).integers(0, 20, 16, np.int32), np.zeros(THREADS, np.int32)
    apply[3, 37](runpy.run_path(str(path), {"jit": simt.jit})["outer"], x, out)
    oracle = runpy.run_path(str(path), {"jit": lambda function: function})["outer"]
    assert out.tolist() == [oracle(x.tolist(), i % 19, i // 19, 1) for i in range(THREADS)]


@pytest.mark.parametrize(
    ("blocks", "threads", "start", "stop"), [(1, 1, 0, 5), (3, 50, 7, 999), (700, 512, 0, 400_000)]
)
def test_a_grid_stride_loop_visits_each_element_once(blocks, threads, start, stop):
    @simt.jit
    def kernel(visits, owners, start, stop):
        for i in simt.grid_range(start, stop):
            visits[i] += 1
            owners[i] = simt.block_idx() * 10_000 + simt.thread_idx()

    visits, owners = np.zeros((2, stop + 3), np.int32)
    kernel[blocks, threads](visits, owners, start, stop)
    assert visits.tolist() == [0] * start + [1] * (stop - start) + [0] * 3
    thread = np.arange(stop - start) % (blocks * threads)
    assert np.array_equal(owners[start:stop], thread // threads * 10_000 + thread % threads)


def test_pointers_and_closures_follow_their_threads():
    weights = 10, 20

    @simt.jit
    def kernel(x, out):
        i = simt.global_idx()
        place = x + i
        if i % 2:
            place -= 1
            for k in range(2):
                out[i] += weights[k]
        out[i] += place[0]

    out = np.zeros(4, np.int32)
    kernel[1, 4](np.arange(4, dtype=np.int32), out)
    assert out.tolist() == [0, 30, 2, 32]


def undecorated(value):
    return 1 if value else 2


@simt.jit
def calls_plain_python(out):
    out[0] = undecorated(simt.global_idx())


@simt.jit
def indexes_a_tuple(out):
    out[0] = (5, 6)[simt.global_idx()]


@simt.jit
def assigns_on_one_side(out):
    if simt.global_idx():
        y = 1
    out[0] = y


@simt.jit
def mixes_types(out):
    y = out[0]
    if simt.global_idx():
        y = 0.5
    out[0] = y


@simt.jit
def stores_into_the_host(out):
    NAMES[0] = 1


@simt.jit
def keeps_a_list(out):
    items = list(NAMES)
    if simt.global_idx():
        items.append(1)


@simt.jit
def comprehends(out):
    out[0] = sum(k for k in range(3))


@simt.jit
def catches(out):
    try:
        out[0] = 1
    finally:
        pass


@simt.jit
def divides_integers(out):
    out[0] = simt.global_idx() / 2


@simt.jit
def asserts(out):
    assert simt.global_idx() < 1, "only the first"


@simt.jit
def forgets_the_address(out):
    simt.atomic_add(out[0], 1)


@simt.jit
def synchronises(out):
    simt.sync_threads()


@pytest.mark.parametrize(
    ("kernel", "error", "words"),
    [
        (calls_plain_python, TypeError, "decorated with `simt.jit`"),
        (indexes_a_tuple, TypeError, "as an array argument"),
        (
            assigns_on_one_side,
            UnboundLocalError,
            r"(?s)`y` has not been assigned in every thread.*test_divergence.py:\d+",
        ),
        (mixes_types, TypeError, r"(?s)`y` is int32 in some threads and float32 in others.*test_divergence.py:\d+"),
        (stores_into_the_host, TypeError, "only into an array argument"),
        (keeps_a_list, TypeError, "cannot hold a list"),
        (comprehends, SyntaxError, "write a `for` loop"),
        (catches, SyntaxError, "cannot use this Try"),
        (divides_integers, TypeError, "write `//`"),
        (asserts, AssertionError, "only the first"),
        (forgets_the_address, TypeError, "takes an address"),
        (synchronises, npusim.NotModelledError, "not modelled"),
    ],
)
def test_misuse_is_an_error_and_never_a_wrong_result(kernel, error, words):
    with pytest.raises(error, match=words):
        kernel[1, 2](np.zeros(2, np.int32))
