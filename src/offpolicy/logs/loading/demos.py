"""Demos: sequences or baskets that people made, such as playlists, as pairs of an item and the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats, Hashes, Ints, Table
from offpolicy.data.cells import parse
from offpolicy.data.hashing import hash_ids, mix
from offpolicy.data.ids import Ids, Vocabulary, canonical
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Source
from offpolicy.data.sources.files import File, suffix_of
from offpolicy.data.sources.listing import Listing, are_paths, list_files
from offpolicy.data.sources.opening import Hints, open_files
from offpolicy.data.sources.tables import Memory, is_missing
from offpolicy.errors import require
from offpolicy.logs.batches.histories import Windows
from offpolicy.logs.columns.roles import column_for

BASKET_ORDERS = 4
"""The number of orders in which a basket is learned from: half are random, and the others those reversed."""
BATCH_LINES = 1 << 13
"""The number of lines of a text file that are split at once."""
TABLE_ADVICE = (
    "Demos need the columns sequence,item or basket,item or item,action; "
    "or use a .txt with one sequence a line."
)
"""The advice for a table that lacks a column."""


@dataclass(frozen=True)
class ItemSequences:
    """Some sequences of items, laid end to end."""

    ids: Column
    """The items' ids, as text."""
    sequence: Ints
    """A number that is the same for the ids of one sequence."""
    orders: int = 1
    """The number of consecutive sequences that are orderings of the same basket."""


@dataclass(frozen=True, eq=False)
class DemoData:
    """Demos as pairs of an item and the next one. The pairs of a sequence lie together, in order."""

    items: Vocabulary
    """Every item that is in some pair."""
    context: Ints
    """The code of each pair's first item."""
    action: Ints
    """The code of the item that came next."""
    sequence: Ints
    """The number of each pair's sequence or basket. Its pairs are not independent, and stay on one side of a
    split."""
    depth: Ints
    """The number of pairs just before each pair that are its history."""
    evidence: float
    """The number of pairs that there would be if each basket counted once."""
    action_features: Table | None = None
    """A table of the items' features, if one was given."""

    def __len__(self) -> int:
        return len(self.context)

    def histories(self, items: Vocabulary) -> Windows:
        """Return the items before each pair's first one, coded by this vocabulary."""
        codes = items.translate(self.items, self.context)
        return Windows(codes, np.arange(len(self)), self.depth)


def read(data: Any, encoding: str | None = None) -> DemoData:
    """Read demos from files, from a table, or from a list of sequences and sets.

    `encoding` is the character set of text files.
    """
    name = "The demos"
    if are_paths(data):
        files = list_files(data, encoding, any_suffix=True).files
        if len(files) == 1:
            name = files[0].name
        parts = _read_files(files)
    elif _is_list_of_collections(data):
        parts = _read_collections(data)
    else:
        parts = [_read_table(Memory(data))]
    demos = _as_pairs(parts)
    require(
        len(demos),
        f"{name}: no item is followed by another.\n"
        "Write one sequence a line with tabs between the ids, "
        "or a table with columns sequence,item or basket,item or item,action.",
    )
    return demos


def _read_files(files: Sequence[File]) -> list[ItemSequences]:
    """Read each `.txt` file as one sequence a line, and then the others as tables."""
    parts: list[ItemSequences] = []
    tables = []
    for file in files:
        if suffix_of(file.name) == ".txt":
            parts += _read_lines(file)
        else:
            tables.append(file)
    if tables:
        sources = open_files(Listing(tables), Hints(("sequence", "basket", "item", "action")))
        parts += map(_read_table, sources)
    return parts


def _read_lines(file: File) -> Iterator[ItemSequences]:
    """Yield the sequences of a text file in batches. Each line is one, with tabs between its ids."""
    lines = file.lines()
    while batch := list(islice(lines, BATCH_LINES)):
        yield _flattened(pc.split_pattern(pa.array(batch), "\t"))


def _is_list_of_collections(data: Any) -> bool:
    if not isinstance(data, list | tuple) or not data:
        return False
    return all(isinstance(member, list | tuple | set | frozenset) for member in data)


def _read_collections(collections: Sequence[Any]) -> list[ItemSequences]:
    """Read Python lists and tuples as sequences, and sets as baskets."""
    sequences = _from_python([items for items in collections if isinstance(items, list | tuple)])
    baskets = _from_python([items for items in collections if isinstance(items, set | frozenset)])
    return [sequences, _basket_orderings(baskets.ids, mix(baskets.sequence))]


def _from_python(collections: Sequence[Any]) -> ItemSequences:
    texts = []
    for items in collections:
        texts.append([None if is_missing(item) else str(item) for item in items])
    return _flattened(pa.array(texts, pa.list_(pa.string())))


