"""Stable 64-bit hashes, so that every process puts a row in the same group and split.

Policy files store such hashes: changing a function here changes the file format.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Hashes, Ints, run_totals
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Vocabulary


def mix(values: Ints, salt: int = 0) -> Hashes:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    z = values.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def hash_texts(texts: Column) -> Hashes:
    wide = texts.fill_null("").cast(pa.large_string())
    _, ends, data = wide.buffers()
    offsets = np.frombuffer(ends, np.int64)[wide.offset : wide.offset + len(wide) + 1]
    letters = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    place = np.arange(len(letters)) - np.repeat(offsets[:-1], np.diff(offsets))
    return mix(run_totals(mix(place * 256 + letters), offsets))


def hash_numbers(numbers: Floats) -> Hashes:
    """At single precision, so that a number hashes alike after a trip through text."""
    rounded = np.nan_to_num(numbers, nan=-1.2345e30).clip(-1e38, 1e38).astype(np.float32) + np.float32(0)
    return mix(rounded.view(np.uint32))


def bits(numbers: Floats) -> Ints:
    """Like `hash_numbers`, but unmixed and several times as fast: for `quick_hash`, and never stored."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32)
    rounded += 0  # -0 is 0
    return rounded.view(np.uint32)


def quick_hash(columns: Sequence[Ints], size: int, multiplier: int) -> Hashes:
    """Hash each row of some integer columns. Only the high bits are uniform, and it is never stored."""
    if not columns:
        return np.zeros(size, np.uint64)
    total = np.multiply(columns[0], np.uint64(multiplier), dtype=np.uint64)
    for column in columns[1:]:
        total += column
        total *= np.uint64(multiplier)
    return np.asarray(total)


def uniform(keys: Ints, seed: int) -> Floats:
    """A number in [0, 1) that depends only on the key and the seed."""
    return (mix(keys, seed) >> np.uint64(11)) * 2.0**-53


def hash_windows(hashes: Hashes, length: int) -> Hashes:
    """Of each run of `length` neighbours, in their order."""
    if len(hashes) <= length:
        return hashes[:0]
    ends = np.cumsum(mix(hashes), dtype=np.uint64)
    # A sum forgets the order; summing the sums weighs each member by its position.
    area = np.cumsum(ends, dtype=np.uint64)
    return mix(area[length:] - area[:-length] - np.uint64(length) * ends[:-length])


@lru_cache(maxsize=4)
def _hashes_of(vocabulary: Vocabulary) -> Hashes:
    return hash_texts(pa.concat_arrays([vocabulary.names, pa.array([""])]))


def hash_ids(ids: Actions) -> Hashes:
    """Of their text, so that the hash does not depend on the codes. An empty cell is ""."""
    names = ids.vocabulary.names
    if len(names) > len(ids.codes):
        hashes = hash_texts(names.take(pa.array(ids.codes, mask=ids.codes < 0)))
    else:
        hashes = _hashes_of(ids.vocabulary).take(ids.codes)
    return ids.row_totals(hashes)


def hash_feature(column: Floats | Column) -> Hashes:
    """Of numbers, text or sparse features."""
    if isinstance(column, np.ndarray):
        return hash_numbers(column)
    if not parse.is_list(column.type):
        return hash_ids(parse.ids(column))
    flat, sizes = column.flatten(), np.asarray(column.value_lengths().fill_null(0))
    entries = mix(hash_feature(flat.field("name"))) ^ hash_numbers(parse.numbers(flat.field("value"))[0])
    return run_totals(entries, np.append(0, np.cumsum(sizes)))


def hash_together(columns: Iterable[Hashes], size: int) -> Hashes:
    """One hash for each row of several columns of hashes."""
    total = np.zeros(size, np.uint64)
    for column in columns:
        total *= np.uint64(0x9E3779B97F4A7C15)
        total += column
    return total


def spaced(names: Sequence[str], most: int = 16) -> list[str]:
    """A few columns tell rows apart as well as a thousand do."""
    return list(names[:: -(-len(names) // most) or 1])
