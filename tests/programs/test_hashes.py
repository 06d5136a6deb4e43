import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.asc import simt
from npusim.programs.hashes import HASHES


@simt.jit
def apply(function: asc.ConstExpr, keys, seed: asc.ConstExpr, out):
    out[0] = function(keys[0], seed)


# The widely published vectors of MurmurHash3 and xxHash, then those of the vendor's own tests.
@pytest.mark.parametrize(
    ("name", "data", "seed", "expected"),
    [
        ("murmur3_32", b"\0\0\0\0", 0, 0x2362F9DE),
        ("murmur3_32", b"\xff\xff\xff\xff", 0, 0x76293B50),
        ("murmur3_32", b"\x21\x43\x65\x87", 0, 0xF55B516B),
        ("murmur3_32", b"\x21\x43\x65\x87", 0x5082EDEE, 0x2362F9DE),
        ("murmur3_32", b"\x21\x43", 0, 0xA0F7B07A),
        ("murmur3_32", b"aaaa", 0x9747B28C, 0x5A97808A),
        ("murmur3_32", b"ab", 0x9747B28C, 0x74875592),
        ("xxhash32", b"abcd", 0, 0xA3643705),
        ("xxhash32", b"ab", 0, 0x4999FC53),
        ("xxhash32", b"abcdefgh", 0, 0x0BB3C6BB),
        ("murmur3_32", b"\1\0\0\0\0\0\0\0", 0, 0x53075D44),
        ("murmur3_32", b"DCBA", 0xFFFFEEEE, 0xD6BDBBB4),
        ("murmur3_fmix32", b"DCBA", 0xFFFFEEEE, 0x570DF661),
        ("murmur3_fmix64", b"DCBA\0\0\0\0", 0xFFFFEEEE, 0x5EE45A8EB612F708),
        ("xxhash32", (123456789).to_bytes(4, "little"), 0, 0xB20A85EE),
        ("xxhash32", (42).to_bytes(4, "little"), 0, 0x454235D1),
    ],
)
def test_known_values(name, data, seed, expected):
    out = np.zeros(1, np.uint64)
    with npusim.Device("950"):
        apply[1, 1](HASHES[name], np.frombuffer(data, f"<u{len(data)}"), seed, out)
    assert out[0] == expected
