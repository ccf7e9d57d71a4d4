"""The actions among which a batch of requests chooses."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from offpolicy.online.requests import DecisionRequest


class Lineup:
    """The actions that are eligible in any of some requests.

    Attributes:
        default: The eligible actions of a request that lists none.
        actions: The actions, in the order in which they first come.
        codes: The place of each among them.
        is_eligible: Which of them each request may take, with shape (requests, actions).
    """

    def __init__(self, requests: Sequence[DecisionRequest], default: list[str] | None) -> None:
        self.default = default
        lists: dict[tuple[str, ...], int] = {}
        list_of_row = [lists.setdefault(tuple(request.eligible or ()), len(lists)) for request in requests]
        members = [listed or default or () for listed in lists]
        self.actions = tuple(dict.fromkeys(chain.from_iterable(members)))
        self.codes = {action: code for code, action in enumerate(self.actions)}
        if len(members) == 1:
            self.is_eligible = np.ones((len(requests), len(self.actions)), bool)
            return
        masks = np.zeros((len(members), len(self.actions)), bool)
        for mask, listed in zip(masks, members, strict=True):
            mask[[self.codes[action] for action in listed]] = True
        self.is_eligible = masks[list_of_row]
