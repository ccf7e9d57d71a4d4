"""How the kernel and its twin hold a model.

One row of `state` has an item's vector in each domain, padded with zeros to whole lanes, and then the
numbers below. With separate tables the contexts' rows follow the actions'. An id written as ~j, which
is negative, stands for the action j with the reward -1.
"""

from typing import NamedTuple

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

    @property
    def stride(self) -> int:
        return self.domains * self.width + EXTRAS
