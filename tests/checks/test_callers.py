import numpy as np

from npusim import Device, asc


@asc.jit
def fill(tile, count: int):
    asc.duplicate(tile, 0.0, count)


@asc.jit
def kernel(x: asc.GlobalAddress):
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, 8)
    fill(tile, 8)
    fill(tile, 16)
    asc.duplicate(tile, 0.0, 24)


def test_a_fault_in_a_helper_names_the_call_that_led_to_it():
    with Device(on_error="collect") as device:
        kernel[1](np.zeros(8, np.float32))
    in_helper, in_kernel = ([n for n in finding.notes if "called from" in n] for finding in device.report.findings)
    assert (in_helper, in_kernel) == (["called from kernel at test_callers.py:15"], [])
