"""From sources and options to a checked log."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from offpolicy.data.cells import times
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.kinds import Profile, profile
from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Source
from offpolicy.data.workers import Workers
from offpolicy.errors import require
from offpolicy.logs.log import LogData, Piece, Reader
from offpolicy.logs.parsing import ONE_LOGGER, file_loggers
from offpolicy.logs.roles import Options, Roles, column_for, resolve
from offpolicy.logs.survey import FEW_GROUPS, Survey, names_logger, present, survey


def roles_of(sources: Sequence[Source], options: Options) -> Roles:
    """Every file must have the same columns, so that none is dropped or left empty unnoticed."""
    each = [resolve(options, source) for source in sources]
    for source, roles in zip(sources, each, strict=True):
        for one, other, theirs in ((sources[0], source, roles), (source, sources[0], each[0])):
            for name in (*theirs.columns.values(), *theirs.features) if one is not other else ():
                column_for(one, name, f"{other.name} has it. Add it, or leave it out with --ignore.")
    roles = each[0]
    shared = tuple(name for name in roles.logger_propensities if all(s.find(name) for s in sources))
    roles = replace(roles, logger_propensities=shared)
    if column := roles.columns.get("time"):
        cells = (
            batch.columns[name]
            for s in sources
            for name in present(s, [column])
            for batch in s.batches([name])
        )
        roles = replace(
            roles, day_first=times.days_come_first(cells, f'{sources[0].name}, column "{column}"')
        )
    return roles


def read(sources: Sequence[Source], roles: Roles, workers: Workers, skim: bool = False) -> LogData:
    """With `skim`, feature columns are looked at in the first rows only."""
    names = [source.name for source in sources]
    loggers = file_loggers(names) if roles.logger_per_file else [ONE_LOGGER] * len(names)
    work = [(piece, name) for source, name in zip(sources, loggers, strict=True) for piece in source.pieces()]
    total, pieces = Survey(), []
    look = partial(survey, roles=roles, features=() if skim else roles.features)
    for (source, logger), found in zip(work, workers.map(look, work), strict=True):
        pieces.append(Piece(source, logger, total.rows, np.concatenate([np.zeros(0, int), *found.dropped])))
        total.absorb(found)
    _refuse_unusable(total, roles, names[0] if len(names) == 1 else "The log")

    tallies = dict(sorted(total.loggers.items()))
    own = {
        f"propensity_{logger}": column
        for logger in tallies
        for column in roles.logger_propensities
        if names_logger(column, logger)
    }
    balanced = len(set(own.values())) == len(tallies) > 1 and not roles.estimates_propensity
    if balanced and not own.keys() <= roles.columns.keys():
        # Which columns are the loggers' is known only now. Their cells are checked as they are read,
        # unless bad rows are to be dropped: that takes another survey.
        roles = replace(roles, columns=roles.columns | own)
        if roles.skip_bad_rows:
            return read(sources, roles, workers, skim)
    weights = np.array([tally.weight for tally in tallies.values()])
    actions = Vocabulary.union(total.actions)
    if most := roles.space.most_entries:
        require(
            0 < len(actions) <= most,
            f"The log has {len(actions):,} {roles.space.entry}s; it may have from 1 to {most:,}.",
        )
    reader = Reader(
        roles,
        actions,
        Vocabulary.union(total.items),
        Vocabulary(list(tallies)),
        weights / weights.sum() if balanced else None,
    )
    profiles = _skim(sources[0], roles.features) if skim else total.profiles
    notices = [*_skipped(total), *_strays(profiles, sources), *_unmatched(roles, own, list(tallies))]
    notices += total.repeats.notices() if total.repeats else []
    return LogData(
        pieces,
        total.rows,
        reader,
        tallies,
        {name: found.kind for name, found in profiles.items()},
        workers,
        skipped=total.bad + total.unlabelled + total.waiting,
        waiting=total.waiting,
        notices=tuple(notices),
        skimmed=skim,
    )


def _skim(source: Source, features: Sequence[str]) -> dict[str, Profile]:
    first = islice(source.batches(present(source, features)), 1 if features else 0)
    return {name: profile(Inspector(source, batch), name) for batch in first for name in features}


def _refuse_unusable(total: Survey, roles: Roles, name: str) -> None:
    why = f"\nThe first bad row: {total.first_fault}" if total.first_fault else ""
    why += " No event has a label." if total.unlabelled else ""
    require(total.loggers or total.waiting, f"{name} has no usable rows.{why}")
    group = roles.columns.get("group")
    require(
        "group" not in roles.assumed or len(total.groups) >= FEW_GROUPS,
        f'{name}, column "{group}": it has only {len(total.groups)} values, so it looks like an A/B arm.\n'
        f"Pass `--logger {group}` if it is one, `--group {group}` if its rows belong together, "
        f"or `--ignore {group}`.",
    )


def _skipped(total: Survey) -> list[Notice]:
    notices = []
    if total.bad:
        first = str(total.first_fault).splitlines()[0]
        notices.append(Notice("skipped-rows", f"{total.bad:,} bad rows were dropped. The first: {first}"))
    if total.unlabelled:
        notices.append(
            Notice("unlabelled-events", f"{total.unlabelled:,} events have no label and were skipped.")
        )
    if total.waiting:
        message = (
            f"{total.waiting:,} decisions have no reward yet and are left out. "
            "If no reward means that nothing happened, pass `--default-reward 0`."
        )
        notices.append(Notice("awaiting-rewards", message))
    return notices


def _strays(profiles: dict[str, Profile], sources: Sequence[Source]) -> list[Notice]:
    notices = []
    for name, found in profiles.items():
        if found.nearly_numbers and found.first_word:
            file, place, word = found.first_word
            where = next(source for source in sources if source.name == file).where(place)
            message = (
                f'"{name}" mostly holds numbers but is read as a category, because of "{word}" ({where}). '
                "If it is a number, empty such cells or write them as 1234.5."
            )
            notices.append(Notice("words-among-numbers", message))
    return notices


def _unmatched(roles: Roles, own: dict[str, str], loggers: list[str]) -> list[Notice]:
    notices = []
    if stray := [column for column in roles.logger_propensities if column not in own.values()]:
        message = f"{listed(stray)} names no logger and is not used. The loggers are {listed(loggers)}."
        notices.append(Notice("unmatched-propensity-column", message))
    if own and (lacking := [name for name in loggers if f"propensity_{name}" not in own]):
        message = (
            "Balanced weights need a propensity_<logger> column for every logger. "
            f"Add one for {listed(lacking)}."
        )
        notices.append(Notice("missing-propensity-column", message))
    return notices
