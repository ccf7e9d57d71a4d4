"""How the kernel and its twin hold a model.

One row of `state` has an item's vector in each domain, padded with zeros to whole lanes, and then the
numbers below. With separate tables the contexts' rows follow the actions', and with a memory the earlier
items' rows come last. An id written as ~j, which is negative, stands for the action j with the reward -1.

`distances` has a row of the same form for each distance: its vector weighs the earlier item's, and its
bias is the term for playing that item again. Then it has one for each length of a short history, whose
vector is that length's gain less 1.
"""

from typing import NamedTuple

from offpolicy.data.arrays import Ints

BLOCK = 32
"""Pairs that share their negatives, which turns a step into three small matrix products."""
BIAS = 0
"""And the next: the learned part of the bias, in each domain."""
SQUARES = 2
"""Adagrad's sum of squared gradients, one for the whole row."""
TOUCHED = 3
"""The block at which the row's penalties were last applied."""
EXTRAS = 16
"""Room for these, such that rows begin on cache lines."""


class Shape(NamedTuple):
    width: int
    """A vector's padded length."""
    domains: int
    contexts: int
    """The row at which the contexts' vectors begin: 0 for the paper's single table."""
    binary: bool
    """Eq. 14, in place of the ranking loss."""
    rate: float
    l2: float
    tie: float
    per_square: float
    """1 / dim: Adagrad accumulates a gradient's mean square."""
    memory: int = 0
    earlier: int = 0
    """The row at which the earlier items' vectors begin."""

    @property
    def stride(self) -> int:
        return self.domains * self.width + EXTRAS


class Examples(NamedTuple):
    """Pairs, in whole blocks.

    A pair's history, oldest first, is the `depths[p]` entries of `plays` before `ends[p]`. Those of one block
    lie together, and overlap where its pairs follow one another, so that one step on an earlier item serves
    several pairs. Without a memory the last three are empty.
    """

    items: Ints
    actions: Ints
    plays: Ints
    ends: Ints
    depths: Ints
