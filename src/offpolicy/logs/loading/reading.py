"""From sources and options to a checked log: settle the roles, survey every row, and assemble the result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from offpolicy.data.cells import times
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.inspection.profiles import Profile, profile
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Source, key
from offpolicy.data.sources.wrappers import missing_columns
from offpolicy.data.workers import Workers
from offpolicy.errors import require
from offpolicy.logs.checks import misreads
from offpolicy.logs.checks.survey import Survey, Tally
from offpolicy.logs.checks.surveying import Part, survey_part
from offpolicy.logs.columns.parsing import ONE_LOGGER, file_loggers
from offpolicy.logs.columns.points import with_points
from offpolicy.logs.columns.resolving import resolve
from offpolicy.logs.columns.roles import LOGGER_PROPENSITY, Roles
from offpolicy.logs.columns.usual_names import with_usual_roles
from offpolicy.logs.loading import reading_notices
from offpolicy.logs.log import LogData, Piece, Reader
from offpolicy.options.reading import ReadingOptions

VARIES_WITHIN_SLATES = "varies-within-slates"
"""The code of the warning that a feature was left out because it differs within a slate."""
LEAST_GROUPS = 20
"""A column named `group` with fewer values than this is more likely the arm of an A/B test."""


def roles_of(sources: Sequence[Source], options: ReadingOptions) -> Roles:
    """Settle the role of every column of a log, whose sources have been aligned with one another."""
    roles = resolve(options, sources[0])
    for source in sources[1:]:  # only for the refusals, which name the file
        resolve(options, source)
    roles = with_usual_roles(roles, sources[0])
    roles = with_points(sources, roles)
    for source in sources:
        _require_roles(source, roles)
    in_every_file = [
        name for name in roles.logger_propensities if all(source.find(name) for source in sources)
    ]
    roles = replace(roles, logger_propensities=tuple(in_every_file))
    require(roles.window is None or "time" in roles.columns, "--window needs each decision's --time.")
    if column := roles.columns.get("time"):
        cells = (source.cells(column) for source in sources)
        roles = replace(roles, time_kind=times.order_of(cells, f'{sources[0].name}, column "{column}"'))
    return roles


def _require_roles(source: Source, roles: Roles) -> None:
    """Refuse a file that lacks a role's column. Only features and users' ids may be missing from some."""
    for role, name in roles.columns.items():
        is_present = source.find(name) not in (None, *source.lacking)
        advice = "Add it, or leave it out with --ignore." if role in roles.assumed else "Add it."
        require(
            is_present or (role == "group" and roles.has_users),
            f'{source.name} has no column "{name}", which is the {role} in the other files.\n{advice}',
        )


def parts_of(sources: Sequence[Source], roles: Roles) -> list[Part]:
    """Return the parts of a log that can be read at the same time."""
    names = [source.name for source in sources]
    loggers = file_loggers(names) if roles.logger_per_file else [ONE_LOGGER] * len(names)
    parts: list[Part] = []
    for source, logger in zip(sources, loggers, strict=True):
        parts += [(piece, logger) for piece in source.pieces()]
    return parts


def read(sources: Sequence[Source], roles: Roles, workers: Workers, skim: bool = False) -> LogData:
    """Check every row of a log, and return it. With `skim`, features are looked at in the first rows only."""
    parts = parts_of(sources, roles)
    total = Survey()
    earlier = Survey() if workers.remote else total  # threads see the total grow, which saves them work
    surveyor = partial(survey_part, roles=roles, features=() if skim else roles.features, earlier=earlier)
    return assemble(sources, roles, parts, workers.map(surveyor, parts), workers, skim, total)


def assemble(
    sources: Sequence[Source],
    roles: Roles,
    parts: Sequence[Part],
    surveys: Iterable[Survey],
    workers: Workers,
    skim: bool,
    total: Survey | None = None,
) -> LogData:
    """Make a log from the survey of each of its parts, and refuse it for faults that only the whole shows.

    Where bad rows are skipped, the whole may show that more rows are bad. The log is then read again.

    Args:
        sources: The log's files.
        roles: The role of each column.
        parts: The parts of those files, in order.
        surveys: The survey of each part.
        workers: The threads or the cluster on which later passes are to run.
        skim: Whether the surveys left out the features, whose kinds then come from the first rows.
        total: An empty survey, to which the others are added as they come.
    """
    total = total or Survey()
    pieces = _gather_pieces(parts, surveys, total)
    log_name = sources[0].name if len(sources) == 1 else "The log"
    _refuse_unusable(total, roles, log_name)

    tallies = dict(sorted(total.loggers.items()))
    logger_columns = _logger_columns(roles, list(tallies))
    is_balanced = len(set(logger_columns.values())) == len(tallies) > 1 and not roles.estimates_propensity
    if is_balanced and not logger_columns.keys() <= roles.columns.keys():
        # Which columns are the loggers' is known only now. Their cells are checked as they are read,
        # unless bad rows are to be dropped: that takes another survey.
        roles = replace(roles, columns=roles.columns | logger_columns)
        if roles.skip_bad_rows:
            return read(sources, roles, workers, skim)
    reader = _reader(roles, total, tallies, is_balanced)

    profiles = _skimmed_profiles(sources[0], roles) if skim else total.profiles
    profiles = {name: profiles[name] for name in profiles if name not in total.varying_within_slates}
    if not skim and not sources[0].is_final:
        spoiled = {name: cells.meant_kind for name, cells in profiles.items() if cells.is_spoiled}
        if spoiled and roles.skip_bad_rows:  # the stray words among their numbers become bad rows
            return read(sources, replace(roles, declared={**roles.declared, **spoiled}), workers)
        misreads.refuse_unclear_features(profiles, sources)
    for column, currencies in total.currencies.items():
        misreads.refuse_currencies(currencies, f'{log_name}, column "{column}"', "Convert them to one.")

    notices = [
        *reading_notices.case_twins(reader, log_name),
        *_varying_features_notices(total),
        *reading_notices.skipped_rows(total),
        *reading_notices.doubtful_categories(profiles, sources),
        *reading_notices.unmatched_logger_columns(roles, logger_columns, list(tallies)),
        *_whole_log_notices(sources, reader, total),
    ]
    return LogData(
        pieces=pieces,
        length=total.rows,
        reader=reader,
        tallies=tallies,
        kinds={name: cells.kind for name, cells in profiles.items()} | dict(roles.paired),
        workers=workers,
        skipped=total.bad + total.unlabelled + total.waiting,
        waiting=total.waiting,
        notices=tuple(notices),
        groups=total.groups,
        skimmed=skim,
        yes_no_spellings={
            name: cells.truth for name, cells in profiles.items() if cells.truth.yes and cells.truth.no
        },
    )


def _gather_pieces(parts: Sequence[Part], surveys: Iterable[Survey], total: Survey) -> list[Piece]:
    """Add each part's survey to `total`, and return the parts with their first rows and dropped rows."""
    pieces = []
    for (source, logger), survey in zip(parts, surveys, strict=True):
        dropped = np.sort(np.concatenate([np.zeros(0, int), *survey.dropped]))
        pieces.append(Piece(source, logger, start=total.rows, dropped=dropped))
        total.absorb(survey)
    return pieces


