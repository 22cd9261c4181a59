"""The hash functions by which TensorFlow puts strings into buckets. All arithmetic is modulo 2**64."""

from __future__ import annotations

import struct
from collections.abc import Sequence

MASK = 2**64 - 1
K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
MURMUR = 0xC6A4A7935BD1E995


def _turned(x: int, bits: int) -> int:
    """Rotated to the right."""
    x &= MASK
    return (x >> bits | x << 64 - bits) & MASK


def _stirred(x: int) -> int:
    x &= MASK
    return x ^ x >> 47


def _words(data: bytes) -> Sequence[int]:
    return struct.unpack_from(f"<{len(data) // 8}Q", data)


def _of_pair(u: int, v: int, factor: int) -> int:
    return _stirred((v ^ _stirred((u ^ v) * factor)) * factor) * factor & MASK


def fingerprint(data: bytes) -> int:
    """FarmHash's Fingerprint64."""
    n, factor = len(data), K2 + 2 * len(data)
    if n > 64:
        return _long_fingerprint(data)
    if n > 16:
        a, b, c, d = _words(data[:16] + data[-16:])
        a, c, d = a * (K2 if n > 32 else K1), c * K2, d * factor
        u, v = _turned(a + b, 43) + _turned(d, 30) + c, a + _turned(b + K2, 18) + d
        if n > 32:
            e, f, g, h = _words(data[16:32] + data[-32:-16])
            e, g, h = e * factor, (u + g) * factor, (_of_pair(u, v, factor) + h) * factor
            u, v = _turned(e + f, 43) + _turned(g, 30) + h, e + _turned(f + a, 18) + g
        return _of_pair(u, v, factor)
    if n >= 8:
        first, last = _words(data[:8] + data[-8:])
        return _of_pair(_turned(last, 37) * factor + first + K2, (_turned(first + K2, 25) + last) * factor, factor)
    if n >= 4:
        first, last = struct.unpack("<2I", data[:4] + data[-4:])
        return _of_pair(n + 8 * first, last, factor)
    return _stirred((data[0] + 256 * data[n // 2]) * K2 ^ (n + 4 * data[-1]) * K0) * K2 & MASK if n else K2


def _weakly_mixed(words: Sequence[int], a: int, b: int) -> tuple[int, int]:
    partial = a + sum(words[:3])
    return (partial + words[3]) & MASK, (
        _turned(b + a + words[0] + words[3], 21) + _turned(partial, 44) + a + words[0]
    ) & MASK


def _long_fingerprint(data: bytes) -> int:
    """Blocks of 64 bytes go into a state of seven words. The last block may overlap the one before it."""
    whole, y = (len(data) - 1) // 64 * 64, 81 * K1 + 113
    x, z, v, w = 81 * K2 + _words(data[:8])[0], _stirred(y * K2 + 113) * K2, (0, 0), (0, 0)
    factor, weight = K1, 1
    for start in range(0, whole + 1, 64):
        block = _words(data[start : start + 64] if start < whole else data[-64:])
        if start == whole:
            factor, weight, first = K1 + 2 * (z & 0xFF), 9, w[0] + len(data) - 1 - whole
            v, w = (v[0] + first, v[1]), (v[0] + 2 * first, w[1])
        x = _turned(x + y + v[0] + block[1], 37) * factor ^ w[1] * weight
        y = _turned(y + v[1] + block[6], 42) * factor + v[0] * weight + block[5]
        z = _turned(z + w[0], 33) * factor
        v, w = _weakly_mixed(block[:4], v[1] * factor, x + w[0]), _weakly_mixed(block[4:], z + w[1], y + block[2])
        x, z = z, x
    return _of_pair(_of_pair(v[0], w[0], factor) + _stirred(y) * K0 + z, _of_pair(v[1], w[1], factor) + x, factor)


def chained(first: int, second: int) -> int:
    """One fingerprint for two."""
    return _stirred(_stirred((first ^ MURMUR ^ _stirred(second * MURMUR) * MURMUR) * MURMUR) * MURMUR)


def murmur(data: bytes) -> int:
    """Appleby's MurmurHash64A, with TensorFlow's seed."""
    state = 0xDECAFCAFFE ^ len(data) * MURMUR
    for word in _words(data):
        state = (state ^ _stirred(word * MURMUR) * MURMUR) * MURMUR & MASK
    if tail := data[len(data) // 8 * 8 :]:
        state = (state ^ int.from_bytes(tail, "little")) * MURMUR
    return _stirred(_stirred(state) * MURMUR)


def siphash(key: Sequence[int], data: bytes) -> int:
    """SipHash-2-4, from Aumasson and Bernstein, "SipHash: a fast short-input PRF" (2012)."""
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = (constant ^ half & MASK for constant, half in zip(constants, [*key, *key], strict=True))
    for word in [*_words(data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])), None]:
        c, d = (c ^ 0xFF, d) if word is None else (c, d ^ word)
        for _ in range(4 if word is None else 2):
            for first, second in ((13, 16), (17, 21)):
                a, c = (a + b) & MASK, (c + d) & MASK
                a, b, c, d = c, _turned(b, 64 - first) ^ a, _turned(a, 32), _turned(d, 64 - second) ^ c
        a ^= word or 0
    return a ^ b ^ c ^ d
