"""Hashes of row numbers and of rows, which no chunking changes."""

from typing import Any

import numpy as np

from dask_isc.core.compiled import frozen, kernel

DIGEST_RANGE = 2**64


@kernel
def mix(value: np.uint64, position: int) -> np.uint64:
    """SplitMix64."""
    bits = value + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def priorities(seed: int, first_row: int, count: int) -> np.ndarray:
    """A uniform draw for each row, from the seed and the row's number alone."""
    draws, key = np.empty(count), mix(np.uint64(seed), 0)
    for row in range(count):
        draws[row] = (mix(key, first_row + row) >> np.uint64(11)) * 2.0**-53
    return draws


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """Keys whose order picks evenly among any run of row `numbers` (Fibonacci hashing)."""
    return numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def digest(prints: np.ndarray, first_row: int) -> int:
    """A checksum of rows' fingerprints and numbers. Those of blocks add up to the whole's, modulo `DIGEST_RANGE`."""
    return int(_digest(frozen(prints), first_row))


@kernel
def _digest(prints: np.ndarray, first_row: int) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(prints)):
        total += mix(prints[row], first_row + row)
    return total


def fingerprints(rows: Any) -> np.ndarray:
    """A uint64 for each of some float `rows`, which is the same whether they are dense or CSR."""
    per_value = rows.dtype.itemsize // 4
    keys = _keys(rows.shape[1] * per_value)
    if isinstance(rows, np.ndarray):
        return _dense_prints(frozen(rows).view(np.uint32), keys)
    words, columns = frozen(rows.data).view(np.uint32).reshape(-1, per_value), frozen(rows.indices.astype(np.int32))
    return _sparse_prints(words, columns, rows.indptr.astype(np.int64), keys.reshape(-1, per_value))


@kernel
def _keys(count: int) -> np.ndarray:
    keys = np.empty(count, np.uint64)
    for column in range(count):
        keys[column] = mix(np.uint64(0), column) | np.uint64(1)
    return keys


@kernel
def _dense_prints(words: np.ndarray, keys: np.ndarray) -> np.ndarray:
    prints = np.empty(len(words), np.uint64)
    for row in range(len(words)):
        value, line = np.uint64(0), words[row]
        for column in range(len(keys)):
            value += keys[column] * line[column]
        prints[row] = value
    return prints


@kernel
def _sparse_prints(words: np.ndarray, columns: np.ndarray, indptr: np.ndarray, keys: np.ndarray) -> np.ndarray:
    prints = np.empty(len(indptr) - 1, np.uint64)
    for row in range(len(prints)):
        value = np.uint64(0)
        for part in range(words.shape[1]):
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                value += keys[np.uint32(columns[at]), part] * words[at, part]
        prints[row] = value
    return prints
