"""Which values of a category, and which words, may go into a policy file or a report.

Those get passed around, so they must not tell who was in the log.
"""

import hashlib
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Hashes, Ints, distinct
from offpolicy.data.hashing import mix
from offpolicy.data.ids import canonical

LEAST_PEOPLE = 10
"""The number of people who must share a value before it is kept."""
CROWD_SHARE = 0.05
"""The share of all people that is enough instead, in a log of few people. It takes at least two."""
CONTACT = r"[^\s@]+@[^\s@]+\.[^\s@]+|^\+[\d\s().-]{7,}$|\b\d{3}\)?[\s.-]\d{3,4}[\s.-]\d{4}\b"
"""A pattern for an e-mail address or a telephone number."""
PERSONAL_COLUMN = re.compile(
    r"(?i)^name$|(first|last|full|sur|given|family|user|nick|customer|contact).?name|mail.?addr|phone.?n|"
    r"^(phone|mobile|tel|telephone|address|street|ip|ssn|iban|passport)$"
)
"""The name of a column that is likely to identify people."""
FEW_VALUES = 50
"""The most values that a column may have for its rare ones to be shown, if a log does not identify people."""
COMMON_SHARE = 0.02
"""The share of its column's entries that makes a value common, and not rare."""
DIGEST_BYTES = 6
"""The length of a digest."""


def are_contacts(names: Column) -> Bools:
    """Say for each text whether it holds an e-mail address or a telephone number."""
    return np.asarray(pc.match_substring_regex(names, CONTACT))


@dataclass(frozen=True)
class People:
    """The person behind each row, by which to tell whether a value could identify somebody."""

    of_rows: Hashes | None
    """A hash of each row's person, with shape (rows,), or None if the log does not say."""

    def share(self, names: Column, codes: Ints, rows: Ints) -> Bools:
        """Say for each distinct value whether enough people have it, and it is nobody's address.

        Args:
            names: The distinct values.
            codes: The value of each entry, as its place among them.
            rows: The row of each entry.
        """
        is_shared = ~are_contacts(names)
        if self.of_rows is None:
            return np.asarray(is_shared)
        person_and_value = mix(self.of_rows[rows]) ^ codes.astype(np.uint64)
        _, first_of_each = np.unique(person_and_value, return_index=True)
        people_with_value = np.bincount(codes[first_of_each], minlength=len(names))
        least = np.clip(CROWD_SHARE * len(distinct(self.of_rows)), 2, LEAST_PEOPLE)
        return np.asarray(is_shared & (people_with_value >= least))

    def may_be_shown(self, column: str, names: Column, codes: Ints, rows: Ints) -> Bools:
        """Say for each distinct value of the named column whether a rule may spell it out.

        The other arguments are those of `share`.
        """
        is_shown = self.share(names, codes, rows)
        if self.of_rows is None and len(names) > FEW_VALUES:
            is_shown &= np.bincount(codes, minlength=len(names)) >= COMMON_SHARE * len(codes)
        is_a_flag = len(names) <= 3
        return is_shown & (is_a_flag or not PERSONAL_COLUMN.search(column))


def digests(column: str, names: Column) -> Column:
    """Return a one-way digest of each name, by which a policy knows it again without holding it."""
    encoded = canonical(names).dictionary_encode()
    of_distinct = [digest(column, name) for name in encoded.dictionary.to_pylist()]
    return pa.array(of_distinct, pa.string()).take(encoded.indices)


def digest(column: str, name: str) -> str:
    """Return the digest of one name in its canonical spelling."""
    return hashlib.blake2b(f"{column}\0{name}".encode(), digest_size=DIGEST_BYTES).hexdigest()
