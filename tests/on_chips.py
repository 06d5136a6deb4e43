"""Running a program on a chosen chip."""

import attrs

import npusim
from npusim.chips import load_chip


def on_chip(chip, program, *arguments):
    """The result of a run that has no finding, not even a warning. "two cores" gives each block a long loop."""
    chip = attrs.evolve(load_chip("910b"), vector_cores=2) if chip == "two cores" else chip
    with npusim.Device(chip) as device:
        result = program(*arguments)
    assert not device.report.findings, device.report
    return result
