import numpy as np
import pytest

from npusim import asc
from support import barrier, kinds, local, run, run_target

TAIL = """\
import asc
import numpy as np


@asc.jit
def fill(z: asc.GlobalAddress, n: int):
    z_gm = asc.GlobalTensor()
    z_gm.set_global_buffer(z, n)
    z_local = asc.LocalTensor(asc.float16, asc.TPosition.VECOUT, 0, 256)
    asc.duplicate(z_local, 1.0, 256)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    for off in range(0, n, 256):
        tail = 256 if n - off > 256 else n - off
        asc.data_copy(z_gm[off:], z_local, COUNT)


z = np.zeros(1000, np.float16)
fill[1](z, 1000)
assert z.all()
"""


def test_a_rounded_up_tail_is_shown_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tail.py").write_text(TAIL.replace("COUNT", "(tail + 15) // 16 * 16"))
    assert run_target("tail.py", tmp_path)[0].err.startswith("""\
error[out-of-bounds]: DataCopy writes 8 elements (16 bytes) past the end of `z_gm`
  --> tail.py:14:9 in fill, block aiv(0), PIPE_MTE3
   |
 8 |     z_gm.set_global_buffer(z, n)
   |     ---------------------------- `z_gm` views `z`, an array of 1000 float16 (2000 bytes)
...
14 |         asc.data_copy(z_gm[off:], z_local, (tail + 15) // 16 * 16)
   |                       ^^^^^^^^^^ writes elements 768..1007; the last valid one is 999
   |                                            ---------------------- count = 240 (480 bytes)

     element  768                                             1000    1008
     z_gm     |============= 14.5 blocks of 32 B =============|xxxxxxx|     = inside, x outside
     byte     1536                                            2000    2016
""")


ROUNDED = "(tail + 15) // 16 * 16", "(tail + 16 - 1) // 16 * 16", "asc.ceildiv(tail, 16) * 16", "(tail + 15) & ~15"


@pytest.mark.parametrize(("count", "kind"), [*((count, "out-of-bounds") for count in ROUNDED), ("tail", "misaligned")])
def test_the_suggested_copy_clears_the_finding(count, kind, tmp_path):
    lines = TAIL.replace("COUNT", count).splitlines()
    (tmp_path / "before.py").write_text("\n".join(lines))
    (finding,) = run_target(tmp_path / "before.py", tmp_path)[1]["findings"]
    fix = finding["fix"]
    lines[fix["line"] - 1 : fix["line"] - 1 + len(fix["old"])] = fix["new"]
    (tmp_path / "after.py").write_text("\n".join(lines))
    assert finding["kind"] == kind
    assert run_target(tmp_path / "after.py", tmp_path)[0].status == 0


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (lambda x, t: asc.data_copy(t, x[-3:], 8), "3 elements (12 bytes) before the start"),
        (lambda x, t: asc.data_copy(t, x[2**31 - 1 :], 8), "8 elements (32 bytes) past the end"),
        (lambda x, t: asc.data_copy(t, x, asc.DataCopyParams(2, 1, 2, 0)), "8 elements (32 bytes) past the end of `x`"),
        (lambda x, t: asc.data_copy(t, x, 24), "8 elements (32 bytes) past the end of `t`"),
        (lambda x, t: x.get_value(24), "1 element (4 bytes) past the end"),
        (lambda x, t: x.set_value(-1, 0.0), "before the start"),
        (lambda x, t: t.set_value(16, 0.0), "past the end"),
        (lambda x, t: t.get_value(-1), "before the start"),
        (lambda x, t: [t.set_value(i, 0.0) for i in range(17)], "1 element (4 bytes) past the end"),
        (lambda x, t: asc.duplicate(t, 0.0, 17), "1 element (4 bytes) past the end"),
        (lambda x, t: asc.duplicate(t[-1024:], 0.0, 8), "before the start"),
        (lambda x, t: asc.duplicate(t, 0.0, 16, 1, 65535, 8), "past the end"),
        (
            lambda x, t: asc.data_copy_pad(t[8:], x, asc.DataCopyExtParams(1, 32), asc.DataCopyPadParams(True, 1)),
            "past the end",
        ),
    ],
)
def test_every_way_out_of_a_tensor_is_one_error(access, words):
    (finding,) = run(lambda x: access(x, local(64, 16)), np.zeros(24, np.float32)).findings
    assert (finding.kind, finding.severity) == ("out-of-bounds", "error")
    assert words in finding.message


def test_a_write_past_a_ub_buffer_is_dropped():
    def body(y):
        asc.duplicate(local(32, 8), 2.0, 8)
        asc.duplicate(local(0, 8), 1.0, 16)
        barrier()
        asc.data_copy(y, local(0, 16), 16)

    y = np.zeros(16, np.float32)
    assert kinds(run(body, y)) == ["out-of-bounds"]
    np.testing.assert_array_equal(y, [1] * 8 + [2] * 8)


def test_passing_only_a_declared_size_is_a_warning():
    def body(x):
        short, tile = asc.GlobalTensor(), local(0, 16)
        short.set_global_buffer(x.get_phy_addr(), 8)
        tile.set_size(8)
        asc.data_copy(tile, short, 16)

    report = run(body, np.zeros(16, np.float32))
    assert [(finding.kind, finding.severity) for finding in report.findings] == [("out-of-bounds", "warning")] * 2


def test_ub_addresses_need_alignment_and_gm_addresses_do_not():
    x = np.zeros(16, np.float32)
    assert not run(lambda x: asc.data_copy(local(0, 16), x[3:], 8), x).findings
    (finding,) = run(lambda x: asc.data_copy(local(0, 16)[3:], x, 8), x).findings
    assert finding.kind == "misaligned"
    assert "12 bytes past" in finding.message
    assert "such as 0 or 8" in finding.help


@pytest.mark.parametrize("count", ["240", "(tail + 8) // 16 * 16", "(n - 765 + 15) // 16 * 16"])
def test_no_edit_is_offered_without_the_exact_length(count, tmp_path):
    (tmp_path / "tail.py").write_text(TAIL.replace("COUNT", count))
    (finding,) = run_target(tmp_path / "tail.py", tmp_path)[1]["findings"]
    assert finding["fix"] is None
    assert "for each block and iteration" in finding["help"]


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (lambda x, t: asc.data_copy(t, x, asc.DataCopyParams(2, 1, 2, 0)), "with its gaps the access spans 32"),
        (lambda x, t: asc.duplicate(t, 0.0, 8, 2, 1, 2), "with its gaps the access spans 24"),
        (lambda x, t: asc.data_copy(t, x[20:], 16), "DataCopy moves multiples of 8"),
        (
            lambda x, t: asc.data_copy_pad(t, x, asc.DataCopyExtParams(3, 20), asc.DataCopyPadParams()),
            "padded to whole 32-byte blocks",
        ),
    ],
)
def test_the_help_counts_gaps_and_padding(access, words):
    (finding,) = run(lambda x: access(x, local(64, 16)), np.zeros(24, np.float32)).findings
    assert words in finding.help
