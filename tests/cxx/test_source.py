import pytest

from npusim.cxx.source import _has_no_counter, _loops_around


@pytest.mark.parametrize(
    ("code", "is_spin"),
    [
        ("while (READ != 1) {}", True),
        ("do { v = READ; } while (v == 0);", True),
        ("for (;;) { if (READ) break; }", True),
        ("while (busy) { busy = false; for (int i = 0; i < 8; ++i) { if (READ) busy = true; } }", True),
        ("for (int i = 0; i < n; i++) sum = READ;", False),
        ("while (READ < limit) { at += 2; }", False),
        ("while (lo < hi) { mid = (lo + hi) / 2; if (READ < v) lo = mid + 1; else hi = mid; }", False),
        ("do { v = READ; } while (0);", False),
        ("while (busy) {} v = READ;", False),
    ],
)
def test_which_loops_wait_for_another_core(code, is_spin):
    at = code.index("READ")
    assert any(map(_has_no_counter, _loops_around(code, at, at + 4))) == is_spin
