"""Decide with one policy, and a fixed share of exploration."""

from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from threading import Lock

import numpy as np

from offpolicy.actions.base import ChosenActions
from offpolicy.actions.choice import draw
from offpolicy.data.arrays import Floats
from offpolicy.data.ids import Vocabulary
from offpolicy.errors import InputError
from offpolicy.logs.batches.rows import EXCLUDE, Contexts
from offpolicy.online.checking import RequestChecker
from offpolicy.online.plain import PlainScorer
from offpolicy.online.recorder import Decider, Pick
from offpolicy.online.requests import DecisionRequest, RefusedError
from offpolicy.online.store import Store
from offpolicy.policies import slates
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.own import ModelError
from offpolicy.policies.quick_items import QuickItemDecider
from offpolicy.policies.scales import far_rows

NO_ELIGIBLE = "no_eligible"
"""Why a verdict does not cover a decision: it was judged among eligible actions, and the request has none."""
OFF_SCALE = "off_scale"
"""Why a verdict does not cover a decision: a feature is far from the scale that it had in the log."""
MOST_ONE_BY_ONE = 16
"""The most requests for an embedding that are quicker one by one than as a table."""
UNCHECKED_BATCHES = 64
"""The number of batches whose numbers are compared with their scales at once."""


class PolicyDecider(Decider):
    """Draws from one policy.

    Args:
        store: The journal, in which the policy is registered as a logger.
        saved: The policy.
        content: The bytes of its file. A model of the user's own has none.
        name: The name that it suggests for its logger.
        explore: The share of decisions that are made at random.
        seed: Fixes the draws. None gives fresh ones.
    """

    def __init__(
        self, store: Store, saved: StoredPolicy, content: bytes, name: str, explore: float, seed: int | None
    ) -> None:
        self.saved = saved
        self.policy = saved.policy
        self.explore = explore
        self.checker = RequestChecker(self.policy)
        self.plain = PlainScorer.of(self.policy)
        self.by_items = QuickItemDecider.of(self.policy)
        logger = store.register_logger(name, content, self.policy, explore)
        self.logger = logger.number
        self.name = logger.name
        # A restart with the same seed must not replay the same draws.
        self.rng = np.random.default_rng(None if seed is None else [seed, self.logger, store.last_decision()])
        self._uncovered = Counter({NO_ELIGIBLE: 0, OFF_SCALE: 0})
        self._unchecked: list[Floats] = []
        self._counting = Lock()

    def uncovered(self) -> dict[str, int]:
        """Return how many requests the policy's verdict does not cover, by the reason."""
        with self._counting:
            if self._unchecked and self.plain:
                numbers = np.concatenate(self._unchecked)
                self._unchecked.clear()
                is_far = np.zeros(len(numbers), bool)
                for name, values in zip(self.plain.encoder.numbers, numbers.T, strict=True):
                    if name in self.saved.scales:
                        is_far |= self.saved.scales[name].are_far(values)
                self._uncovered[OFF_SCALE] += int(is_far.sum())
            return dict(self._uncovered)

    def decide(self, requests: Sequence[DecisionRequest], times: Floats) -> list[Sequence[Pick]]:
        """Draw the action, or the slate, of each request. The requests are all of one kind."""
        without_eligible = sum(not request.eligible for request in requests)
        if self.explore and without_eligible and not len(self.policy.actions):
            raise RefusedError("eligible", "is needed to explore, since the model does not list its actions")
        draws = self.rng.random(len(requests))
        picks = (
            self._decide_plainly(requests, draws)
            or self._decide_by_items(requests, draws)
            or self._decide_from_a_table(requests, times, draws)
        )
        if self.policy.schema.takes_frame:
            picks = list(map(self._with_unexplored, requests, picks))
        if self.saved.within_eligible:
            self._uncovered[NO_ELIGIBLE] += without_eligible
        return picks

    def _decide_plainly(self, requests: Sequence[DecisionRequest], draws: Floats) -> list[Sequence[Pick]]:
        """Decide without building a table, or return nothing if some request needs one."""
        if self.plain is None or requests[0].slate_length:
            return []
        numbers = self.plain.numbers(requests)
        both = None if numbers is None else self.plain.probabilities(requests, numbers, self.explore)
        if numbers is None or both is None:
            return []
        probabilities, unexplored = both
        with self._counting:
            self._unchecked.append(numbers)
        if len(self._unchecked) >= UNCHECKED_BATCHES:
            self.uncovered()
        codes = draw(probabilities, draws[:, None])[:, 0]
        taken = np.arange(len(codes)), codes
        actions = map(self.plain.actions.__getitem__, codes.tolist())
        propensities = np.minimum(probabilities[taken], 1).tolist()
        return list(
            zip(map(Pick, actions, propensities, repeat(None), repeat(None), unexplored[taken].tolist()))
        )

    def _decide_by_items(self, requests: Sequence[DecisionRequest], draws: Floats) -> list[Sequence[Pick]]:
        """Decide a few requests for an embedding one by one, or return nothing if some needs a table."""
        if self.by_items is None or len(requests) > MOST_ONE_BY_ONE:
            return []
        picks: list[Sequence[Pick]] = []
        for request, own in zip(requests, draws[:, None], strict=True):
            if request.slate_length:
                own = slates.position_draws(own, np.arange(request.slate_length))
            drawn = self.by_items.decide(request.context, request.eligible, self.explore, own)
            if drawn is None:
                return []
            picks.append(list(map(Pick, *drawn)))
        return picks

    def _with_unexplored(self, request: DecisionRequest, picks: Sequence[Pick]) -> Sequence[Pick]:
        """Record what a model of the user's own would do unexplored, since the journal cannot run it.

        It solves propensity = (1 - explore) × p + explore / choices for p.
        """
        excluded = request.context.get(EXCLUDE) if self.checker.takes_exclude else None
        if not excluded or self.explore in (0, 1):  # the journal can then work it out itself
            return picks
        offered = Vocabulary(request.eligible) if request.eligible else self.policy.actions
        choices = len(offered) - len({offered.code(action) for action in excluded} - {-1})
        with_unexplored = []
        for above, pick in enumerate(picks):
            own = (pick.propensity - self.explore / max(choices - above, 1)) / (1 - self.explore)
            with_unexplored.append(pick._replace(unexplored=min(max(round(own, 12), 0), 1)))
        return with_unexplored

    def _decide_from_a_table(
        self, requests: Sequence[DecisionRequest], times: Floats, draws: Floats
    ) -> list[Sequence[Pick]]:
        contexts = self.checker.contexts(requests, times)
        picks: list[list[Pick]] = [[] for _ in requests]
        for chosen in self._draw(requests, contexts, draws):
            columns = chosen.rows.tolist(), chosen.actions.to_pylist(), chosen.probability.tolist()
            for row, action, propensity in zip(*columns, strict=True):
                picks[row].append(Pick(str(action), propensity))
        far = int(far_rows(self.saved.scales, self.policy, contexts).sum())
        with self._counting:
            self._uncovered[OFF_SCALE] += far
        return list(picks)

    def _draw(
        self, requests: Sequence[DecisionRequest], contexts: Contexts, draws: Floats
    ) -> list[ChosenActions]:
        """Sample an action, or a slate, for each context."""
        try:
            if requests[0].slate_length:
                lengths = np.array([request.slate_length for request in requests])
                return [slates.drawn(self.policy, contexts, lengths, draws, self.explore)]
            return list(self.policy.sample(contexts, draws, self.explore))
        except ModelError as error:
            raise RefusedError(None, str(error), 500) from None
        except InputError:
            if contexts.exclude is None:
                raise
            raise RefusedError(EXCLUDE, "leaves no action to choose") from None
