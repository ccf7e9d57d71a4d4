"""What a policy file holds, in this format and the earlier ones. Loading runs no code."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from offpolicy.actions import space_named
from offpolicy.actions.base import ActionSpace
from offpolicy.actions.uses import Use
from offpolicy.data.sources.tables import Memory
from offpolicy.errors import InputError, require
from offpolicy.logs.checks.fingerprint import AnyFingerprint, restore_fingerprint
from offpolicy.logs.loading.contexts import Schema, read_contexts
from offpolicy.logs.splits import TestRows
from offpolicy.models.scoring.records import Record, from_record, to_record
from offpolicy.policies import format_1
from offpolicy.policies.amounts import AmountScorer
from offpolicy.policies.archive import read_json, resolve_references, write_record
from offpolicy.policies.embedding import EmbeddingScorer, PairRewardScorer
from offpolicy.policies.exploration import Pricing
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.rules import RuleScorer
from offpolicy.policies.scales import FeatureScale, Scales, scales_from_moments
from offpolicy.policies.scorer import Scorer

FORMAT_VERSION = 4
"""The format that is written. Every earlier one is still read."""
UNKNOWN = "unknown"
"""The decision of a policy of format 1 or 2, which did not record it."""
DECISIONS = ("ship", "keep-testing", "do-not-ship", UNKNOWN, None)
"""The decisions that a file may hold."""
SOFT_TEMPERATURE = 0.05
"""The temperature above which a policy of format 1 or 2 is taken to need draws."""
STORED_COLUMNS = ("features", "action", "item", "eligible", "time", "time_kind", "positions", "history")
"""The fields of a `Schema` that a file holds, under the same names."""
SCORERS: dict[str, Callable[[Record, ActionSpace], Scorer]] = {
    "features": FeatureScorer.restore,
    "embedding": EmbeddingScorer.restore,
    "amounts": AmountScorer.restore,
    "rules": RuleScorer.restore,
    "pair rewards": PairRewardScorer.restore,
}
"""The reader of each `type` of scorer."""
DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
"""What unpacking a damaged zip may raise."""
DAMAGED_RECORD = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    AssertionError,
    pa.ArrowException,
)
"""What building and trying a policy from a damaged record may raise."""


@dataclass(frozen=True)
class StoredPolicy:
    """A policy with what is known of its making.

    Attributes:
        policy: The policy itself.
        method: The name of the method that learned it.
        settings: That method's settings.
        fingerprint: A sketch of the log that it learned from, by which that log is known again.
        within_eligible: Whether it was learned and judged among each row's eligible actions.
        rewards: The record of its reward model, which is opened only when it is asked for.
        tested: Which rows of that log were held out for its test.
        needs_draws: Whether always taking its first choice would be another policy than the one judged.
        decision: The decision that it got when it was learned, or None if it had no test.
        guards: The guardrails that it was judged with.
        scales: The scale of each number that it learned from.
        learned_until: The time of the last logged row that it learned from, in seconds, if its log had times.
    """

    policy: StochasticPolicy
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    fingerprint: AnyFingerprint | None = None
    within_eligible: bool = False
    rewards: Mapping[str, Any] | None = None
    tested: TestRows | None = None
    needs_draws: bool = False
    decision: str | None = None
    guards: tuple[str, ...] = ()
    scales: Scales = field(default_factory=dict)
    learned_until: float | None = None

    def caution(self, name: str) -> str | None:
        """Say that a learned policy, called `name`, is not known to have shipped; or return None if it is."""
        if self.decision == "ship" or self.policy.schema.takes_frame:
            return None
        if self.decision is None:
            return f"{name} had no test, so it is not known to be safe to ship."
        if self.decision == UNKNOWN:
            return f"{name} is from an earlier release, whose files do not say whether they shipped."
        return f'{name} did not ship: its decision was "{self.decision}".'

    def reward_policy(self, name: str) -> StochasticPolicy:
        """Open the reward model, as a policy whose scores are expected rewards. Errors call it `name`."""
        self.policy.space.require(Use.EXPECTED_REWARDS, "Expected rewards are of single actions.")
        if self.rewards is None:
            raise InputError(
                f"{name} has no reward model. A policy has one if this release learned it from a log, "
                "unless it is an embedding with costs or with every setting given. Learn it again."
            )
        with _damage_reported(name):
            scorer = {**self.rewards["scorer"], "actions": self.policy.actions.names}
            return _restore_policy({**self.rewards, "scorer": scorer})


def policy_record(policy: StochasticPolicy) -> dict[str, Any]:
    """Return a policy as its file holds it."""
    return {
        "columns": {name: getattr(policy.schema, name) for name in STORED_COLUMNS},
        "space": policy.space.name,
        "temperature": policy.temperature,
        "scorer": policy.scorer.record(),
        "pricing": policy.pricing and policy.pricing.record(),
    }


def rewards_record(rewards: StochasticPolicy) -> dict[str, Any]:
    """Return a reward model as a policy's file holds it: without its actions, which are the policy's."""
    record = policy_record(rewards)
    record["scorer"].pop("actions", None)
    return record


def write(saved: StoredPolicy, target: Path | IO[bytes]) -> None:
    """Write a policy file. The same policy gives the same bytes."""
    record = {
        "format_version": FORMAT_VERSION,
        "decision": saved.decision,
        "method": saved.method,
        "settings": saved.settings,
        "learned_from": saved.fingerprint and saved.fingerprint.record(),
        "within_offers": saved.within_eligible,
        **policy_record(saved.policy),
        "rewards": saved.rewards,
        "tested": saved.tested and saved.tested.record(),
        "needs_draws": saved.needs_draws,
        "guards": saved.guards,
        "scales": [{"feature": name, **to_record(scale)} for name, scale in saved.scales.items()],
        "learned_until": saved.learned_until,
    }
    write_record(record, target)


def read(source: Path | IO[bytes], name: str) -> StoredPolicy:
    """Read a policy file of any format. A missing, damaged or newer one raises an `InputError` on `name`."""
    require(not isinstance(source, Path) or source.is_file(), f"{name} does not exist, or is not a file.")
    with _damage_reported(name), zipfile.ZipFile(source) as archive:
        record = read_json(archive, name)
        require(
            record["format_version"] <= FORMAT_VERSION,
            f"{name} has format version {record['format_version']}, which is newer than this offpolicy "
            f"can read ({FORMAT_VERSION}). Upgrade offpolicy.",
        )
        return _restore(resolve_references(record, archive))


def decision_in(path: Path) -> str | None:
    """Return the decision that a policy file records. Any other file raises an `InputError`."""
    with _damage_reported(str(path)), zipfile.ZipFile(path) as archive:
        decision: str | None = read_json(archive, str(path)).get("decision", UNKNOWN)
        return decision


@contextmanager
def _damage_reported(name: str) -> Iterator[None]:
    """Turn whatever reading a damaged file raises into an `InputError` that names the file."""
    try:
        yield
    except InputError:
        raise
    except DAMAGED_ARCHIVE + DAMAGED_RECORD as error:
        raise InputError(
            f"{name} is not a policy file, or is damaged ({type(error).__name__}: {str(error)[:80]}).\n"
            "Copy it again, or make a new one with `offpolicy learn`."
        ) from None


def _restore(record: dict[str, Any]) -> StoredPolicy:
    """Build a stored policy from the whole record of a file of any format."""
    if record["format_version"] == 1:
        record = format_1.upgraded(record)
    saved = StoredPolicy(
        policy=_restore_policy(record),
        method=str(record["method"]),
        settings=dict(record["settings"]),
        fingerprint=record["learned_from"] and restore_fingerprint(record["learned_from"]),
        within_eligible=bool(record["within_offers"]),
        rewards=record.get("rewards"),
        tested=TestRows.restore(record["tested"]) if record.get("tested") else None,
        needs_draws=bool(record.get("needs_draws")),
        learned_until=None if record.get("learned_until") is None else float(record["learned_until"]),
    )
    if record["format_version"] <= 2:
        return _from_format_2(saved)
    if record["decision"] not in DECISIONS:
        raise ValueError("its decision is none that offpolicy makes")
    scales = {}
    for entry in record["scales"]:
        feature = str(entry.pop("feature"))
        scales[feature] = from_record(FeatureScale, entry)
    return replace(
        saved, decision=record["decision"], guards=tuple(map(str, record["guards"])), scales=scales
    )


def _from_format_2(saved: StoredPolicy) -> StoredPolicy:
    """Fill in what format 3 added, as far as the rest shows it."""
    policy = saved.policy
    is_soft = policy.temperature > SOFT_TEMPERATURE and saved.fingerprint is not None
    return replace(
        saved,
        decision=UNKNOWN,
        needs_draws=saved.needs_draws or is_soft or policy.scorer.is_density,
        scales=scales_from_moments(policy),
    )


def _restore_policy(record: Record) -> StochasticPolicy:
    """Build a policy from what `policy_record` made, and check that it works."""
    space = space_named(record["space"])
    columns = {name: value for name, value in record["columns"].items() if name in STORED_COLUMNS}
    restore_scorer = SCORERS[record["scorer"]["type"]]
    policy = StochasticPolicy(
        schema=Schema(**columns),
        space=space,
        scorer=restore_scorer(record["scorer"], space),
        temperature=record["temperature"],
        pricing=Pricing.restore(record["pricing"]) if record.get("pricing") else None,
    )
    _try_out(policy)
    return policy


def _try_out(policy: StochasticPolicy) -> None:
    """Decide for one empty context, so that parts which do not fit together fail now and not in serving."""
    blank = Memory({"": [None]} | {name: [None] for name in policy.schema.required()})
    ((contexts, _),) = read_contexts([blank], policy.schema)
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        (best,) = policy.top(contexts, 1)
        policy.scorer.drift(contexts)
    names = policy.actions.names
    are_distinct = not names.null_count and len(names.unique()) == len(names)
    probability = best.probability * policy.space.units(policy.space.parse(best.actions))
    if not (are_distinct and policy.temperature > 0 and 0 <= probability[0] <= 1):
        raise ValueError("its actions or scores make no sense")
