"""Stable 64-bit hashes, so that every process puts a row in the same group and split.

Policy files store such hashes: changing a function here changes the file format.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Hashes, Ints, run_totals
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Vocabulary


def mix(values: Ints, salt: int = 0) -> Hashes:
    """Hash each integer with the SplitMix64 finaliser (Steele, Lea and Flood, 2014).

    Each `salt` gives another, unrelated hash function.
    """
    z = values.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def hash_texts(texts: Column) -> Hashes:
    """Hash each cell of an Arrow column of text. A null hashes as the empty text.

    Each byte is hashed with its position in the cell, and those hashes are summed.
    """
    wide = texts.fill_null("").cast(pa.large_string())
    _, offset_buffer, byte_buffer = wide.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[wide.offset : wide.offset + len(wide) + 1]
    letters = np.frombuffer(byte_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    positions = np.arange(len(letters)) - np.repeat(offsets[:-1], np.diff(offsets))
    return mix(run_totals(mix(positions * 256 + letters), offsets))


def hash_numbers(numbers: Floats) -> Hashes:
    """Hash each number at single precision, so that it hashes alike after a trip through text.

    NaN hashes as one unlikely number, and -0 as 0.
    """
    rounded = np.nan_to_num(numbers, nan=-1.2345e30).clip(-1e38, 1e38).astype(np.float32) + np.float32(0)
    return mix(rounded.view(np.uint32))


def bits(numbers: Floats) -> Ints:
    """Return the bits of each number in single precision, as input for `quick_hash`.

    This is several times as fast as `hash_numbers`. The result is never stored.
    """
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32)
    rounded += 0  # -0 is 0
    return rounded.view(np.uint32)


def quick_hash(columns: Sequence[Ints], size: int, multiplier: int) -> Hashes:
    """Hash each of the `size` rows of some integer columns, as a polynomial in `multiplier`.

    Only the high bits are uniform, and the result is never stored.
    """
    if not columns:
        return np.zeros(size, np.uint64)
    total = np.multiply(columns[0], np.uint64(multiplier), dtype=np.uint64)
    for column in columns[1:]:
        total += column
        total *= np.uint64(multiplier)
    return np.asarray(total)


def uniform(keys: Ints, seed: int) -> Floats:
    """Return a uniform number in [0, 1) for each key, which depends only on the key and the seed."""
    return (mix(keys, seed) >> np.uint64(11)) * 2.0**-53


def hash_windows(hashes: Hashes, length: int) -> Hashes:
    """Hash each run of `length` consecutive hashes, in a way that depends on their order.

    The run that starts at the first hash is left out, so the result has `len(hashes) - length` values.
    """
    if len(hashes) <= length:
        return hashes[:0]
    ends = np.cumsum(mix(hashes), dtype=np.uint64)
    # A sum forgets the order; summing the sums weighs each member by its position.
    area = np.cumsum(ends, dtype=np.uint64)
    return mix(area[length:] - area[:-length] - np.uint64(length) * ends[:-length])


@lru_cache(maxsize=4)
def _hashes_of(vocabulary: Vocabulary) -> Hashes:
    """Return the hash of each name, and last that of the empty text, which the code -1 selects."""
    return hash_texts(pa.concat_arrays([vocabulary.names, pa.array([""])]))


def hash_ids(ids: Actions) -> Hashes:
    """Hash each row's id or set of ids by its text, so that codes do not matter. An empty cell is ""."""
    names = ids.vocabulary.names
    if len(names) > len(ids.codes):
        hashes = hash_texts(names.take(pa.array(ids.codes, mask=ids.codes < 0)))
    else:
        hashes = _hashes_of(ids.vocabulary).take(ids.codes)
    return ids.row_totals(hashes)


def hash_feature(column: Floats | Column) -> Hashes:
    """Hash each cell of a parsed feature, which holds numbers, text, or pairs of a name and a value."""
    if isinstance(column, np.ndarray):
        return hash_numbers(column)
    if not parse.is_list(column.type):
        return hash_ids(parse.ids(column))
    pairs = column.flatten()
    of_names = mix(hash_feature(pairs.field("name")))
    of_values = hash_numbers(parse.numbers(pairs.field("value"))[0])
    offsets = np.append(0, np.cumsum(parse.sizes_of(column)))
    return run_totals(of_names ^ of_values, offsets)


def hash_together(columns: Iterable[Hashes], size: int) -> Hashes:
    """Combine several columns of `size` hashes into one hash for each row."""
    total = np.zeros(size, np.uint64)
    for column in columns:
        total *= np.uint64(0x9E3779B97F4A7C15)
        total += column
    return total


def spaced(names: Sequence[str], most: int = 16) -> list[str]:
    """Pick at most `most` evenly spaced columns to hash. A few tell rows apart as well as a thousand do."""
    step = max(math.ceil(len(names) / most), 1)
    return list(names[::step])
