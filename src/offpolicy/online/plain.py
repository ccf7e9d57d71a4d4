"""A policy's probabilities for a batch of plain requests, without the fixed costs of reading a table."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.logs.batches.rows import EXCLUDE
from offpolicy.models.encoding.outliers import squeeze
from offpolicy.models.scoring.model import Inputs
from offpolicy.online.requests import DecisionRequest
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy

NUMBER_TYPES = frozenset({int, float, type(None)})
"""The types of a plain value of a numeric feature."""
MOST_ACTIONS = 256
"""The most actions that are all scored, whichever are eligible."""


class PlainScorer:
    """Does what `Encoder.encode` and `StochasticPolicy.probabilities` do, for numbers and known categories.

    It declines any other batch, which the reader of tables then takes, so the two cannot disagree.
    """

    def __init__(self, policy: StochasticPolicy, scorer: FeatureScorer) -> None:
        self.policy = policy
        self.model = scorer.model
        self.is_spelled = scorer.spelled
        self.encoding = scorer.encoding
        self.encoder = scorer.encoding.encoder
        self.actions = scorer.actions.tolist()
        self.codes = {action: code for code, action in enumerate(self.actions)}
        self.other_numbers = [
            name
            for name, kind in policy.schema.features.items()
            if kind == "number" and name not in self.encoder.numbers
        ]

    @staticmethod
    def of(policy: StochasticPolicy) -> "PlainScorer | None":
        """Return a scorer if the policy chooses one of a few actions from numbers and categories."""
        scorer = policy.scorer
        is_plain = set(policy.schema.features.values()) <= {"number", "category"} and not policy.schema.item
        if not (is_plain and policy.space.is_single_choice and isinstance(scorer, FeatureScorer)):
            return None
        is_small = len(scorer.actions) <= MOST_ACTIONS and scorer.encoding.encoder.is_dense
        return PlainScorer(policy, scorer) if is_small else None

    def numbers(self, requests: Sequence[DecisionRequest]) -> Floats | None:
        """Return the numeric features, with shape (rows, numbers), or None if some value is not plain."""
        names = (*self.encoder.numbers, *self.other_numbers)
        rows = [list(map(request.context.get, names)) for request in requests]
        if not NUMBER_TYPES.issuperset(map(type, chain.from_iterable(rows))):
            return None
        return np.array(rows, float)[:, : len(self.encoder.numbers)]

    def _encode(self, requests: Sequence[DecisionRequest], numbers: Floats) -> Floats | None:
        encoder = self.encoder
        x = np.zeros((len(requests), encoder.width), np.float32)
        x[:, 0] = 1
        standardised = (numbers - encoder.centre) / encoder.scale
        is_empty = np.isnan(standardised)
        standardised[is_empty] = 0
        start = 1 + len(encoder.numbers)
        x[:, 1:start] = squeeze(standardised)
        x[:, start : encoder.levels_start] = is_empty[:, encoder.gaps]
        start = encoder.levels_start
        for levels in encoder.levels:
            values = [request.context.get(levels.name) for request in requests]
            if not {str, int}.issuperset(map(type, values)):
                return None
            codes = {value: levels.code(str(value)) for value in set(values)}
            if min(codes.values()) < 0:
                return None
            x[np.arange(len(values)), [start + codes[value] for value in values]] = 1
            start += len(levels.names)
        return x

    def _allowed(self, requests: Sequence[DecisionRequest]) -> Bools | None:
        """Mark the actions that each request may take, or return None if one is unknown or none is left."""
        allowed = np.ones((len(requests), len(self.actions)), bool)
        for row, request in enumerate(requests):
            excluded = request.context.get(EXCLUDE)
            if request.eligible is None and excluded is None:
                continue
            try:
                if request.eligible is not None:
                    allowed[row] = False
                    allowed[row, [self.codes[action] for action in request.eligible]] = True
                if excluded:
                    allowed[row, [self.codes[action] for action in excluded]] = False
            except KeyError:
                return None
            if not allowed[row].any():
                return None
        return allowed

    def _scores(self, requests: Sequence[DecisionRequest], numbers: Floats) -> Floats | None:
        """Return the log-odds of every action, with shape (rows, actions), or None to decline."""
        x = self._encode(requests, numbers)
        if x is None:
            return None
        scores = self.model.scores(Inputs(x.astype(float), self.encoding.action_features), None)
        return np.asarray(scores / self.policy.temperature)

    def probabilities(
        self, requests: Sequence[DecisionRequest], numbers: Floats, explore: float
    ) -> tuple[Floats, Floats] | None:
        """Return each action's probability with exploration and without, as (rows, actions); or decline."""
        allowed = self._allowed(requests)
        scores = None if allowed is None else self._scores(requests, numbers)
        if allowed is None or scores is None:
            return None
        odds = _odds(scores, allowed)
        exploring = None
        if self.policy.pricing and explore:
            codes = np.where(allowed, np.arange(len(self.actions)), -1)
            exploring = self.policy.pricing.exploring(self.encoding.actions, codes)
        if exploring is None:
            exploring = allowed / allowed.sum(axis=1, keepdims=True)
        unexplored = odds / odds.sum(axis=1, keepdims=True)
        return (1 - explore) * unexplored + explore * exploring, unexplored

    def odds_among(
        self, requests: Sequence[DecisionRequest], lineup: Sequence[str], is_eligible: Bools
    ) -> Floats | None:
        """Return the odds of some actions, in the shape of `is_eligible`, or None to decline.

        An action that the policy does not know has odds of 0.
        """
        numbers = self.numbers(requests)
        scores = None if numbers is None or self.is_spelled else self._scores(requests, numbers)
        if scores is None:
            return None
        codes = np.array([self.encoding.actions.code(action) for action in lineup])
        return _odds(scores[:, codes], is_eligible & (codes >= 0))


def _odds(scores: Floats, allowed: Bools) -> Floats:
    """Return the odds of the allowed actions, of which the best in each row has 1, and 0 for the others."""
    scores = np.where(allowed, scores, -np.inf)
    return np.asarray(np.exp(scores - scores.max(axis=1, keepdims=True, initial=-1e300)))
