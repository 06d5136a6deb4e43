"""Hash functions for thread kernels. Each takes an unsigned key of 2, 4 or 8 bytes, read as little-endian."""

from __future__ import annotations

from typing import Any

from npusim import asc
from npusim.asc import simt

_XXH_PRIMES = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1


@simt.jit
def _rotated(word: Any, bits: int) -> Any:
    return word << bits | word >> (32 - bits)


@simt.jit
def murmur3_fmix32(key: Any, seed: int = 0) -> Any:
    state = key.cast(asc.uint32) ^ seed
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16


@simt.jit
def murmur3_fmix64(key: Any, seed: int = 0) -> Any:
    state = key.cast(asc.uint64) ^ seed
    state = (state ^ state >> 33) * 0xFF51AFD7ED558CCD
    state = (state ^ state >> 33) * 0xC4CEB9FE1A85EC53
    return state ^ state >> 33


@simt.jit
def murmur3_32(key: Any, seed: int = 0) -> Any:
    """MurmurHash3 x86_32."""
    size, state = key.dtype.size, seed
    for start in range(0, size, 4):
        state ^= _rotated((key >> 8 * start).cast(asc.uint32) * 0xCC9E2D51, 15) * 0x1B873593
        if size >= 4:
            state = _rotated(state, 13) * 5 + 0xE6546B64
    return murmur3_fmix32(state, size)


@simt.jit
def xxhash32(key: Any, seed: int = 0) -> Any:
    first, second, third, fourth, fifth = _XXH_PRIMES
    size = key.dtype.size
    state = simt.cast(seed, asc.uint32) + fifth + size
    for start in range(0, size, 4 if size >= 4 else 1):
        rest = (key >> 8 * start).cast(asc.uint32)
        if size >= 4:
            state = _rotated(state + rest * third, 17) * fourth
        else:
            state = _rotated(state + (rest & 0xFF) * fifth, 11) * first
    state = (state ^ state >> 15) * second
    state = (state ^ state >> 13) * third
    return state ^ state >> 16


HASHES = {
    "murmur3_32": murmur3_32,
    "murmur3_fmix32": murmur3_fmix32,
    "murmur3_fmix64": murmur3_fmix64,
    "xxhash32": xxhash32,
}