def _flattened(lists: Column) -> ItemSequences:
    """Lay a column of lists of ids end to end, leaving out empty ids."""
    ids = parse.texts(lists.flatten())
    sequence = lists.value_parent_indices().filter(ids.is_valid())
    return ItemSequences(ids.drop_null(), np.asarray(sequence, np.int32))


def _basket_orderings(ids: Column, basket: Hashes) -> ItemSequences:
    """Turn each basket into `BASKET_ORDERS` sequences of its distinct items, given each id's basket.

    The orders follow from hashes of the ids alone, so the order that was given leaves no trace.
    """
    keys, kept = np.unique(mix(basket ^ hash_ids(parse.ids(canonical(ids)))), return_index=True)
    basket_number = np.unique(basket[kept], return_inverse=True)[1]
    sort_keys = []
    for salt in range(BASKET_ORDERS // 2):
        shuffled = mix(keys, salt)
        sort_keys += [shuffled, ~shuffled]
    sequence = np.concatenate([basket_number * BASKET_ORDERS + copy for copy in range(BASKET_ORDERS)])
    order = np.lexsort([np.concatenate(sort_keys), sequence])
    return ItemSequences(ids.take(np.tile(kept, BASKET_ORDERS)[order]), sequence[order], BASKET_ORDERS)


def _read_table(source: Source) -> ItemSequences:
    """Read a table with the columns sequence,item or basket,item or item,action."""
    if source.find("sequence") is not None:
        position_column = source.find("position")
        sequence_ids, items, positions = _read_id_columns(source, "sequence", "item", position_column)
        sequence = parse.ids(sequence_ids).codes
        order = np.lexsort([sequence] if position_column is None else [positions, sequence])
        return ItemSequences(items.take(order), sequence[order])
    if source.find("basket") is not None and source.find("action") is None:
        basket_ids, items, _ = _read_id_columns(source, "basket", "item")
        return _basket_orderings(items, hash_ids(parse.ids(canonical(basket_ids))))
    # Each row is a sequence of two.
    items, actions, _ = _read_id_columns(source, "item", "action")
    interleaved = np.arange(2 * len(items)).reshape(2, -1).T.ravel()
    ids = pa.concat_arrays([items, actions]).take(interleaved)
    return ItemSequences(ids, np.repeat(np.arange(len(items)), 2))


def _read_id_columns(
    source: Source, first: str, second: str, position_column: str | None = None
) -> tuple[Column, Column, Floats]:
    """Read two whole columns of ids as text, and the positions if a column of them is named."""
    id_columns = [column_for(source, name, TABLE_ADVICE) for name in (first, second)]
    chunks: dict[str, list[Column]] = {name: [] for name in id_columns}
    positions = [np.zeros(0)]
    for batch in source.batches(id_columns if position_column is None else [*id_columns, position_column]):
        inspector = Inspector(source, batch)
        if position_column is not None:
            values = inspector.numbers(position_column)
            problem = "{} is no position.\nFill it in, or remove the row."
            inspector.reject(np.isnan(values), position_column, problem)
            positions.append(values)
        for name in id_columns:
            chunks[name].append(inspector.ids(name, "Fill it in, or remove the row.").texts())
        inspector.insist()
    first_ids, second_ids = (_concatenated(chunks[name]) for name in id_columns)
    return first_ids, second_ids, np.concatenate(positions)


def _concatenated(chunks: Sequence[Column]) -> Column:
    return pa.chunked_array(chunks, pa.string()).combine_chunks()


def _run_starts(parts: Iterable[Ints]) -> Bools:
    """Mark the first of each run of equal numbers, in several arrays laid end to end."""
    return np.concatenate([np.zeros(0, bool), *(np.diff(numbers, prepend=-1) != 0 for numbers in parts)])


def _as_pairs(parts: Sequence[ItemSequences]) -> DemoData:
    """Pair each item with the next one in its sequence."""
    ids = parse.ids(_concatenated([part.ids for part in parts]))
    starts_sequence = _run_starts(part.sequence for part in parts)
    has_next = ~starts_sequence[1:]
    context = ids.codes[:-1][has_next]
    action = ids.codes[1:][has_next]
    paired_ids = Ids(np.concatenate([context, action]), ids.vocabulary)
    paired_ids = paired_ids.into(paired_ids.used())
    # The orderings of one basket count as one sequence.
    starts_unit = _run_starts(part.sequence // part.orders for part in parts)
    places = np.arange(len(starts_sequence), dtype=np.int32)
    place_in_sequence = places - np.maximum.accumulate(places * starts_sequence)
    return DemoData(
        items=paired_ids.vocabulary,
        context=paired_ids.codes[: len(context)],
        action=paired_ids.codes[len(context) :],
        sequence=np.cumsum(starts_unit, dtype=np.int32)[1:][has_next],
        depth=place_in_sequence[:-1][has_next],
        evidence=sum(np.count_nonzero(np.diff(part.sequence) == 0) / part.orders for part in parts),
    )
