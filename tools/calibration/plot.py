"""Predicted against measured, as an SVG picture."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape

from npusim.tools.calibration.rows import Result

SIZE, MARGIN = 400, 56
_GROUPS = {"a2": ("910b", "#1f6fb4"), "950": ("950", "#d9730d")}


def _text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>\n'


def plot(results: Sequence[Result]) -> Iterator[str]:
    powers = [math.log10(us) for result in results for us in (result.predicted_us, result.measured_us)]
    lowest, highest = math.floor(min(powers)), math.floor(max(powers)) + 1
    far, side = MARGIN + SIZE, SIZE + 2 * MARGIN

    def x(power: float) -> float:
        return MARGIN + SIZE * (power - lowest) / (highest - lowest)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{side}" height="{side}" '
    yield 'font-family="sans-serif" font-size="12">\n'
    yield f'<rect width="{side}" height="{side}" fill="white"/>\n'
    for power in range(lowest, highest + 1):
        yield f'<path d="M{x(power):.0f} {MARGIN}V{far}M{MARGIN} {side - x(power):.0f}H{far}" stroke="#ddd"/>\n'
        yield _text(x(power), far + 16, f"1e{power}") + _text(
            MARGIN - 6, side - x(power) + 4, f"1e{power}", 'text-anchor="end"'
        )
    yield f'<path d="M{MARGIN} {far}L{far} {MARGIN}" stroke="#888"/>\n'
    yield _text(side / 2, far + 38, "measured, us")
    yield _text(-side / 2, 16, "predicted, us", 'text-anchor="middle" transform="rotate(-90)"')
    for line, (prefix, (name, colour)) in enumerate(_GROUPS.items()):
        yield _text(MARGIN + 10, MARGIN + 20 + 16 * line, f"\N{BLACK CIRCLE} {name}", f'fill="{colour}"')
        for result in (result for result in results if result.row.startswith(prefix)):
            centre = (
                f'cx="{x(math.log10(result.measured_us)):.1f}" cy="{side - x(math.log10(result.predicted_us)):.1f}"'
            )
            title = escape(f"{result.row} {result.figure}: {result.error:+.1%}")
            yield f'<circle {centre} r="3.5" fill="{colour}" opacity="0.7"><title>{title}</title></circle>\n'
    yield "</svg>\n"
