"""The first pass over a log: check every row, and gather what later passes need."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Floats, Hashes, Ints, distinct
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.inspector import Inspector
from offpolicy.data.kinds import Profile, profile
from offpolicy.data.parsing import Parser
from offpolicy.data.roles import Roles
from offpolicy.data.sources.base import Source, key
from offpolicy.errors import require

FEW_GROUPS = 20


@dataclass(frozen=True)
class Tally:
    """One logger's rows. Sums count each row by its weight."""

    rows: int = 0
    weight: float = 0.0
    reward: float = 0.0
    propensity: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.weight + other.weight,
            self.reward + other.reward,
            self.propensity + other.propensity,
        )


@dataclass
class Survey:
    loggers: dict[str, Tally] = field(default_factory=dict)
    actions: list[Vocabulary] = field(default_factory=list)
    items: list[Vocabulary] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)
    groups: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    """Collected only until there are `FEW_GROUPS`."""
    dropped: list[Ints] = field(default_factory=list)
    """The places of rows that later passes leave out."""
    bad: int = 0
    unlabelled: int = 0
    waiting: int = 0
    first_fault: str | None = None

    @property
    def rows(self) -> int:
        return sum(tally.rows for tally in self.loggers.values())

    def absorb(self, other: "Survey") -> None:
        for name, tally in other.loggers.items():
            self.loggers[name] = self.loggers.get(name, Tally()) + tally
        require(
            len(self.loggers) <= limits.LOGGERS,
            f"The log names more than {limits.LOGGERS:,} loggers, the limit.\n"
            "A logger is a model version or an A/B arm; if the column is something else, --ignore it.",
        )
        for name, found in other.profiles.items():
            self.profiles[name] = self.profiles.get(name, Profile()) + found
        for ours, theirs in ((self.actions, other.actions), (self.items, other.items)):
            ours += theirs
            if len(ours) > 2 and sum(map(len, ours[1:])) > len(ours[0]) + 100_000:
                ours[:] = [Vocabulary.union(ours)]
        self.groups = distinct(np.concatenate([self.groups, other.groups]))[:FEW_GROUPS]
        self.dropped += other.dropped
        self.bad += other.bad
        self.unlabelled += other.unlabelled
        self.waiting += other.waiting
        self.first_fault = self.first_fault or other.first_fault


def present(source: Source, names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(found for name in names if (found := source.find(name)) is not None))


def names_logger(column: str, logger: str) -> bool:
    return key(column) == key(f"propensity_{logger}")


def survey(piece: tuple[Source, str], roles: Roles, features: Sequence[str]) -> Survey:
    source, file_logger = piece
    total = Survey()
    for batch in source.batches(present(source, [*roles.columns.values(), *features])):
        inspector = Inspector(source, batch, batch.unlabelled)
        total.absorb(_survey_batch(Parser(inspector, roles, roles.columns, file_logger), features, total))
    return total


def _survey_batch(parser: Parser, features: Sequence[str], so_far: Survey) -> Survey:
    inspector, roles, found = parser.inspector, parser.roles, Survey()
    action, item, (reward, waiting) = parser.action(), parser.item(), parser.reward()
    propensity, weight, logger = parser.propensity(), parser.weight(), parser.logger()
    eligible, group = parser.eligible(action), parser.group()
    parser.time()
    parser.action("target_action")
    for role, column in roles.columns.items():
        if role == "target_probability" or role.startswith("propensity_"):
            inspector.probabilities(column, may_be_zero=True)
    found.profiles = {name: profile(inspector, name) for name in features}
    if not roles.skip_bad_rows:
        inspector.insist()

    dropped = inspector.bad | inspector.excused
    if waiting is not None:
        found.waiting = int((waiting & ~dropped).sum())
        dropped |= waiting
    if dropped.any():
        found.bad, found.unlabelled = int(inspector.bad.sum()), int(inspector.excused.sum())
        found.dropped = [inspector.batch.places[dropped]]
        found.first_fault = so_far.first_fault or inspector.complaint()
        kept = ~dropped
        action, reward, propensity, weight = action[kept], reward[kept], propensity[kept], weight[kept]
        logger, item, eligible = logger[kept], item and item[kept], eligible and eligible[kept]
        group = None if group is None else group[kept]
    found.loggers = _tallies(logger, weight if "weight" in roles.columns else None, reward, propensity)
    found.actions = [ids.used() for ids in (action, eligible) if ids]
    found.items = [item.used()] if item else []
    if group is not None and len(so_far.groups) < FEW_GROUPS:
        found.groups = distinct(group)
    return found


def _tallies(logger: Ids, weight: Floats | None, reward: Floats, propensity: Floats) -> dict[str, Tally]:
    count = len(logger.vocabulary)
    few = [logger.codes == code for code in range(count)] if count <= 4 else None

    def total(values: Floats | None) -> Floats:
        if few is None:
            return np.bincount(logger.codes, values, count)
        # With few bins, each of bincount's additions waits for the one before.
        return np.array([np.count_nonzero(own) if values is None else own @ values for own in few])

    rows = total(None)
    sums = [rows, total(reward), total(propensity)]
    if weight is not None:
        sums = [total(weight), total(weight * reward), total(weight * propensity)]
    return {
        logger.vocabulary[k]: Tally(int(rows[k]), *(float(s[k]) for s in sums))
        for k in np.flatnonzero(rows).tolist()
    }
