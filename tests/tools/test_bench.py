import pytest

from npusim.tools.bench import Row, best_times, shapes
from support import command


def test_a_row_gives_each_sides_best_time_per_unit_without_the_first_round():
    ticks = iter([0, 1, 0, 1, 0, 8, 0, 6, 0, 4, 0, 9])
    assert best_times(Row("", tuple, tuple, units=2, rival_units=3, rounds=2, clock=ticks.__next__)) == [2, 2]


def test_each_shape_computes_what_its_floor_does(monkeypatch):
    monkeypatch.setattr(shapes, "TILES", 16)
    for row in shapes.rows():
        row.ours()
        if row.check is not tuple:
            with pytest.raises(AssertionError):
                row.check()
        row.rival()
        row.check()


def test_an_unknown_group_is_named():
    outcome = command("bench", "speed")
    assert (outcome.status, "no benchmark group speed" in outcome.err) == (2, True)
