"""From sources and options to a checked log."""

from collections.abc import Iterable, Sequence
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
from offpolicy.data.sources.wrappers import missing_columns
from offpolicy.data.workers import Workers
from offpolicy.errors import require
from offpolicy.logs.batches.pairs import find_actions
from offpolicy.logs.checks import misreads
from offpolicy.logs.checks.survey import FEW_GROUPS, Survey, names_logger, survey
from offpolicy.logs.columns.parsing import ONE_LOGGER, file_loggers
from offpolicy.logs.columns.points import with_points
from offpolicy.logs.columns.roles import ReadingOptions, Roles, resolve
from offpolicy.logs.columns.usual_names import with_usual_roles
from offpolicy.logs.log import LogData, Piece, Reader

Part = tuple[Source, str]
"""A piece of a source, with the name of its logger if no column gives one."""
UNSTEADY = "varies-within-slates"
EXAMPLES = {"numbers": "1234.5", "dates": "2024-03-31"}


def roles_of(sources: Sequence[Source], options: ReadingOptions) -> Roles:
    """The sources have been aligned. A feature may be missing from some files, but a role may not."""
    roles, *_ = (resolve(options, source) for source in sources)
    roles = with_points(sources, with_usual_roles(roles, sources[0]))
    for source in sources:
        for role, name in roles.columns.items():
            require(
                source.find(name) not in (None, *source.lacking) or (role == "group" and roles.has_users),
                f'{source.name} has no column "{name}", which is the {role} in the other files.\n'
                "Add it" + (", or leave it out with --ignore." if role in roles.assumed else "."),
            )
    shared = tuple(name for name in roles.logger_propensities if all(s.find(name) for s in sources))
    roles = replace(roles, logger_propensities=shared)
    require(roles.window is None or "time" in roles.columns, "--window needs each decision's --time.")
    if column := roles.columns.get("time"):
        cells = (source.cells(column) for source in sources)
        roles = replace(roles, time_kind=times.order_of(cells, f'{sources[0].name}, column "{column}"'))
    return roles


def parts_of(sources: Sequence[Source], roles: Roles) -> list[Part]:
    """Return the parts of a log that can be read at the same time."""
    names = [source.name for source in sources]
    loggers = file_loggers(names) if roles.logger_per_file else [ONE_LOGGER] * len(names)
    return [(piece, name) for source, name in zip(sources, loggers, strict=True) for piece in source.pieces()]


def read(sources: Sequence[Source], roles: Roles, workers: Workers, skim: bool = False) -> LogData:
    """Check every row of a log. With `skim`, feature columns are looked at in the first rows only."""
    parts, total = parts_of(sources, roles), Survey()
    earlier = Survey() if workers.remote else total
    look = partial(survey, roles=roles, features=() if skim else roles.features, earlier=earlier)
    return assembled(sources, roles, parts, workers.map(look, parts), workers, skim, total)


def assembled(
    sources: Sequence[Source],
    roles: Roles,
    parts: Sequence[Part],
    surveys: Iterable[Survey],
    workers: Workers,
    skim: bool,
    total: Survey | None = None,
) -> LogData:
    """Make a log from the survey of each of its parts. They are added to `total` as they come."""
    total, pieces = total or Survey(), []
    for (source, logger), found in zip(parts, surveys, strict=True):
        dropped = np.sort(np.concatenate([np.zeros(0, int), *found.dropped]))
        pieces.append(Piece(source, logger, total.rows, dropped))
        total.absorb(found)
    log_name = sources[0].name if len(sources) == 1 else "The log"
    _refuse_unusable(total, roles, log_name)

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
    actions = roles.space.vocabulary or Vocabulary.union(total.actions)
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
    profiles = _skim(sources[0], roles) if skim else total.profiles
    profiles = {name: found for name, found in profiles.items() if name not in total.unsteady}
    if not skim and not sources[0].is_final:
        spoiled = {name: found.meant_kind for name, found in profiles.items() if found.is_spoiled}
        if spoiled and roles.skip_bad_rows:
            return read(sources, replace(roles, declared={**roles.declared, **spoiled}), workers)
        misreads.refuse_unclear_features(profiles, sources)
    for column, currencies in total.currencies.items():
        misreads.refuse_currencies(currencies, f'{log_name}, column "{column}"', "Convert them to one.")
    notices = [
        *([] if roles.case_sensitive else _case_twins(reader, log_name)),
        *_unsteady(total),
        *_skipped(total),
        *_strays(profiles, sources),
        *_unmatched(roles, own, list(tallies)),
    ]
    notices += total.repeats.notices() if total.repeats else []
    notices += total.largest.notices(sources, roles.columns["reward"]) if total.largest else []
    notices += [one for source in sources for one in source.notices]
    notices += missing_columns(sources, [*roles.features, *sources[0].behind(roles.paired)])
    notices += _undescribed(total.described, actions)
    return LogData(
        pieces,
        total.rows,
        reader,
        tallies,
        {name: found.kind for name, found in profiles.items()} | dict(roles.paired),
        workers,
        skipped=total.bad + total.unlabelled + total.waiting,
        waiting=total.waiting,
        notices=tuple(notices),
        groups=total.groups,
        skimmed=skim,
        truths={name: one.truth for name, one in profiles.items() if one.truth.yes and one.truth.no},
    )


