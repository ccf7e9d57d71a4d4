"""The ways to pick actions from a policy's distribution: the best, a random draw, or all of them."""

import secrets
from collections.abc import Callable, Iterator

from offpolicy.actions.base import ChosenActions
from offpolicy.actions.uses import Use
from offpolicy.data import limits
from offpolicy.data.hashing import uniform
from offpolicy.errors import require
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies import slates
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.policy import StochasticPolicy

Pick = Callable[[StochasticPolicy, Contexts], Iterator[ChosenActions]]
"""A function that yields the actions which it picks for a batch of contexts, in the order of the rows."""


def best(count: int) -> Pick:
    """Return the pick of each row's `count` most probable actions, or of its best slate of that length."""
    require(count >= 1, "--top must be at least 1.")

    def pick(policy: StochasticPolicy, contexts: Contexts) -> Iterator[ChosenActions]:
        if not policy.space.is_slate:
            return policy.top(contexts, count)
        _check_slate_length(policy, count)
        return iter([slates.best(policy, contexts, count)])

    return pick


def drawn(seed: int | None, explore: float = 0.0, slate_length: int | None = None) -> Pick:
    """Return the pick of one random action, or one random slate, for each row.

    A row's draw depends on its number and the seed alone, and not on how the rows are batched.

    Args:
        seed: The seed of the draws, or None for fresh ones.
        explore: The share of uniform choice that is mixed in.
        slate_length: The number of items in a slate. By default a policy draws what it was learned on.
    """
    salt = secrets.randbits(62) if seed is None else seed

    def pick(policy: StochasticPolicy, contexts: Contexts) -> Iterator[ChosenActions]:
        all_rows_list_actions = contexts.eligible is not None and bool(contexts.eligible.sizes.all())
        check_explore(explore)
        require(
            not explore or all_rows_list_actions or len(policy.actions),
            "To explore, a function needs the list of its actions: as_policy(function, actions=[...]).",
        )
        draws = uniform(contexts.number, salt)
        if slate_length is None and not policy.space.is_slate:
            return policy.sample(contexts, draws, explore)
        require(policy.budget is None, "This policy keeps to a budget for one action, so it draws no slates.")
        length = policy.schema.positions if slate_length is None else slate_length
        _check_slate_length(policy, length)
        return iter([slates.drawn(policy, contexts, length, draws, explore)])

    return pick


def as_judged(stored: StoredPolicy, seed: int) -> Pick:
    """Return the pick that the policy's verdict is about: its first choice, unless it needs draws."""
    if stored.needs_draws:
        return drawn(seed)
    return best(stored.policy.schema.positions or 1)


def every(policy: StochasticPolicy, contexts: Contexts) -> Iterator[ChosenActions]:
    """Pick every action that has a probability above zero."""
    return policy.probabilities(contexts)


def check_explore(explore: float) -> None:
    """Refuse a share of exploration that is not from 0 to 1."""
    require(0 <= explore <= 1, f"--explore is a share of the decisions, from 0 to 1, not {explore}.")


def _check_slate_length(policy: StochasticPolicy, length: int) -> None:
    """Refuse a slate that is too long, or of a kind of action that cannot fill one."""
    policy.space.require(Use.RANKING, "A slate is made of single items.")
    require(1 <= length <= limits.POSITIONS, f"--top must be from 1 to {limits.POSITIONS} for a slate.")
