"""Demos: sequences or baskets that people made, such as playlists, as pairs of an item and the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats, Hashes, Ints, Table
from offpolicy.data.cells import parse, times
from offpolicy.data.cells.kinds import DateKind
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
from offpolicy.logs.columns.demo_columns import DemoColumns, NamedColumns, find_demo_columns

BASKET_ORDERS = 4
"""The number of orders in which a basket is learned from: half are random, and the others those reversed."""
BATCH_LINES = 1 << 13
"""The number of lines of a text file that are split at once."""
FILL_IN = "Fill it in, or remove the row."
"""The advice for an empty cell."""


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


def read(data: Any, encoding: str | None = None, named: NamedColumns | None = None) -> DemoData:
    """Read demos from files, from a table, or from a list of sequences and sets.

    `encoding` is the character set of text files, and `named` has the columns of tables that the user named.
    """
    named = named or NamedColumns()
    name = "The demos"
    if are_paths(data):
        files = list_files(data, encoding, any_suffix=True).files
        if len(files) == 1:
            name = files[0].name
        parts = _read_files(files, named)
    elif _is_list_of_collections(data):
        parts = _read_collections(data)
    else:
        parts = _read_tables([Memory(data)], named)
    demos = _as_pairs(parts)
    require(
        len(demos),
        f"{name}: no item is followed by another.\n"
        "Write one sequence a line with tabs between the ids, "
        "or a table with columns sequence,item or basket,item or item,action.",
    )
    return demos


def _read_files(files: Sequence[File], named: NamedColumns) -> list[ItemSequences]:
    """Read each `.txt` file as one sequence a line, and then the others as tables."""
    parts: list[ItemSequences] = []
    tables = []
    for file in files:
        if suffix_of(file.name) == ".txt":
            parts += _read_lines(file)
        else:
            tables.append(file)
    if tables:
        sources = open_files(Listing(tables), Hints(named.expected()))
        parts += _read_tables(sources, named)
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


@dataclass(frozen=True)
class DemoRows:
    """The rows of a table of demos."""

    first: Column
    """The cells of `DemoColumns.first`, as text."""
    second: Column
    """The cells of `DemoColumns.second`, as text."""
    order: Floats
    """Each row's position or time, or 0 where the rows' own order counts."""


def _read_tables(sources: Sequence[Source], named: NamedColumns) -> list[ItemSequences]:
    """Read tables of demos. Where a time gives the order, a sequence goes on from one file to the next."""
    parts, timed = [], []
    for source in sources:
        columns = find_demo_columns(source, named)
        rows = _read_rows(source, columns)
        if columns.time:
            timed.append(rows)
        elif columns.form == "sequences":
            parts.append(_in_order(rows, ties_follow_file=True))
        elif columns.form == "baskets":
            parts.append(_basket_orderings(rows.second, hash_ids(parse.ids(canonical(rows.first)))))
        else:
            parts.append(_as_sequences_of_two(rows))
    if timed:
        rows = DemoRows(
            first=_concatenated([rows.first for rows in timed]),
            second=_concatenated([rows.second for rows in timed]),
            order=np.concatenate([rows.order for rows in timed]),
        )
        parts.append(_in_order(rows, ties_follow_file=not _is_newest_first(rows)))
    return parts


def _is_newest_first(rows: DemoRows) -> bool:
    """Say whether time mostly runs backwards from one row of a sequence to the next."""
    sequence = parse.ids(rows.first).codes
    grouped = np.argsort(sequence, kind="stable")
    steps = np.diff(rows.order[grouped])[np.diff(sequence[grouped]) == 0]
    return bool(np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0))


def _in_order(rows: DemoRows, ties_follow_file: bool) -> ItemSequences:
    """Sort each sequence by its rows' `order`. Ties keep the order of the rows, or else its reverse."""
    sequence = parse.ids(rows.first).codes
    row_numbers = np.arange(len(sequence))
    order = np.lexsort([row_numbers if ties_follow_file else -row_numbers, rows.order, sequence])
    return ItemSequences(rows.second.take(order), sequence[order])


def _as_sequences_of_two(pairs: DemoRows) -> ItemSequences:
    count = len(pairs.first)
    interleaved = np.arange(2 * count).reshape(2, -1).T.ravel()
    ids = pa.concat_arrays([pairs.first, pairs.second]).take(interleaved)
    return ItemSequences(ids, np.repeat(np.arange(count), 2))


def _read_rows(source: Source, columns: DemoColumns) -> DemoRows:
    """Read and check the whole of one table."""
    date_kind: DateKind = "date"
    if columns.time:
        date_kind = times.order_of([source.cells(columns.time)], f'{source.name}, column "{columns.time}"')
    firsts, seconds, orders = [], [], [np.zeros(0)]
    names = source.present(filter(None, [columns.first, columns.second, columns.position, columns.time]))
    for batch in source.batches(names):
        inspector = Inspector(source, batch)
        orders.append(_read_order(inspector, columns, date_kind))
        firsts.append(inspector.ids(columns.first, FILL_IN).texts())
        seconds.append(inspector.ids(columns.second, FILL_IN).texts())
        inspector.insist()
    return DemoRows(_concatenated(firsts), _concatenated(seconds), np.concatenate(orders))


def _read_order(inspector: Inspector, columns: DemoColumns, date_kind: DateKind) -> Floats:
    """Read each row's position, or its time. A date in any spelling becomes seconds since 1970."""
    if columns.position:
        positions = inspector.numbers(columns.position)
        inspector.reject(np.isnan(positions), columns.position, f"{{}} is no position.\n{FILL_IN}")
        return positions
    if not columns.time:
        return np.zeros(len(inspector.batch))
    numbers = inspector.seconds(columns.time, date_kind)
    moments = times.from_epoch(numbers)
    return numbers if np.isnan(moments).any() else moments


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
