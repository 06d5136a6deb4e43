import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.asc import simt

ORACLES = {
    "add": lambda old, value: old + value,
    "sub": lambda old, value: old - value,
    "max": max,
    "min": min,
    "and": lambda old, value: old & value,
    "or": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
    "exch": lambda old, value: value,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "cas": lambda old, compare, value: value if old == compare else old,
}
CASES = [(name, dtype) for name in ORACLES for dtype in ("uint32", "uint64")]
CASES += [(name, dtype) for name in ("add", "max", "exch", "cas") for dtype in ("int32", "float32")]
CASES += [("add", "float16"), ("min", asc.bfloat16.numpy)]


@simt.jit
def kernel(atomic: asc.ConstExpr, cells, index, first, second, old):
    i = simt.global_idx()
    old[i] = atomic(cells + index[i], *((first[i],) if second is None else (first[i], second[i])))


@pytest.mark.parametrize("addresses", [1, 5, 400])
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_threads_take_turns(name, dtype, addresses):
    random = np.random.default_rng(addresses)
    index = (random.random(600) ** 3 * addresses).astype(np.int32)
    scale = 1 if np.dtype(dtype).kind in "iu" else 0.1
    cells, *operands = ((random.integers(0, 4, size) * scale).astype(dtype) for size in (addresses, 600, 600))
    operands = operands[: 2 if name == "cas" else 1]
    expected_cells, expected_old = cells.copy(), []
    with np.errstate(over="ignore"):
        for place, *values in zip(index, *operands, strict=True):
            expected_old.append(expected_cells[place])
            expected_cells[place] = ORACLES[name](expected_cells[place], *values)

    old = np.zeros(600, dtype)
    with npusim.Device("950"):
        kernel[6, 100](getattr(simt, f"atomic_{name}"), cells, index, *[*operands, None][:2], old)
    assert np.array_equal(old, expected_old)
    assert np.array_equal(cells, expected_cells)


def test_a_compare_and_swap_loop_loses_no_update():
    @simt.jit
    def multiply(product):
        seen = simt.atomic_load(product)
        while True:
            found = simt.atomic_cas(product, seen, seen * 3)
            if found == seen:
                break
            seen = found

    product = np.ones(1, np.uint32)
    with npusim.Device("950"):
        multiply[2, 40](product)
    assert product[0] == pow(3, 80, 2**32)
