"""The policy file: a zip of `policy.json`, plain arrays and text. Loading runs no code."""

import json
import math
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
from offpolicy.data import limits
from offpolicy.data.sources.tables import Memory
from offpolicy.errors import InputError, require
from offpolicy.logs.checks.fingerprint import AnyFingerprint, restore_fingerprint
from offpolicy.logs.loading.contexts import Schema, read_contexts
from offpolicy.logs.splits import TestRows
from offpolicy.policies import format_1
from offpolicy.policies.amounts import AmountScorer
from offpolicy.policies.embedding import EmbeddingScorer, PairRewardScorer
from offpolicy.policies.exploration import Pricing
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.rules import RuleScorer
from offpolicy.policies.scales import FeatureScale, Scales, scales_from_moments
from offpolicy.policies.scorer import Scorer

FORMAT_VERSION = 3
UNKNOWN = "unknown"
"""The decision of a policy of format 1 or 2, which did not record it."""
DECISIONS = ("ship", "keep-testing", "do-not-ship", UNKNOWN, None)
SOFT = 0.05
"""In those formats, a policy of a higher temperature is taken to need draws."""
STORED_COLUMNS = ("features", "action", "item", "eligible", "time", "time_kind", "positions", "history")
SCORERS: dict[str, Callable[[Mapping[str, Any], ActionSpace], Scorer]] = {
    "features": FeatureScorer.restore,
    "embedding": EmbeddingScorer.restore,
    "amounts": AmountScorer.restore,
    "rules": RuleScorer.restore,
    "pair rewards": PairRewardScorer.restore,
}
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, pa.ArrowException),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError),
)


@dataclass(frozen=True)
class StoredPolicy:
    """A policy with what is known of its making."""

    policy: StochasticPolicy
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    fingerprint: AnyFingerprint | None = None
    within_eligible: bool = False
    """Whether it was learned and judged among each row's eligible actions."""
    rewards: Mapping[str, Any] | None = None
    """The record of its reward model, which is opened only when it is asked for."""
    tested: TestRows | None = None
    needs_draws: bool = False
    """Whether always taking its first choice would be another policy than the one that was judged."""
    decision: str | None = None
    """That it got when it was learned, or None if it had no test."""
    guards: tuple[str, ...] = ()
    scales: Scales = field(default_factory=dict)

    def caution(self, name: str) -> str | None:
        """Say that a learned policy is not known to have shipped, or return None if it is."""
        if self.decision == "ship" or self.policy.schema.takes_frame:
            return None
        if self.decision is None:
            return f"{name} had no test, so it is not known to be safe to ship."
        if self.decision == UNKNOWN:
            return f"{name} is from an earlier release, whose files do not say whether they shipped."
        return f'{name} did not ship: its decision was "{self.decision}".'

    def reward_policy(self, name: str) -> StochasticPolicy:
        """Its scores are expected rewards."""
        require(self.policy.space.is_enumerable, "Expected rewards are of single actions, not of label sets.")
        if self.rewards is None:
            raise InputError(
                f"{name} has no reward model. A policy has one if this release learned it from a log, "
                "unless it is an embedding with costs or with every setting given. Learn it again."
            )
        with _blamed(name):
            scorer = {**self.rewards["scorer"], "actions": self.policy.actions.names}
            return _restored({**self.rewards, "scorer": scorer})


def policy_record(policy: StochasticPolicy) -> dict[str, Any]:
    return {
        "columns": {name: getattr(policy.schema, name) for name in STORED_COLUMNS},
        "space": policy.space.name,
        "temperature": policy.temperature,
        "scorer": policy.scorer.record(),
        "pricing": policy.pricing and policy.pricing.record(),
    }


def rewards_record(rewards: StochasticPolicy) -> dict[str, Any]:
    """Its actions are the policy's."""
    record = policy_record(rewards)
    record["scorer"].pop("actions", None)
    return record


def _restored(record: Mapping[str, Any]) -> StochasticPolicy:
    space, scorer = space_named(record["space"]), record["scorer"]
    columns = {name: part for name, part in record["columns"].items() if name in STORED_COLUMNS}
    pricing = Pricing.restore(record["pricing"]) if record.get("pricing") else None
    policy = StochasticPolicy(
        Schema(**columns), space, SCORERS[scorer["type"]](scorer, space), record["temperature"], pricing
    )
    _try_out(policy)
    return policy


def write(saved: StoredPolicy, target: Path | IO[bytes]) -> None:
    """The same policy gives the same bytes."""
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
        "scales": [{"feature": name, **vars(scale)} for name, scale in saved.scales.items()],
    }
    members: dict[int | bytes, tuple[str, Any]] = {}

    def refer(value: Any) -> dict[str, str]:
        name = f"{len(members)}.txt" if isinstance(value, bytes) else f"{len(members)}.npy"
        return {
            "$file": members.setdefault(value if isinstance(value, bytes) else id(value), (name, value))[0]
        }

    text = json.dumps(record, default=refer, ensure_ascii=False, allow_nan=False)
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr(zipfile.ZipInfo("policy.json"), text, zipfile.ZIP_DEFLATED, 1)
        for name, value in members.values():
            if isinstance(value, bytes):
                archive.writestr(zipfile.ZipInfo(name), value, zipfile.ZIP_DEFLATED)
                continue
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, version=(1, 0), allow_pickle=False)


