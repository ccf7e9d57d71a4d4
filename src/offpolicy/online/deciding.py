"""Decide as a loop: draw from a mixture of the serving version and the baseline."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np

from offpolicy.actions.choice import draw
from offpolicy.data.arrays import Floats
from offpolicy.data.sources.base import key
from offpolicy.errors import InputError
from offpolicy.logs.batches.rows import EXCLUDE
from offpolicy.online.baselines import NO_POLICY, Baseline
from offpolicy.online.checking import RequestChecker, action_ids
from offpolicy.online.lineup import Lineup
from offpolicy.online.model.ensemble import DRAWS, Ensemble
from offpolicy.online.model.learner import MOST_ACTIONS
from offpolicy.online.recorder import Decider, Pick
from offpolicy.online.requests import DecisionRequest, RefusedError
from offpolicy.online.state import BASELINE, SERVING, LoopState, Serving
from offpolicy.policies.file import DAMAGED_ARCHIVE, DAMAGED_RECORD

BLOCK_SCORES = 1 << 20
"""The most scores, of rows × draws × actions, that are computed at once."""
OWN_STREAM = 0x6C6F6F70
"""Keeps the draws apart from those of a caller whose simulation has the same seed."""


class LoopDecider(Decider):
    """Decides with whatever the journal says is serving, so an update or a pin by any process takes effect.

    Args:
        state: The loop's part of the journal.
        baseline: The baseline, if there is one.
        seed: Fixes the draws. None gives fresh ones.
    """

    def __init__(self, state: LoopState, baseline: Baseline | None, seed: int | None) -> None:
        self.state = state
        self.baseline = baseline
        settings = state.settings
        self.actions = settings.actions
        self.per_action = settings.per_action
        self.checker = baseline.checker if baseline else RequestChecker(NO_POLICY)
        # A restart with the same seed must not replay the same draws.
        entropy = None if seed is None else [seed, OWN_STREAM, state.store.last_decision()]
        self.rng = np.random.default_rng(entropy)
        self._serving_text = ""
        self.logger = 0
        self.refresh()

    def refresh(self) -> None:
        """Take up the version and the traffic that the journal names, if they have changed."""
        text = self.state.store.state(SERVING)
        if text == self._serving_text:
            return
        serving = Serving.of(text)
        if serving.logger != self.logger:
            is_baseline = serving.pinned == BASELINE
            number, self.ensemble = (
                (serving.logger, Ensemble.ignorant()) if is_baseline else self._last_good(serving.logger)
            )
            logger = self.state.logger(number)
            self.logger, self.name = number, logger.name
            self._implies_actions = logger.actions == self.actions
        self.traffic = serving.traffic_in_force
        self._serving_text = text

    def _last_good(self, wanted: int) -> tuple[int, Ensemble]:
        """Return the wanted version's logger and model or, if that is damaged, the latest earlier one's."""
        for number in self.state.kept_versions().values():
            if number <= wanted:
                with suppress(*DAMAGED_ARCHIVE, *DAMAGED_RECORD):
                    return number, self.state.ensemble(number)
        raise InputError(f"{self.state.store.name} is damaged: none of its versions can be read.")

    # Checking.

    def check(
        self,
        context: dict[str, Any],
        eligible: Any = None,
        exclude: Any = None,
        id: str | None = None,
        top: int | None = None,
    ) -> DecisionRequest:
        """Check one request. Its eligible actions become those that are left to choose among."""
        if top is not None:
            raise RefusedError("top", "asks for a slate, and a loop learns single actions")
        request = self.checker.check(context, eligible, exclude, id)
        context, eligible = request.context, request.eligible
        if eligible is None and self.actions is None:
            raise RefusedError("eligible", "is needed, since the loop was given no list of actions")
        if self.per_action:
            context = dict(self._with_values_by_action(context, eligible or self.actions or []))
        usual = None
        if self.baseline and self.baseline.column:
            context, usual = _with_usual_action(context, self.baseline.column)
            if eligible is None and self.actions and usual not in self.actions:
                eligible = [*self.actions, usual]
        if self.checker.takes_exclude and EXCLUDE in context:
            excluded = set(context[EXCLUDE])
            eligible = [action for action in eligible or self.actions or () if action not in excluded]
            if not eligible:
                raise RefusedError(EXCLUDE, "leaves no action to choose")
        if eligible and len(eligible) > MOST_ACTIONS:
            raise RefusedError("eligible", f"has more than {MOST_ACTIONS:,} actions, the limit of a loop")
        if self.baseline and usual is not None and eligible and usual not in eligible:
            raise RefusedError(
                f"context.{self.baseline.column}", f'"{usual}" is not eligible, or is excluded'
            )
        return DecisionRequest(context, eligible, id, 0)

    def _with_values_by_action(
        self, context: dict[str, Any], actions: list[str]
    ) -> Iterator[tuple[str, Any]]:
        """Yield the context's entries, with each per-action value under the key `NAME.ACTION`."""
        for name, value in context.items():
            stem = next((stem for stem in self.per_action if name.startswith((f"{stem}_", f"{stem} "))), None)
            if name in self.per_action and isinstance(value, list):
                if len(value) != len(actions):
                    raise RefusedError(f"context.{name}", "must have one value for each eligible action")
                yield from zip((f"{name}.{action}" for action in actions), value, strict=True)
            elif stem:
                yield f"{stem}.{name[len(stem) + 1 :]}", value
            else:
                yield name, value

    def stored_eligible(self, request: DecisionRequest) -> list[str] | None:
        """Return the eligible actions, or None where they are those that the version's logger records."""
        return request.eligible or (None if self._implies_actions else self.actions)

    def default_eligible(self) -> list[str] | None:
        """Return the loop's own list of actions."""
        return self.actions

    # Deciding.

    def decide(self, requests: Sequence[DecisionRequest], times: Floats) -> list[Sequence[Pick]]:
        """Draw the action of each request."""
        self.refresh()
        shares = np.full(len(requests), self.traffic.share)
        if self.traffic.share != self.traffic.lasting_share:
            covered = max(self.traffic.until - self.state.store.last_decision(), 0)
            shares[covered:] = self.traffic.lasting_share
        return self._decide_in_blocks(requests, times, shares)

    def _decide_in_blocks(
        self, requests: Sequence[DecisionRequest], times: Floats, shares: Floats
    ) -> list[Sequence[Pick]]:
        """Halve the requests until the scores of their lineup fit in a block."""
        lineup = Lineup(requests, self.actions) if len(requests) * DRAWS <= BLOCK_SCORES // 8 else None
        if lineup and (lineup.is_eligible.size * DRAWS <= BLOCK_SCORES or len(requests) == 1):
            return self._decide_block(requests, times, shares, lineup)
        half = len(requests) // 2
        first = self._decide_in_blocks(requests[:half], times[:half], shares[:half])
        return first + self._decide_in_blocks(requests[half:], times[half:], shares[half:])

    def _decide_block(
        self, requests: Sequence[DecisionRequest], times: Floats, shares: Floats, lineup: Lineup
    ) -> list[Sequence[Pick]]:
        baseline = self.baseline.probabilities(requests, times, lineup) if self.baseline else None
        contexts = [request.context for request in requests]
        mixture, greedy = self.ensemble.probabilities(
            contexts, times, lineup.actions, lineup.is_eligible, baseline
        )
        if baseline is not None:
            mixture = shares[:, None] * mixture + (1 - shares[:, None]) * baseline
        codes = draw(mixture, self.rng.random((len(requests), 1)))[:, 0]
        taken = np.arange(len(requests)), codes
        actions = [lineup.actions[code] for code in codes.tolist()]
        propensities = np.minimum(mixture[taken], 1).tolist()
        if baseline is None:
            picks = map(Pick, actions, propensities, repeat(None), repeat(None), greedy[taken].tolist())
        else:
            usual = baseline[taken]
            unexplored = np.minimum(shares * greedy[taken] + (1 - shares) * usual, 1)
            picks = map(Pick, actions, propensities, shares.tolist(), usual.tolist(), unexplored.tolist())
        return list(zip(picks))


def _with_usual_action(context: dict[str, Any], column: str) -> tuple[dict[str, Any], str]:
    """Return a context with the baseline's action as an id under the key `column`, and that id."""
    name = column if column in context else next((name for name in context if key(name) == key(column)), None)
    value = None if name is None else context[name]
    if value is None or isinstance(value, list):
        raise RefusedError(f"context.{column}", "must name the action that the baseline would take")
    (usual,) = action_ids([value], f"context.{column}")
    if name != column or usual != value:
        context = {other: cell for other, cell in context.items() if other != name} | {column: usual}
    return context, usual
