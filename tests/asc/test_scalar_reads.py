import numpy as np
import pytest

from npusim import asc
from support import kinds, local, run


@pytest.mark.parametrize("dtype", [asc.int8, asc.float16, asc.bfloat16, asc.uint32, asc.float32, asc.int64])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_run_of_reads_gives_what_was_written_and_stops_at_leftovers(dtype, shift):
    seen = []

    def body():
        tensor = local(0, 128, asc.uint8)[shift:].reinterpret_cast(dtype)
        for i in range(6):
            tensor.set_value(i, i + 1)
        seen.extend(float(tensor.get_value(i)) for i in range(7))

    assert kinds(run(body)) == ["uninitialized-read"]
    np.testing.assert_array_equal(seen[:6], np.arange(1, 7))