def _refuse_unusable(total: Survey, roles: Roles, log_name: str) -> None:
    """Refuse a log that has no usable row, or whose column named `group` looks like an A/B arm."""
    reasons = f"\nThe first bad row: {total.first_fault}" if total.first_fault else ""
    if total.unlabelled:
        reasons += " No event has a label."
    require(total.loggers or total.waiting, f"{log_name} has no usable rows.{reasons}")
    if "group" in roles.assumed and not roles.has_users:
        group = roles.columns["group"]
        require(
            len(total.groups) >= LEAST_GROUPS,
            f'{log_name}, column "{group}": '
            f"it has only {len(total.groups)} values, so it looks like an A/B arm.\n"
            f"Pass `--logger {group}` if it is one, `--group {group}` if its rows belong together, "
            f"or `--ignore {group}`.",
        )


def _logger_columns(roles: Roles, loggers: Sequence[str]) -> dict[str, str]:
    """Return the column of each role `propensity_<logger>` that one of these loggers has a column for."""
    columns = {}
    for logger in loggers:
        role = LOGGER_PROPENSITY + logger
        for column in roles.logger_propensities:
            if key(column) == key(role):
                columns[role] = column
    return columns


def _reader(roles: Roles, total: Survey, tallies: Mapping[str, Tally], is_balanced: bool) -> Reader:
    """Return the reader of a surveyed log. With `is_balanced`, it mixes the loggers' probabilities."""
    actions = roles.space.vocabulary or Vocabulary.union(total.actions)
    if most := roles.space.most_entries:
        require(
            0 < len(actions) <= most,
            f"The log has {len(actions):,} {roles.space.entry}s; it may have from 1 to {most:,}.",
        )
    weights = np.array([tally.weight for tally in tallies.values()])
    return Reader(
        roles=roles,
        actions=actions,
        items=Vocabulary.union(total.items),
        loggers=Vocabulary(list(tallies)),
        shares=weights / weights.sum() if is_balanced else None,
    )


def _skimmed_profiles(source: Source, roles: Roles) -> dict[str, Profile]:
    """Profile each feature from the source's first batch alone."""
    profiles: dict[str, Profile] = {}
    if not roles.features:
        return profiles
    for batch in islice(source.batches(source.present(roles.features)), 1):
        for name in roles.features:
            profiles[name] = profile(Inspector(source, batch), name, roles.declared.get(name))
    return profiles


def _varying_features_notices(total: Survey) -> list[Notice]:
    """Warn of the features that were left out because they differ within a slate."""
    if not total.varying_within_slates:
        return []
    message = (
        "Left out, because it differs within a slate and so is no part of its context: "
        f"{listed(sorted(total.varying_within_slates))}. "
        "If it describes the item, use --action-features or --per-action."
    )
    return [Notice(VARIES_WITHIN_SLATES, message)]


def _whole_log_notices(sources: Sequence[Source], reader: Reader, total: Survey) -> list[Notice]:
    """Warn of copied rows, extreme rewards, and whatever the files passed over or lack."""
    roles = reader.roles
    notices = []
    if total.duplicates:
        notices += total.duplicates.notices()
    if total.largest_rewards:
        notices += total.largest_rewards.notices(sources, roles.columns["reward"])
    for source in sources:
        notices += source.notices
    notices += missing_columns(sources, [*roles.features, *sources[0].behind(roles.paired)])
    notices += reading_notices.undescribed_actions(total.described_actions, reader.actions)
    return notices
