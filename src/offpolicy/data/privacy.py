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

LEAST_PEOPLE, CROWD_SHARE = 10, 0.05
"""A value must be shared by so many people; in a log of few groups, by this share, and at least two."""
CONTACT = r"[^\s@]+@[^\s@]+\.[^\s@]+|^\+[\d\s().-]{7,}$|\b\d{3}\)?[\s.-]\d{3,4}[\s.-]\d{4}\b"
"""An e-mail address or a telephone number."""
PERSONAL_COLUMN = re.compile(
    r"(?i)^name$|(first|last|full|sur|given|family|user|nick|customer|contact).?name|mail.?addr|phone.?n|"
    r"^(phone|mobile|tel|telephone|address|street|ip|ssn|iban|passport)$"
)
FEW_VALUES, COMMON_SHARE = 50, 0.02
"""Where a log does not say who is who, a value of a column with more values is shown only if it is common."""
DIGEST_BYTES = 6


def are_contacts(names: Column) -> Bools:
    """Say for each text whether it holds an e-mail address or a telephone number."""
    return np.asarray(pc.match_substring_regex(names, CONTACT))


@dataclass(frozen=True)
class People:
    """Whose each row is."""

    of_rows: Hashes | None
    """None where the log does not say."""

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
        first_of_each = np.unique(mix(self.of_rows[rows]) ^ codes.astype(np.uint64), return_index=True)[1]
        least = np.clip(CROWD_SHARE * len(distinct(self.of_rows)), 2, LEAST_PEOPLE)
        return np.asarray(is_shared & (np.bincount(codes[first_of_each], minlength=len(names)) >= least))

    def may_be_shown(self, column: str, names: Column, codes: Ints, rows: Ints) -> Bools:
        """Say for each distinct value of a column whether a rule may spell it out."""
        is_shown = self.share(names, codes, rows)
        if self.of_rows is None and len(names) > FEW_VALUES:
            is_shown &= np.bincount(codes, minlength=len(names)) >= COMMON_SHARE * len(codes)
        is_a_flag = len(names) <= 3
        return is_shown & (is_a_flag or not PERSONAL_COLUMN.search(column))


def digests(column: str, names: Column) -> Column:
    """Return a one-way digest of each name, by which a policy knows it again without holding it."""
    encoded = canonical(names).dictionary_encode()
    return pa.array([digest(column, name) for name in encoded.dictionary.to_pylist()], pa.string()).take(
        encoded.indices
    )


def digest(column: str, name: str) -> str:
    """Return the digest of one name in its canonical spelling."""
    return hashlib.blake2b(f"{column}\0{name}".encode(), digest_size=DIGEST_BYTES).hexdigest()
