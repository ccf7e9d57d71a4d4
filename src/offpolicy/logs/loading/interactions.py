"""Read sequences and baskets of items from tables, from text files and from Python's own collections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats, Ints
from offpolicy.data.cells import parse, times
from offpolicy.data.cells.kinds import DateKind
from offpolicy.data.hashing import hash_ids, hash_texts, mix
from offpolicy.data.ids import Ids, Vocabulary, canonical
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Source
from offpolicy.data.sources.files import File, suffix_of
from offpolicy.data.sources.listing import Listing, are_paths, list_files
from offpolicy.data.sources.opening import Hints, open_files
from offpolicy.data.sources.tables import Memory, is_missing
from offpolicy.errors import InputError
from offpolicy.logs.batches.interactions import Interactions
from offpolicy.logs.columns.demo_columns import DemoColumns, NamedColumns, find_demo_columns

BATCH_LINES = 1 << 13
"""The number of lines of a text file that are split at once."""
LEAST_SORTED_TIES = 50
"""The fewest ties whose being sorted by their items is put down to the export."""
SORTED_SHARE = 0.99
"""The share of them that must be. Two sorted orders of the same second leave a few that are not."""
FILL_IN = "Fill it in, or remove the row."
"""The advice for an empty cell."""


def read(data: Any, encoding: str | None, named: NamedColumns) -> tuple[Interactions, str]:
    """Read interactions from files, from a table, or from a list of sequences and sets.

    `encoding` is the character set of text files, and `named` has the columns of tables that the user named.

    Returns:
        The interactions, and what a message calls them.
    """
    name = "The demos"
    if are_paths(data):
        files = list_files(data, encoding, any_suffix=True).files
        if len(files) == 1:
            name = files[0].name
        parts = _read_files(files, named)
    elif _is_list_of_collections(data):
        parts = [_read_collections(data)]
    else:
        parts = _read_tables([Memory(data)], named)
    return Interactions.join(parts), name


def _read_files(files: Sequence[File], named: NamedColumns) -> list[Interactions]:
    """Read each `.txt` file as one sequence a line, and then the others as tables."""
    parts = [_read_lines(file) for file in files if suffix_of(file.name) == ".txt"]
    tables = [file for file in files if suffix_of(file.name) != ".txt"]
    if tables:
        parts += _read_tables(open_files(Listing(tables), Hints(named.expected())), named)
    return parts


def _read_lines(file: File) -> Interactions:
    """Read a text file in which each line is a sequence, with tabs between its ids. Its name is its line."""
    ids, sizes = [], [np.zeros(0, int)]
    for batch in _batches_of_lines(file):
        batch_ids, batch_sizes = _flattened(pc.split_pattern(pa.array(batch), "\t"))
        ids.append(batch_ids)
        sizes.append(batch_sizes)
    line_sizes = np.concatenate(sizes)
    lines = np.flatnonzero(line_sizes)
    return Interactions(
        parse.ids(_concatenated(ids)), line_sizes[lines], _numbered(lines), np.zeros(len(lines), bool)
    )


def _batches_of_lines(file: File) -> Iterator[list[str]]:
    lines = file.lines()
    while batch := list(islice(lines, BATCH_LINES)):
        yield batch


def _numbered(indices: Ints) -> Column:
    """Return the names of sequences that have only a place: that place as text, counted from 1."""
    return pa.array(indices + 1).cast(pa.string())


def _is_list_of_collections(data: Any) -> bool:
    if not isinstance(data, list | tuple) or not data:
        return False
    return all(isinstance(member, list | tuple | set | frozenset) for member in data)


def _read_collections(collections: Sequence[Any]) -> Interactions:
    """Read Python lists and tuples as sequences, and sets as baskets."""
    texts = []
    for items in collections:
        texts.append([None if is_missing(item) else str(item) for item in items])
    ids, sizes = _flattened(pa.array(texts, pa.list_(pa.string())))
    is_basket = np.array([isinstance(items, set | frozenset) for items in collections])
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return _grouped(ids, owner, _numbered(np.arange(len(sizes))), is_basket)


def _flattened(lists: Column) -> tuple[Column, Ints]:
    """Lay a column of lists of ids end to end, leaving out empty ids. Return them and each list's size."""
    ids = parse.texts(lists.flatten())
    owners = np.asarray(lists.value_parent_indices().filter(ids.is_valid()))
    return ids.drop_null(), np.bincount(owners, minlength=len(lists))