def read(source: Path | IO[bytes], name: str) -> StoredPolicy:
    require(not isinstance(source, Path) or source.is_file(), f"{name} does not exist, or is not a file.")
    with _blamed(name), zipfile.ZipFile(source) as archive:
        return _read(archive, name)


def decision_in(path: Path) -> str | None:
    """Return the decision that a policy file records. Any other file raises an `InputError`."""
    with _blamed(str(path)), zipfile.ZipFile(path) as archive:
        decision: str | None = _settings(archive, str(path)).get("decision", UNKNOWN)
        return decision


@contextmanager
def _blamed(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{name} is not a policy file, or is damaged ({type(error).__name__}: {str(error)[:80]}).\n"
            "Copy it again, or make a new one with `offpolicy learn`."
        ) from None


def _settings(archive: zipfile.ZipFile, name: str) -> Any:
    require(
        sum(member.file_size for member in archive.infolist()) <= limits.POLICY_BYTES
        and archive.getinfo("policy.json").file_size <= limits.POLICY_SETTINGS_BYTES,
        f"{name} unpacks to more than the limit: {limits.POLICY_BYTES >> 30} GB, "
        f"with {limits.POLICY_SETTINGS_BYTES >> 20} MB of JSON.",
    )
    return json.loads(archive.read("policy.json"))


def _read(archive: zipfile.ZipFile, name: str) -> StoredPolicy:
    record = _settings(archive, name)
    require(
        record["format_version"] <= FORMAT_VERSION,
        f"{name} has format version {record['format_version']}, which is newer than this offpolicy "
        f"can read ({FORMAT_VERSION}). Upgrade offpolicy.",
    )
    record = _resolve(record, archive, {})
    if record["format_version"] == 1:
        record = format_1.upgraded(record)
    saved = StoredPolicy(
        _restored(record),
        str(record["method"]),
        dict(record["settings"]),
        record["learned_from"] and restore_fingerprint(record["learned_from"]),
        bool(record["within_offers"]),
        record.get("rewards"),
        TestRows.restore(record["tested"]) if record.get("tested") else None,
        bool(record.get("needs_draws")),
    )
    if record["format_version"] <= 2:
        return _from_format_2(saved)
    scales = {
        str(entry["feature"]): FeatureScale(*(float(entry[part]) for part in ("low", "high", "typical")))
        for entry in record["scales"]
    }
    decision = DECISIONS[DECISIONS.index(record["decision"])]
    return replace(saved, decision=decision, guards=tuple(map(str, record["guards"])), scales=scales)


def _from_format_2(saved: StoredPolicy) -> StoredPolicy:
    """Fill in what format 3 added, as far as the rest shows it."""
    policy = saved.policy
    is_soft = policy.temperature > SOFT and saved.fingerprint is not None
    return replace(
        saved,
        decision=UNKNOWN,
        needs_draws=saved.needs_draws or is_soft or isinstance(policy.scorer, AmountScorer),
        scales=scales_from_moments(policy),
    )


def _resolve(node: Any, archive: zipfile.ZipFile, loaded: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return (
            node if node and isinstance(node[0], str) else [_resolve(part, archive, loaded) for part in node]
        )
    if not isinstance(node, dict):
        return node
    if not str(name := node.get("$file")).endswith((".npy", ".txt")):
        return {key: _resolve(part, archive, loaded) for key, part in node.items()}
    if name not in loaded:
        loaded[str(name)] = _member(archive, str(name))
    return loaded[str(name)]


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    if name.endswith(".txt"):
        return archive.read(name)
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, kind = np.lib.format.read_array_header_1_0(member)
        if (
            kind.kind not in "fiu"
            or math.prod(shape) * kind.itemsize != archive.getinfo(name).file_size - member.tell()
        ):
            raise ValueError(f"{name} is not a plain array of its stated size")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds numbers that are not finite")
    return array


def _try_out(policy: StochasticPolicy) -> None:
    """Parts that do not fit together must fail now, not in the middle of serving."""
    names = policy.actions.names
    blank = Memory({"": [None]} | {name: [None] for name in policy.schema.required()})
    ((contexts, _),) = read_contexts([blank], policy.schema)
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        (best,) = policy.top(contexts, 1)
        policy.scorer.drift(contexts)
    distinct = not names.null_count and len(names.unique()) == len(names)
    probability = best.probability * policy.space.units(policy.space.parse(best.actions))
    if not (distinct and policy.temperature > 0 and 0 <= probability[0] <= 1):
        raise ValueError("its actions or scores make no sense")
