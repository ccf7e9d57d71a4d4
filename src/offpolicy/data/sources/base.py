"""What every reader provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Ints, Table
from offpolicy.errors import require

BATCH_ROWS = 1 << 16
BATCH_CELLS = 1 << 22


def batch_rows(columns: int) -> int:
    return max(min(BATCH_ROWS, BATCH_CELLS // max(columns, 1)), 256)


@dataclass(frozen=True)
class Batch:
    columns: Mapping[str, Column]
    places: Ints
    """What `Source.where` needs to find each row again."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """What is wrong with each malformed row, by its position in the batch."""
    unlabelled: Bools | None = None
    """Rows that the format itself marks as having no outcome."""

    def __len__(self) -> int:
        return len(self.places)


class Source(ABC):
    """A table in a file or in memory."""

    name: str
    columns: list[str]
    decimal_comma = False
    defaults: Mapping[str, str] = {}
    """The columns that the format itself gives a role."""
    bookkeeping: tuple[str, ...] = ()
    """Columns of the format itself that are features only if asked for."""
    describes_actions = False
    """Whether an action's id spells out its features, as in Vowpal Wabbit."""
    space: str | None = None
    """The name of the action space, where the format says."""
    chronological = False
    """Whether the rows are known to come in order of time."""
    unexplored: str | None = None
    """A column with the probability that a row's logger would have given its action without exploring."""
    awaits_rewards = False
    """Whether an empty reward means that none has come yet."""

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[Batch]: ...

    def where(self, place: int) -> str:
        return f"{self.name}, line {place}"

    def pieces(self) -> list["Source"]:
        """Parts that can be read at the same time."""
        return [self]

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {key(name): name for name in self.columns} | {name: name for name in self.columns}

    def find(self, name: str) -> str | None:
        """This source's spelling of a column's name."""
        return self._by_key.get(name, self._by_key.get(key(name)))


def key(name: str) -> str:
    """`Click Count` and `click_count` name the same column."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def check_names(source: str, names: Sequence[str]) -> None:
    require(len(names) <= limits.COLUMNS, f"{source} has more than {limits.COLUMNS:,} columns, the limit.")
    seen: set[str] = set()
    for name in names:
        require(name not in seen, f'{source} has two columns called "{name}". Rename one of them.')
        seen.add(name)


def flattened(table: Table) -> Table:
    """Nested records become columns such as `user.age`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def arrays_of(table: Table, columns: Sequence[str]) -> dict[str, Column]:
    chunked = {name: table.column(name) for name in columns}
    return {name: c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for name, c in chunked.items()}
