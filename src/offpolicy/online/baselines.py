"""Today's system, beside which a loop runs: a policy, a fixed rule, or the action that the caller sends."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.data.arrays import Floats
from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.journal_format import is_reserved
from offpolicy.errors import require
from offpolicy.logs.columns.roles import ACTION_OF
from offpolicy.online.checking import RequestChecker
from offpolicy.online.lineup import Lineup
from offpolicy.online.plain import PlainScorer
from offpolicy.online.requests import DecisionRequest, RefusedError
from offpolicy.policies import file
from offpolicy.policies.baselines import ALWAYS, fixed
from offpolicy.policies.own import ModelError
from offpolicy.policies.policy import StochasticPolicy

UNIFORM = "uniform"
"""The name of the baseline that chooses at random."""
NO_POLICY = fixed(CHOICE, Vocabulary([]), np.zeros(0))
"""The policy by whose needs requests are checked where no other has any."""


def is_rule(name: str) -> bool:
    """Say whether a name is all there is to a baseline."""
    return name == UNIFORM or name.startswith((ALWAYS, ACTION_OF))


@dataclass(frozen=True, eq=False)
class Baseline:
    """A loop's baseline.

    Attributes:
        name: What the status calls it. For a rule, this is the rule.
        policy: The policy, unless it is a rule.
        content: The bytes of the policy's file. A rule and a model of the user's own have none.
    """

    name: str
    policy: StochasticPolicy | None = None
    content: bytes = b""

    def __post_init__(self) -> None:
        if self.policy is None:
            require(self.column != "" and self.action != "", f'The baseline "{self.name}" names nothing.')
            require(
                not self.column or not is_reserved(self.column),
                f'The journal uses the name "{self.column}" itself. Send that action under another, such as '
                "action:usual.",
            )
            return
        require(
            self.policy.space.is_single_choice,
            f"A loop learns single actions, and {self.name} chooses {self.policy.space.plural}. Serve it "
            "without learning, and learn from its journal with `offpolicy learn`.",
        )
        pricing = self.policy.pricing
        require(
            pricing is None,
            f"{self.name} was learned with costs or a budget, which a loop would not keep to. Serve it "
            "without learning, or learn it without them and subtract each cost from its reward.",
        )

    @staticmethod
    def restore(name: str, content: bytes) -> "Baseline":
        """Return the baseline that a journal holds. No model is ever imported on a journal's word."""
        if content:
            return Baseline(name, file.read(io.BytesIO(content), name).policy, content)
        require(
            is_rule(name),
            f"This journal's baseline is {name}, a model of your own, which a journal cannot keep. Name it "
            'again, or name the baseline "none" to go on without one.',
        )
        return Baseline(name)

    @property
    def digest(self) -> str:
        """What tells it from other baselines: its file, or else its name."""
        return hashlib.sha256(self.content or self.name.encode()).hexdigest()

    def _after(self, prefix: str) -> str | None:
        is_named = self.policy is None and self.name.startswith(prefix)
        return self.name.removeprefix(prefix).strip() if is_named else None

    @cached_property
    def column(self) -> str | None:
        """The context's key with the action that it would take, if the caller sends that."""
        return self._after(ACTION_OF)

    @cached_property
    def action(self) -> str | None:
        """The action that it always takes, if there is one."""
        return self._after(ALWAYS)

    @cached_property
    def checker(self) -> RequestChecker:
        """Checks requests against what it needs."""
        return RequestChecker(self.policy or NO_POLICY)

    @cached_property
    def _plain(self) -> PlainScorer | None:
        return PlainScorer.of(self.policy) if self.policy else None

    def probabilities(self, requests: Sequence[DecisionRequest], times: Floats, lineup: Lineup) -> Floats:
        """Return its probability of each action of the lineup, with shape (rows, actions).

        Where it would take none of a row's eligible actions, they are equally likely.
        """
        is_eligible = lineup.is_eligible
        odds = np.zeros(is_eligible.shape)
        if self.policy is not None:
            odds = self._odds_of_policy(requests, times, lineup)
        elif self.column is not None:
            codes = [lineup.codes[request.context[self.column]] for request in requests]
            odds[np.arange(len(requests)), codes] = 1
        elif self.action in lineup.codes:
            odds[:, lineup.codes[self.action]] = is_eligible[:, lineup.codes[self.action]]
        odds = np.where(odds.any(axis=1, keepdims=True), odds, is_eligible)
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _odds_of_policy(self, requests: Sequence[DecisionRequest], times: Floats, lineup: Lineup) -> Floats:
        assert self.policy is not None
        is_eligible = lineup.is_eligible
        odds = self._plain.odds_among(requests, lineup.actions, is_eligible) if self._plain else None
        if odds is not None:
            return odds
        odds = np.zeros(is_eligible.shape)
        listing = [request._replace(eligible=request.eligible or lineup.default) for request in requests]
        vocabulary = Vocabulary(lineup.actions)
        try:
            for chosen in self.policy.probabilities(self.checker.contexts(listing, times)):
                odds[chosen.rows, vocabulary.find(chosen.actions)] = chosen.probability
        except ModelError as error:
            raise RefusedError(None, str(error), 500) from None
        return odds * is_eligible
