"""The first pass over a log: check every row, and gather a `Survey` of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Hashes, distinct
from offpolicy.data.cells import parse
from offpolicy.data.cells.kinds import holds_vectors
from offpolicy.data.hashing import bits, hash_feature, hash_ids, mix, quick_hash, spaced
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.inspection.profiles import profile
from offpolicy.data.sources.base import Batch, Source
from offpolicy.errors import InputError
from offpolicy.logs.batches.rows import Contexts, Rows
from offpolicy.logs.checks.duplicates import DuplicateSketch, HashedRows
from offpolicy.logs.checks.extremes import LargestRewards
from offpolicy.logs.checks.survey import KEPT_GROUPS, Survey, tally_by_logger
from offpolicy.logs.columns import slates
from offpolicy.logs.columns.parsing import Parser, row_keys
from offpolicy.logs.columns.roles import LOGGER_PROPENSITY, Roles

Part = tuple[Source, str]
"""A piece of a source, with the name of its logger if no column gives one."""
MISSING_AT_TOP_SHARE = 0.25
"""A feature that more than this share of slates lack at the top, and have below, describes their items."""


def survey_part(part: Part, roles: Roles, features: Sequence[str], earlier: Survey) -> Survey:
    """Check every row of one part of a log, and return their survey.

    Args:
        part: The source of the rows, and the name of its logger.
        roles: The role of each column.
        features: The features whose cells are to be checked and profiled.
        earlier: The survey of any parts that are done already, which saves work and changes no result.

    Raises:
        InputError: At the first bad row, unless bad rows are to be skipped.
    """
    source, _ = part
    total = Survey()
    for batch in source.batches(surveyed_columns(source, roles, features)):
        total.absorb(survey_batch(part, batch, roles, features, total, earlier))
    return total


def surveyed_columns(source: Source, roles: Roles, features: Sequence[str]) -> list[str]:
    """Return the columns that a survey reads: the roles, `features`, and a few that tell rows apart."""
    names = source.present([*roles.columns.values(), *features, *spaced(roles.features)])
    return list(dict.fromkeys(names + source.behind(roles.paired)))


def survey_batch(
    part: Part, batch: Batch, roles: Roles, features: Sequence[str], so_far: Survey, earlier: Survey
) -> Survey:
    """Check one batch, and return its survey.

    `so_far` is the survey of the part's batches before it. The other arguments are those of `survey_part`.
    """
    source, file_logger = part
    inspector = Inspector(source, batch, batch.unlabelled)
    survey = Survey()
    rows, loggers = _parse_roles(Parser(inspector, roles, roles.columns, file_logger))
    slots = slates.read_slots(inspector, roles, rows.contexts.position)
    if slots is not None:
        slates.check(inspector, roles, slots, rows.action, rows.logger)
        survey.varying_within_slates = {
            name for name in features if _varies_within_slates(inspector, name, slots)
        }
        if rows.group is None:
            rows = replace(rows, group=row_keys(inspector)[slots.top])
    _profile_columns(survey, inspector, roles, features)
    if not roles.skip_bad_rows:
        inspector.insist()
    for name in spaced(roles.features):
        rows.contexts.features[name] = _cell_hashes(inspector, name)

    rows = _drop_unusable(survey, rows, inspector, None if roles.marginal else slots, so_far)
    survey.rows = len(rows)
    if rows.count is not None:
        rows = rows[rows.count > 0]
    if len(rows):
        known_duplicates = earlier.duplicates or so_far.duplicates
        survey.duplicates = DuplicateSketch.of(_hashed_rows(rows, roles), known_duplicates)
        survey.largest_rewards = LargestRewards.of(rows.reward, rows.count, source.name, rows.contexts.number)
        _gather_totals_and_ids(survey, rows, loggers, so_far.groups)
    return survey


def _parse_roles(parser: Parser) -> tuple[Rows, Vocabulary]:
    """Read and check the column of every role, and return the rows with the names of their loggers.

    These rows are only for the survey. They have no features, their ids have the batch's own codes, each
    one's number is its place in the file, and their weights leave out the count.
    """
    inspector = parser.inspector
    roles = parser.roles
    action = parser.action()
    item = parser.item()
    outcomes = parser.outcomes()
    propensity = parser.propensity()
    weight = parser.weight()
    count = parser.count()
    logger = parser.logger()
    eligible = parser.eligible(action)
    parser.exclude(action)
    history = parser.history()
    group = parser.group()
    time = parser.time()
    # Other policies' columns are read only for their faults.
    parser.targets()
    for role, column in roles.columns.items():
        if role.startswith(LOGGER_PROPENSITY):
            roles.space.read_propensities(inspector, column, may_be_zero=True)
    position = slates.read_positions(inspector, roles)
    contexts = Contexts(
        number=inspector.batch.places, item=item, eligible=eligible, position=position, history=history
    )
    rows = Rows(
        contexts=contexts,
        action=action,
        outcomes=outcomes,
        propensity=propensity,
        logger=logger.codes,
        weight=weight,
        group=group,
        time=time,
        count=count,
    )
    return rows, logger.vocabulary


def _profile_columns(survey: Survey, inspector: Inspector, roles: Roles, features: Sequence[str]) -> None:
    """Note in the survey the features' kinds of cell, the currencies, and whom per-action values name."""
    feature_inspector = inspector.for_features()
    for name in features:
        survey.profiles[name] = profile(feature_inspector, name, roles.declared.get(name))
    for role in roles.outcomes:
        survey.currencies[roles.columns[role]] = inspector.currencies(roles.columns[role])
    for name, kind in roles.paired.items():
        entries: Column = feature_inspector.feature(name, kind, roles.columns.get("eligible"))
        survey.described_actions[name] = parse.ids(entries.flatten().field("name")).vocabulary