def _grouped(
    ids: Column, owner: Ints, names: Column, is_basket: Bools, time: Floats | None = None
) -> Interactions:
    """Gather events into their sequences and baskets. Those of a sequence keep the order that they have.

    A basket keeps each item once. Their order follows from hashes of the ids alone, so the order that was
    given leaves no trace.
    """
    item = parse.ids(ids)
    in_basket = is_basket[owner]
    if not in_basket.any():
        order = np.argsort(owner, kind="stable")
    else:
        item = item.into(Vocabulary(item.vocabulary.names.sort()))
        spelled = Ids(item.codes, Vocabulary(canonical(item.vocabulary.names)))
        hashes = mix(hash_texts(canonical(names))[owner] ^ mix(hash_ids(spelled)))
        keys = np.where(in_basket, hashes, np.arange(len(owner), dtype=np.uint64))
        order = np.lexsort([keys, owner])
        is_repeat = (np.diff(keys[order]) == 0) & (np.diff(owner[order]) == 0)
        order = np.delete(order, np.flatnonzero(is_repeat))
    sizes = np.bincount(owner[order], minlength=len(names))
    return Interactions(item[order], sizes, names, is_basket, None if time is None else time[order])


@dataclass(frozen=True)
class DemoRows:
    """The rows of a table of demos."""

    first: Column
    """The cells of `DemoColumns.first`, as text."""
    second: Column
    """The cells of `DemoColumns.second`, as text."""
    order: Floats
    """Each row's position or time, or 0 where the rows' own order counts. A basket's time may be NaN."""


def _read_tables(sources: Sequence[Source], named: NamedColumns) -> list[Interactions]:
    """Read tables of demos. Where a time gives the order, a sequence goes on from one file to the next."""
    parts, timed = [], []
    for source in sources:
        columns = find_demo_columns(source, named)
        rows = _read_rows(source, columns)
        if columns.form == "baskets":
            parts.append(_as_baskets(rows, is_timed=columns.time is not None))
        elif columns.time:
            timed.append(rows)
        elif columns.form == "sequences":
            parts.append(_in_order(rows, is_timed=False))
        else:
            parts.append(_as_sequences_of_two(rows))
    if timed:
        rows = DemoRows(
            first=_concatenated([rows.first for rows in timed]),
            second=_concatenated([rows.second for rows in timed]),
            order=np.concatenate([rows.order for rows in timed]),
        )
        parts.append(_in_order(rows, is_timed=True))
    return parts


def _is_newest_first(sequence: Ints, time: Floats) -> bool:
    """Say whether time mostly runs backwards from one row of a sequence to the next."""
    grouped = np.argsort(sequence, kind="stable")
    steps = np.diff(time[grouped])[np.diff(sequence[grouped]) == 0]
    return bool(np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0))


def _ties_are_sorted(item: Ids, sequence: Ints, time: Floats) -> bool:
    """Say whether the events of one sequence and time come sorted by their items, as text or as numbers."""
    is_tied = (np.diff(sequence) == 0) & (np.diff(time) == 0) & (np.diff(item.codes) != 0)
    if np.count_nonzero(is_tied) < LEAST_SORTED_TIES:
        return False
    names = item.vocabulary.names
    for keys in (np.asarray(pc.rank(names), float), parse.numbers(names)[0]):
        steps = np.diff(keys[item.codes])[is_tied]
        if max((steps > 0).mean(), (steps < 0).mean()) >= SORTED_SHARE:
            return True
    return False


