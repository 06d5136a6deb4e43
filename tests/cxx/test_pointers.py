import pytest

from npusim.cxx.pointers import pointer_in

ABOVE = "__gm__ half* p; auto* q = reinterpret_cast<__gm__ int64_t*>(x); __gm__ Tiling* t; int dims[4];\n"


@pytest.mark.parametrize(
    ("line", "is_write", "expected"),
    [
        ("p[dims[0]] = q[1];", True, "p float16"),
        ("p[dims[0]] = q[1];", False, "q int64"),
        ("*p++ = a * b;", True, "p float16"),
        ("if (a) *(p + 1) = 0;", True, "p float16"),
        ("return *q * a;", False, "q int64"),
        ("this->p[0] += 1;", False, "p float16"),
        ("a = t->dims[1];", False, "t None"),
        ("((__gm__ float*)x)[1] = 0;", True, "x float32"),
        ("a = *reinterpret_cast<__gm__ int8_t*>(x);", False, "x int8"),
        ("a = p[0] + elsewhere[0];", False, None),
    ],
)
def test_the_pointer_of_a_line(line, is_write, expected):
    code = ABOVE + line
    found = pointer_in(code, len(ABOVE), len(code), is_write)
    assert (found and f"{code[slice(*found.span)]} {found.dtype}") == expected
