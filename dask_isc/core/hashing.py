"""Hashes of row numbers and of rows, which no chunking changes."""

import numpy as np

from dask_isc.core.compiled import frozen, kernel

DIGEST_RANGE = 2**64


@kernel
def _mix(value: np.uint64, position: int) -> np.uint64:
    """SplitMix64."""
    bits = value + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def priorities(seed: int, first_row: int, count: int) -> np.ndarray:
    """A uniform draw for each row, from the seed and the row's number alone."""
    draws, key = np.empty(count), _mix(np.uint64(seed), 0)
    for row in range(count):
        draws[row] = (_mix(key, first_row + row) >> np.uint64(11)) * 2.0**-53
    return draws


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """Keys whose order picks evenly among any run of row `numbers` (Fibonacci hashing)."""
    return numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def digest(rows: np.ndarray, first_row: int) -> int:
    """A checksum of float `rows` and their numbers. Those of blocks add up to the whole's, modulo `DIGEST_RANGE`."""
    return int(_digest(frozen(rows).view(np.uint32), first_row))


@kernel
def _digest(words: np.ndarray, first_row: int) -> np.uint64:
    keys = np.empty(words.shape[1], np.uint64)
    for column in range(len(keys)):
        keys[column] = _mix(np.uint64(0), column) | np.uint64(1)
    total = np.uint64(0)
    for row in range(len(words)):
        value, line = np.uint64(0), words[row]
        for column in range(len(keys)):
            value += keys[column] * line[column]
        total += _mix(value, first_row + row)
    return total