def _in_order(rows: DemoRows, is_timed: bool) -> Interactions:
    """Sort each sequence by its rows' `order`. Ties follow the rows, backwards if those are newest first.

    Where an export has sorted the ties by their items, nobody chose that order, so they are shuffled.
    """
    sequence = parse.ids(rows.first)
    row_numbers = np.arange(len(sequence.codes))
    if is_timed and _is_newest_first(sequence.codes, rows.order):
        row_numbers = -row_numbers
    order = np.lexsort([row_numbers, rows.order, sequence.codes])
    item = parse.ids(rows.second) if is_timed else None
    if item and _ties_are_sorted(item[order], sequence.codes[order], rows.order[order]):
        shuffled = mix(hash_ids(item) ^ mix(hash_ids(sequence)) ^ mix(rows.order.view(np.uint64)))
        order = np.lexsort([shuffled, rows.order, sequence.codes])
    names = sequence.vocabulary.names
    time = rows.order[order] if is_timed else None
    return _grouped(rows.second.take(order), sequence.codes[order], names, np.zeros(len(names), bool), time)


def _as_baskets(rows: DemoRows, is_timed: bool) -> Interactions:
    """Gather the rows of each basket, in the order of the baskets' ids. Its time is that of its first row."""
    basket = parse.ids(rows.first)
    basket = basket.into(Vocabulary(basket.vocabulary.names.sort()))
    names = basket.vocabulary.names
    time = None
    if is_timed:
        earliest = np.full(len(names), np.inf)
        np.fmin.at(earliest, basket.codes, rows.order)
        time = earliest[basket.codes] if np.isfinite(earliest).all() else None
    return _grouped(rows.second, basket.codes, names, np.ones(len(names), bool), time)


def _as_sequences_of_two(pairs: DemoRows) -> Interactions:
    count = len(pairs.first)
    interleaved = np.arange(2 * count).reshape(2, -1).T.ravel()
    item = parse.ids(pa.concat_arrays([pairs.first, pairs.second]).take(interleaved))
    return Interactions(item, np.full(count, 2), _numbered(np.arange(count)), np.zeros(count, bool))


def _read_rows(source: Source, columns: DemoColumns) -> DemoRows:
    """Read and check the whole of one table."""
    date_kind = _date_kind(source, columns)
    firsts, seconds, orders = [], [], [np.zeros(0)]
    names = source.present(filter(None, [columns.first, columns.second, columns.position, columns.time]))
    for batch in source.batches(names):
        inspector = Inspector(source, batch)
        # A basket needs no time, so the faults of that column are collected apart, and never raised.
        time_inspector = Inspector(source, batch) if columns.form == "baskets" else inspector
        orders.append(_read_order(time_inspector, columns, date_kind))
        firsts.append(inspector.ids(columns.first, FILL_IN).texts())
        seconds.append(inspector.ids(columns.second, FILL_IN).texts())
        inspector.insist()
    return DemoRows(_concatenated(firsts), _concatenated(seconds), np.concatenate(orders))


def _date_kind(source: Source, columns: DemoColumns) -> DateKind | None:
    """Return the order of day and month in the time column, or None for baskets where that is unclear."""
    if not columns.time:
        return "date"
    try:
        return times.order_of([source.cells(columns.time)], f'{source.name}, column "{columns.time}"')
    except InputError:
        if columns.form != "baskets":
            raise
        return None


def _read_order(inspector: Inspector, columns: DemoColumns, date_kind: DateKind | None) -> Floats:
    """Read each row's position, or its time. A date in any spelling becomes seconds since 1970."""
    if columns.position:
        positions = inspector.numbers(columns.position)
        inspector.reject(np.isnan(positions), columns.position, f"{{}} is no position.\n{FILL_IN}")
        return positions
    if not columns.time:
        return np.zeros(len(inspector.batch))
    if date_kind is None:
        return np.full(len(inspector.batch), np.nan)
    numbers = inspector.seconds(columns.time, date_kind)
    moments = times.from_epoch(numbers)
    return numbers if (np.isnan(moments) & ~np.isnan(numbers)).any() else moments


def _concatenated(chunks: Sequence[Column]) -> Column:
    return pa.chunked_array(chunks, pa.string()).combine_chunks()