def _drop_unusable(
    survey: Survey, rows: Rows, inspector: Inspector, slots: slates.Slots | None, so_far: Survey
) -> Rows:
    """Return the rows that are not bad, unlabelled or waiting, and count the others in the survey.

    If `slots` are given, a slate is dropped whole when any of its rows is.
    """
    is_dropped = inspector.bad | inspector.excused
    if inspector.source.awaits_rewards:
        is_waiting = np.isnan(rows.reward)
        survey.waiting = int((is_waiting & ~is_dropped).sum())
        is_dropped |= is_waiting
    if slots is not None:
        inspector.bad |= slots.anywhere(inspector.bad)
        is_dropped = slots.anywhere(is_dropped)
    if not is_dropped.any():
        return rows
    survey.bad = int(inspector.bad.sum())
    survey.unlabelled = int(inspector.excused.sum())
    survey.dropped = [inspector.batch.places[is_dropped]]
    survey.first_fault = so_far.first_fault or inspector.complaint()
    return rows[~is_dropped]


def _gather_totals_and_ids(survey: Survey, rows: Rows, loggers: Vocabulary, known_groups: Hashes) -> None:
    """Note in the survey the loggers' tallies, and the actions, items and groups that the rows have.

    `known_groups` are the hashes kept so far. Once they are full, only smaller ones can enter.
    """
    if rows.count is not None:
        rows = replace(rows, weight=rows.weight * rows.count)
    survey.loggers = {name: tally for name, tally in tally_by_logger(rows, loggers).items() if tally.rows}
    survey.actions = [ids.used() for ids in (rows.action, rows.contexts.eligible) if ids]
    survey.items = [rows.contexts.item.used()] if rows.contexts.item else []
    if rows.group is not None:
        is_full = len(known_groups) == KEPT_GROUPS
        survey.groups = distinct(rows.group[rows.group < known_groups[-1]] if is_full else rows.group)


def _varies_within_slates(inspector: Inspector, column: str, slots: slates.Slots) -> bool:
    """Say whether a feature's filled cells differ within some slate, or are empty by position.

    A cell that is empty below the top, or now and then at the top, only repeats its slate's value.
    """
    cells = _cell_hashes(inspector, column)
    is_filled = parse.filled(inspector.raw(column))
    first_filled = slots.first_with(is_filled)
    if ((cells != cells[first_filled]) & is_filled & ~inspector.bad).any():
        return True
    slate_has_value = slots.anywhere(is_filled)
    lacks_top = slate_has_value & ~is_filled[slots.top]
    return bool(lacks_top.sum() > max(MISSING_AT_TOP_SHARE * slate_has_value.sum(), slots.length.max()))


def _cell_hashes(inspector: Inspector, column: str) -> Hashes:
    """Hash a feature's cells before its kind is known: numbers as numbers, and anything else as text."""
    raw = inspector.raw(column)
    try:
        if parse.is_list(raw.type):
            return hash_feature(parse.vector(raw)[0] if holds_vectors(raw) else parse.sparse(raw))
        values, is_word = inspector.numbers_and_words(column)
        return bits(values) if is_word is None else hash_feature(raw)
    except (pa.ArrowException, InputError):
        return np.zeros(len(raw), np.uint64)


def _hashed_rows(rows: Rows, roles: Roles) -> HashedRows:
    """Reduce rows, whose features are hashes already, to what the search for duplicates needs."""
    context = list(rows.contexts.features.values())
    if rows.contexts.item is not None:
        context.append(hash_ids(rows.contexts.item))
    if rows.contexts.history is not None:
        context.append(rows.contexts.history.hashes())
    if rows.contexts.position is not None:
        context.append(mix(rows.contexts.position))
    if rows.time is not None:
        context.append(mix(rows.time.astype(float).view(np.uint64)))
    action = hash_ids(rows.action)
    reward = bits(rows.reward)
    outcome = [action, reward, bits(rows.propensity)]
    if rows.count is not None:
        outcome.append(mix(rows.count))
    return HashedRows(
        context=quick_hash(context, len(rows), 0x9E3779B97F4A7C15),
        action=action,
        reward=reward,
        outcome=quick_hash(outcome, len(rows), 0xBF58476D1CE4E5B9),
        propensity=np.broadcast_to(np.nan, len(rows)) if roles.estimates_propensity else rows.propensity,
        weight=rows.weight,
        group=rows.group,
    )
