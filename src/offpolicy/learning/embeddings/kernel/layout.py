"""The memory layout of a model and of its examples, which the kernel and its twin share.

A model is three flat float32 arrays:

- `state` has a row for each item: its vector in each domain, padded with zeros to a multiple of 16, and then
  `EXTRAS` more numbers, at the offsets below. The actions' rows come first. With separate tables the
  contexts' rows follow, and with a memory the rows for earlier items come last.
- `distances` has 2 × memory rows of the same form. Row d is for the item d + 1 places before the current one:
  its vector weighs that item's vector, and its bias is the term for choosing that item again. Row memory + n
  is for a history of only n items: its vector is the gain on the context vector, less 1.
- `repeats` has two numbers for each domain: the term for choosing the current item again, and Adagrad's sum
  of that term's squared gradients.

An action or a negative is held as a signed code: j for the item j with the reward +1, and ~j, which is
negative, for the item j with the reward -1.
"""

from typing import NamedTuple

from offpolicy.data.arrays import Ints

BLOCK = 32
"""The number of pairs that share their negatives, which turns a step into three small matrix products."""
BIAS = 0
"""The offset among a row's extras of the learned part of its bias. The second domain's comes next."""
SQUARES = 2
"""The offset of Adagrad's sum of squared gradients, which is one number for the whole row."""
TOUCHED = 3
"""The offset of the time, counted in blocks, at which the row's penalties were last applied."""
EXTRAS = 16
"""The room for a row's extras, which is such that every row begins on a cache line."""


class Shape(NamedTuple):
    """The sizes of a model and the settings of its steps, in a form that Numba can take.

    Attributes:
        width: The length of a vector with its padding.
        domains: The number of domains: 2 for demos and a log together, and otherwise 1.
        context_start: The row at which the contexts' vectors begin. It is 0 for the paper's single table.
        binary: Whether to use eq. 14's binary objective, in place of the ranking objective.
        rate: Adagrad's learning rate.
        l2: Eq. 16's λ₁.
        tie: Eq. 16's λ₂.
        square_scale: The factor on a row's squared gradient. It is 1 / dim, so Adagrad sums mean squares.
        memory: The most earlier items that a context includes.
        earlier_start: The row at which the earlier items' vectors begin.
    """

    width: int
    domains: int
    context_start: int
    binary: bool
    rate: float
    l2: float
    tie: float
    square_scale: float
    memory: int = 0
    earlier_start: int = 0

    @property
    def extras_start(self) -> int:
        """The column at which a row's extras begin. Compiled code cannot read a property, and repeats it."""
        return self.domains * self.width

    @property
    def stride(self) -> int:
        """The length of a whole row."""
        return self.extras_start + EXTRAS


class PackedPairs(NamedTuple):
    """Pairs in the order of training, filling whole blocks.

    The history of pair p, oldest first, is the `depths[p]` entries of `plays` before `ends[p]`. The histories
    of one block lie together, and overlap where its pairs follow one another, so that one step on an earlier
    item serves several pairs. Without a memory, the last three arrays are empty.

    Attributes:
        items: Each pair's current item.
        actions: The signed code of each pair's next item.
        plays: The earlier items of all the pairs, with -1 for an unknown one.
        ends: The index in `plays` just past each pair's latest earlier item.
        depths: The number of earlier items that each pair has.
    """

    items: Ints
    actions: Ints
    plays: Ints
    ends: Ints
    depths: Ints