def _skim(source: Source, roles: Roles) -> dict[str, Profile]:
    first = islice(source.batches(source.present(roles.features)), 1 if roles.features else 0)
    return {
        name: profile(Inspector(source, batch), name, roles.declared.get(name))
        for batch in first
        for name in roles.features
    }


def _case_twins(reader: Reader, log_name: str) -> list[Notice]:
    notices = []
    for role, ids in (("action", reader.actions), ("item", reader.items), ("logger", reader.loggers)):
        if column := reader.roles.columns.get(role):
            notices += misreads.check_letter_case(ids, f'{log_name}, column "{column}"')
    return notices


def _refuse_unusable(total: Survey, roles: Roles, name: str) -> None:
    why = f"\nThe first bad row: {total.first_fault}" if total.first_fault else ""
    why += " No event has a label." if total.unlabelled else ""
    require(total.loggers or total.waiting, f"{name} has no usable rows.{why}")
    group = roles.columns.get("group")
    require(
        "group" not in roles.assumed or roles.has_users or len(total.groups) >= FEW_GROUPS,
        f'{name}, column "{group}": it has only {len(total.groups)} values, so it looks like an A/B arm.\n'
        f"Pass `--logger {group}` if it is one, `--group {group}` if its rows belong together, "
        f"or `--ignore {group}`.",
    )


def _unsteady(total: Survey) -> list[Notice]:
    message = (
        "Left out, because it differs within a slate and so is no part of its context: "
        f"{listed(sorted(total.unsteady))}. "
        "If it describes the item, use --action-features or --per-action."
    )
    return [Notice(UNSTEADY, message)] if total.unsteady else []


def _skipped(total: Survey) -> list[Notice]:
    notices = []
    if total.bad:
        first = str(total.first_fault).splitlines()[0]
        dropped = f"{total.bad:,} bad rows were dropped."
        notices.append(Notice("skipped-rows", f"{dropped} The first: {first}", dropped))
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
        if found.nearly and found.first_word:
            file, place, word = found.first_word
            where = next(source for source in sources if source.name == file).where(place)
            fact = f'"{name}" mostly holds {found.nearly} but is read as a category'
            message = (
                f'{fact}, because of "{word}" ({where}). If that is wrong, empty such cells or write them as '
                f"{EXAMPLES[found.nearly]}."
            )
            notices.append(Notice("words-among-numbers", message, f"{fact}, because of {where}.", name))
        elif found.kind == "category" and found.case_twins:
            fact = f'"{name}" has values that differ only in letter case or a final dot'
            advice = "They count as different. If they are the same, spell them alike."
            message = f"{fact}, such as {listed(list(found.case_twins))}. {advice}"
            notices.append(Notice("case-twins", message, f"{fact}. {advice}", name))
        elif found.dates and found.order.doubt:
            message = f'"{name}" is read as a category: {found.order.doubt}'.replace("\n", " ")
            notices.append(
                Notice(
                    "ambiguous-dates",
                    message,
                    f'"{name}" is read as a category: its dates are ambiguous.',
                    name,
                )
            )
    return notices


def _undescribed(described: dict[str, Vocabulary], actions: Vocabulary) -> list[Notice]:
    notices = []
    for name, named in described.items() if len(actions) else ():
        codes = find_actions(actions, named.names)
        require(
            (codes >= 0).any(),
            f"`--per-action {name}` gives a value for none of the log's actions, such as "
            f"{listed(actions.tolist(), 3)}. Name its columns as in {name}_{actions[0]}.",
        )
        lacking = actions.names.take(np.setdiff1d(np.arange(len(actions)), codes)).to_pylist()
        if lacking and (strays := named.names.filter(codes < 0).to_pylist()):
            message = (
                f'"{name}" has values for {listed(strays, 3)}, which the log never shows, and none for '
                f"{listed(lacking, 3)}. If they are the same actions, spell them alike."
            )
            notices.append(Notice("undescribed-actions", message))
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
