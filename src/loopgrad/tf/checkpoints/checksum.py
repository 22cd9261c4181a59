"""CRC-32C, in the masked form that LevelDB and TensorFlow store.

A CRC is linear over GF(2), so neighbouring words can be folded in pairs, a whole array at a time: the first of each
pair is advanced past the second and added to it. Each round halves the array and doubles the distance.
"""

from functools import cache
from typing import TypeVar

import numpy as np

_State = TypeVar("_State", int, np.ndarray)

_POLYNOMIAL = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_ALL_ONES = 0xFFFFFFFF
_CHUNK_WORDS = 1 << 16  # small enough to stay in the cache


def masked_crc32c(data: bytes | memoryview) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL_ONES


def crc32c(data: bytes | memoryview) -> int:
    state, odd = _ALL_ONES, len(data) % 4
    for byte in data[:odd]:
        state = _shifted(state ^ byte, 8)
    words = np.frombuffer(data[odd:], "<u4")
    for start in range(0, len(words), _CHUNK_WORDS):
        state = _absorbed(state, words[start : start + _CHUNK_WORDS])
    return state ^ _ALL_ONES


def _absorbed(state: int, words: np.ndarray) -> int:
    rounds = (len(words) - 1).bit_length()
    folded = np.zeros(1 << rounds, "<u4")  # zeros in front of the state change nothing
    folded[-len(words) :] = words
    folded[-len(words)] ^= state
    for level in range(rounds):
        folded = _advanced(folded[0::2], level) ^ folded[1::2]
    return int(_advanced(folded, 0)[0])


def _advanced(states: np.ndarray, level: int) -> np.ndarray:
    """The states after 2**level more words of zeros."""
    return np.bitwise_xor.reduce([table.take(states >> 8 * k & 0xFF) for k, table in enumerate(_tables(level))])


@cache
def _tables(level: int) -> np.ndarray:
    """For each of a state's four bytes and each value that it may have, its share of the advanced state."""
    if level:
        return _advanced(_tables(level - 1), level - 1)
    tables = np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None]
    return _shifted(tables, 32)


def _shifted(state: _State, bits: int) -> _State:
    for _ in range(bits):
        state = state >> 1 ^ (state & 1) * _POLYNOMIAL
    return state
