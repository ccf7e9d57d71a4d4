"""Stable 64-bit hashes, so that every process puts a row in the same group and split.

Policy files store such hashes: changing a function here changes the file format.
"""

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Hashes, Ints


def mix(values: Ints, salt: int = 0) -> Hashes:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    z = values.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def hash_runs(hashes: Hashes, offsets: Ints) -> Hashes:
    """The sum of each run `hashes[offsets[i]:offsets[i + 1]]`, which ignores their order."""
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes, dtype=np.uint64)])
    return np.diff(totals[offsets])


def hash_texts(texts: Column) -> Hashes:
    wide = texts.fill_null("").cast(pa.large_string())
    _, ends, data = wide.buffers()
    offsets = np.frombuffer(ends, np.int64)[wide.offset : wide.offset + len(wide) + 1]
    letters = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    place = np.arange(len(letters)) - np.repeat(offsets[:-1], np.diff(offsets))
    return mix(hash_runs(mix(place * 256 + letters), offsets))


def hash_numbers(numbers: Floats) -> Hashes:
    """At single precision, so that a number hashes alike after a trip through text."""
    rounded = np.nan_to_num(numbers, nan=-1.2345e30).clip(-1e38, 1e38).astype(np.float32) + np.float32(0)
    return mix(rounded.view(np.uint32))


def uniform(keys: Ints, seed: int) -> Floats:
    """A number in [0, 1) that depends only on the key and the seed."""
    return (mix(keys, seed) >> np.uint64(11)) * 2.0**-53
