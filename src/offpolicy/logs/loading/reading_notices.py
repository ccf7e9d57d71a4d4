"""The warnings that reading a log gives, once all of it has been surveyed."""

from collections.abc import Mapping, Sequence

import numpy as np

from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.profiles import Profile
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Source
from offpolicy.errors import require
from offpolicy.logs.batches.pairs import find_actions
from offpolicy.logs.checks import misreads
from offpolicy.logs.checks.survey import Survey
from offpolicy.logs.columns.roles import LOGGER_PROPENSITY, Roles
from offpolicy.logs.log import Reader

EXAMPLE_CELLS = {"numbers": "1234.5", "dates": "2024-03-31"}
"""A well-written cell of each kind, for messages."""


def case_twins(reader: Reader, log_name: str) -> list[Notice]:
    """Refuse, or warn of, actions, items or loggers that differ only in letter case, unless that is meant."""
    if reader.roles.case_sensitive:
        return []
    notices = []
    for role, ids in (("action", reader.actions), ("item", reader.items), ("logger", reader.loggers)):
        if column := reader.roles.columns.get(role):
            notices += misreads.check_letter_case(ids, f'{log_name}, column "{column}"')
    return notices


def skipped_rows(survey: Survey) -> list[Notice]:
    """Say how many rows were left out as bad, as unlabelled, and as still waiting for their rewards."""
    notices = []
    if survey.bad:
        first_fault = str(survey.first_fault).splitlines()[0]
        fact = f"{survey.bad:,} bad rows were dropped."
        notices.append(Notice("skipped-rows", f"{fact} The first: {first_fault}", fact))
    if survey.unlabelled:
        message = f"{survey.unlabelled:,} events have no label and were skipped."
        notices.append(Notice("unlabelled-events", message))
    if survey.waiting:
        message = (
            f"{survey.waiting:,} decisions have no reward yet and are left out. "
            "If no reward means that nothing happened, pass `--default-reward 0`."
        )
        notices.append(Notice("awaiting-rewards", message))
    return notices


def doubtful_categories(profiles: Mapping[str, Profile], sources: Sequence[Source]) -> list[Notice]:
    """Warn of each feature read as a category that has stray words, values spelled two ways, or dates."""
    notices = []
    for name, profile in profiles.items():
        if profile.nearly and profile.first_word:
            file, place, word = profile.first_word
            where = next(source for source in sources if source.name == file).where(place)
            fact = f'"{name}" mostly holds {profile.nearly} but is read as a category'
            message = (
                f'{fact}, because of "{word}" ({where}). If that is wrong, empty such cells or write them as '
                f"{EXAMPLE_CELLS[profile.nearly]}."
            )
            notices.append(Notice("words-among-numbers", message, f"{fact}, because of {where}.", name))
        elif profile.kind == "category" and profile.case_twins:
            fact = f'"{name}" has values that differ only in letter case or a final dot'
            advice = "They count as different. If they are the same, spell them alike."
            message = f"{fact}, such as {listed(list(profile.case_twins))}. {advice}"
            notices.append(Notice("case-twins", message, f"{fact}. {advice}", name))
        elif profile.dates and profile.order.doubt:
            fact = f'"{name}" is read as a category'
            message = f"{fact}: {profile.order.doubt}".replace("\n", " ")
            notices.append(Notice("ambiguous-dates", message, f"{fact}: its dates are ambiguous.", name))
    return notices


def undescribed_actions(described: Mapping[str, Vocabulary], actions: Vocabulary) -> list[Notice]:
    """Warn of a per-action feature that seems to misspell some actions, and refuse one that names none.

    `described` has, for each such feature, the names of the actions that it gives a value for.
    """
    if not len(actions):
        return []
    notices = []
    for feature, named in described.items():
        codes = find_actions(actions, named.names)
        require(
            (codes >= 0).any(),
            f"`--per-action {feature}` gives a value for none of the log's actions, such as "
            f"{listed(actions.tolist(), 3)}. Name its columns as in {feature}_{actions[0]}.",
        )
        without_value = actions.names.take(np.setdiff1d(np.arange(len(actions)), codes)).to_pylist()
        never_logged = named.names.filter(codes < 0).to_pylist()
        if without_value and never_logged:
            message = (
                f'"{feature}" has values for {listed(never_logged, 3)}, which the log never shows, and none '
                f"for {listed(without_value, 3)}. If they are the same actions, spell them alike."
            )
            notices.append(Notice("undescribed-actions", message))
    return notices


def unmatched_logger_columns(roles: Roles, matched: Mapping[str, str], loggers: list[str]) -> list[Notice]:
    """Warn of `propensity_<logger>` columns that name no logger, and of loggers that lack one.

    `matched` has the columns that do name a logger, by role.
    """
    notices = []
    unused = [column for column in roles.logger_propensities if column not in matched.values()]
    if unused:
        message = f"{listed(unused)} names no logger and is not used. The loggers are {listed(loggers)}."
        notices.append(Notice("unmatched-propensity-column", message))
    without_column = [name for name in loggers if LOGGER_PROPENSITY + name not in matched]
    if matched and without_column:
        message = (
            "Balanced weights need a propensity_<logger> column for every logger. "
            f"Add one for {listed(without_column)}."
        )
        notices.append(Notice("missing-propensity-column", message))
    return notices
