"""The interface of a kind of action: all that reading, training, evaluation and serving know about it.

A vocabulary lists *entries*: the actions themselves, the labels that make up a set, or the steps of a range.
A scorer gives one score to each entry in each row. An `ActionSpace` says how an action is made of entries,
and turns the scores into a `Distribution` over actions.

In the shapes below, *slots* is the number of scores in a row. Slot j holds the score of the entry with code
j, or, where rows have their own eligible actions, of the entry with code `eligible[row, j]`.

To add a kind of action, subclass both classes, and list the one instance of the space in `actions.SPACES`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.actions.uses import Use
from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Sets, Vocabulary
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.errors import require

RewardScores = Callable[[Ints | None], Floats]
"""A function that gives a reward model's scores in some fixed rows.

For codes with shape (rows, k) it returns the scores of those entries, in the same shape. For None it returns
all of the model's scores.
"""


@dataclass(frozen=True)
class ChosenActions:
    """Actions with their probabilities, ordered by row. A row may have several, and the arrays align."""

    rows: Ints
    """The row for which each action was chosen."""
    actions: Column
    """Each action as users see it: an id, labels joined by `|`, or an amount."""
    probability: Floats
    """The probability of each action, or the density at an amount."""


@dataclass(frozen=True)
class Marginals:
    """The probability with which a policy takes each of some entries, in some rows of a batch."""

    rows: Ints
    """The positions of the rows in their batch, with shape (rows,)."""
    codes: Ints
    """The entries' codes in the vocabulary that was asked for, or -1 if it lacks one. Shape (rows, k)."""
    shares: Floats
    """The probability that each of those entries is taken, with shape (rows, k)."""


@dataclass(frozen=True)
class ForwardPass:
    """The values that a training objective needs from a policy, and the means to differentiate them."""

    log_probability: Floats
    """The log-probability of each row's logged action, with shape (rows,)."""
    expected: Floats
    """The policy's expected reward under the reward model, or 0 without a model, with shape (rows,)."""
    backward: Callable[[Floats, Floats | None], Floats]
    """A function that returns the objective's gradient in the scores, with shape (rows, slots).

    It takes the objective's gradients in `log_probability` and in `expected`. The second may be None.
    """


@dataclass(frozen=True)
class Distribution(ABC):
    """A probability distribution over the actions, in each row of a block of rows.

    In `probability` and `marginals`, a single row of scores stands for any number of rows.
    """

    scores: Floats
    """The scorer's output, with shape (rows, slots)."""
    vocabulary: Vocabulary
    """The entries that the codes refer to."""
    eligible: Ints | None = None
    """The code in each slot, padded with -1, with shape (rows, slots). None if every entry is eligible."""
    exploring: Floats | None = None
    """The probability of each slot under exploration of single actions. None if exploration is uniform."""

    @abstractmethod
    def probability(self, actions: Actions, explore: float = 0.0) -> Floats:
        """Return the probability of one given action in each row, with shape (rows,).

        Args:
            actions: One action for each row, in any vocabulary. An unknown action has probability 0.
            explore: The weight, from 0 to 1, with which exploration is mixed into the policy.
        """

    @abstractmethod
    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        """Draw one action in each row. The same uniform numbers must give the same actions.

        Args:
            draws: One uniform number in [0, 1) for each row.
            explore: As in `probability`. The probabilities that are returned include it.
        """

    @abstractmethod
    def top(self, k: int) -> ChosenActions:
        """Return the k most probable actions of each row, best first, or all if it has fewer."""

    @abstractmethod
    def entries(self) -> ChosenActions:
        """Return the entries of each row, each with the probability that it is taken."""

    @abstractmethod
    def marginals(self, rows: Ints, draws: Floats, vocabulary: Vocabulary) -> Marginals:
        """Return the probability that each entry is taken: exactly, or as an unbiased sample.

        Args:
            rows: The positions of the block's rows in their batch, which the result carries along.
            draws: One uniform number in [0, 1) for each row, to make a sample from.
            vocabulary: The vocabulary that the result's codes are to refer to.
        """

    @abstractmethod
    def expectation(self, rewards: Floats) -> Floats:
        """Return the expected reward in each row, with shape (rows,).

        Args:
            rewards: A reward model's scores for the same rows and slots. For sets of labels they end
                with one more column, the reward of the empty set.
        """

    @abstractmethod
    def forward(self, located: Ints, rewards: Floats | None) -> ForwardPass:
        """Compute what a training objective needs, in the scores' own precision.

        Args:
            located: The logged actions, as `ActionSpace.locate` returns them.
            rewards: As in `expectation`, or None if there is no reward model.
        """

    @abstractmethod
    def distance(self, other: "Distribution") -> Floats:
        """Return the probability that two policies choose differently, with shape (rows,).

        Both are taken to use the same random numbers. `other` has the same class, rows and slots.
        """

    @abstractmethod
    def expected_mismatches(self, right: Actions) -> Floats:
        """Return the mean `ActionSpace.mismatches` of a draw and each row's right action. Shape (rows,)."""


class ActionSpace(ABC):
    """A kind of action: how it is read from a log, chosen by a policy, and scored by a reward model.

    Each space has just one instance, so spaces can be compared with `is`.
    """

    name: str
    """The name under which files store the space. `actions.space_named` finds it again."""
    plural: str
    """What a message calls such actions, as in "sets of labels"."""
    flag: str | None = None
    """The option with which a log of such actions is read, if it needs one."""
    uses: frozenset[Use]
    """The uses that such actions allow."""
    entry: str
    """What a message calls one entry of the vocabulary, as in "label"."""
    description: str
    """The words that complete "The policy chooses ...", and say how to read a log of such choices."""
    is_enumerable: bool
    """Whether each action is one entry, so that actions can be counted, ranked and modelled one by one.

    Otherwise an action combines entries, and its reward is modelled as the sum of their effects.
    """
    has_eligible_actions: bool
    """Whether a row may limit its action to some eligible entries."""
    is_single_choice: bool = False
    """Whether a decision is one entry of a list and nothing more, as rules, budgets and explanations need."""
    is_slate: bool = False
    """Whether rows are the positions of slates."""
    is_continuous: bool = False
    """Whether an action is an amount from a range, so that a propensity is a density."""
    vocabulary: Vocabulary | None = None
    """The entries, if the space fixes them. None if they are whatever the log holds."""
    unit: float = 1.0
    """The factor from a written propensity to an entry's probability: for amounts, a step's width."""
    has_points: bool = False
    """Whether some entries are exact amounts, whose propensities are probabilities as they are written."""
    most_entries: int | None = None
    """The limit on the size of the vocabulary, if there is one."""
    usual_clip: float
    """The largest importance weight in training, unless tuning finds a better one."""

    @abstractmethod
    def __reduce__(self) -> str | tuple[Any, ...]:
        """Tell pickle how to find the one instance, so that a cluster's workers make no copy.

        Return the name of the global that holds it in the class's own module, or a cached function with
        its arguments.
        """

    def supports(self, use: Use) -> bool:
        """Say whether this kind of action allows a use."""
        return use in self.uses

    def require(self, use: Use, advice: str = "") -> None:
        """Raise an `InputError` that names the use and the kind of action, unless the use is allowed.

        Args:
            use: What the user asked for.
            advice: A sentence on what to do instead, which ends the message.
        """
        kind = f"{self.plural} ({self.flag})" if self.flag else self.plural
        require(self.supports(use), f"{use.value} does not go with {kind}. {advice}".rstrip())

    # Reading a log.

    @abstractmethod
    def parse(self, column: Column) -> Actions:
        """Turn a raw Arrow column into one action for each row, without checking the cells."""

    @abstractmethod
    def read(self, inspector: Inspector, column: str) -> Actions:
        """Parse the named column of the inspector's batch, and reject each cell that holds no action."""

    def read_propensities(self, inspector: Inspector, column: str, may_be_zero: bool) -> Floats:
        """Read a column of propensities as the user writes them, and reject those out of range.

        Args:
            inspector: The batch, which collects the faults.
            column: The name of the column.
            may_be_zero: Whether 0 is allowed, as it is for a logger that did not make the row.
        """
        return inspector.probabilities(column, may_be_zero)

    def units(self, actions: Actions) -> Floats | float:
        """Return what each action's written propensity must be multiplied by, to give its probability."""
        return self.unit

    def accepts(self, other: "ActionSpace") -> bool:
        """Say whether a policy of the other space can be evaluated on a log of this one."""
        return other is self

    def numeric_values(self, actions: Vocabulary) -> Floats:
        """Return the number that each entry stands for, or NaN if it is no number, with shape (entries,)."""
        return parse.numbers(actions.names)[0]

    @abstractmethod
    def count(self, entries: int) -> float:
        """Return the number of different actions that can be made from so many entries."""

    @abstractmethod
    def mismatches(self, actions: Actions, others: Actions) -> Ints:
        """Count the entries in which each row's two actions differ, with shape (rows,).

        The two may have different vocabularies. Equal actions give 0.
        """

    # Policies.

    @abstractmethod
    def distribution(
        self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None
    ) -> Distribution:
        """Turn scores into a distribution. The arguments are the fields of `Distribution`."""

    @abstractmethod
    def certain(self, actions: Actions) -> Marginals:
        """Return the marginals of a deterministic rule that takes these actions, one in each row."""

    def follow(self, taken: Actions, logged: Actions) -> tuple[Floats, Marginals]:
        """Describe a deterministic rule as a policy that can be evaluated.

        Args:
            taken: The rule's action in each row.
            logged: The logged action in each row.

        Returns:
            The rule's probability of each logged action, with shape (rows,), and the rule's marginals.
        """
        agrees = self.mismatches(taken, logged) == 0
        return agrees.astype(float), self.certain(taken)

    def grouped(self, vocabulary: Vocabulary) -> tuple[Vocabulary, Ints]:
        """Group the entries for a table of how often each is chosen. By default each is its own group.

        Returns:
            The names of the groups, and the group of each entry, with shape (entries,).
        """
        return vocabulary, np.arange(len(vocabulary))

    @abstractmethod
    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        """Return the scores of the baseline policy `always:ACTION`.

        Args:
            action: The action as the user wrote it.
            known: The log's entries, which need not include the action's.

        Returns:
            The policy's vocabulary, and one score for each of its entries, to be used in every row.
        """

    @abstractmethod
    def scores_of_shares(self, shares: Floats) -> Floats:
        """Return the scores under which each entry is taken with the given probability, in the same shape."""

    @abstractmethod
    def spread(self, scores: Floats) -> float:
        """Measure how far scores, with shape (rows, slots), typically are from uniform choice.

        The result is proportional to the scores, so dividing by it gives a policy a standard sharpness.
        """

    def restrict(self, actions: Actions, eligible: Sets | None) -> Actions:
        """Replace each action that is not eligible in its row by the unknown action, code -1."""
        return actions

    # Reward models and training.

    @abstractmethod
    def encode(self, actions: Actions) -> Ints:
        """Return actions as a plain array whose first axis is the row, for the methods below.

        Single actions are codes, with shape (rows,). Sets are indicators, with shape (rows, entries).
        """

    def locate(self, encoded: Ints, eligible: Ints | None) -> Ints:
        """Express encoded actions by slot instead of by code, for `Distribution.forward`.

        Args:
            encoded: The result of `encode`.
            eligible: The code in each slot, as in `Distribution.eligible`.
        """
        return encoded

    @abstractmethod
    def reward_of(self, encoded: Ints, rewards: RewardScores) -> Floats:
        """Return a reward model's prediction for each row's encoded action, with shape (rows,)."""

    @abstractmethod
    def expected_reward(self, marginals: Marginals, rewards: RewardScores, unlogged: float) -> Floats:
        """Return a policy's expected reward under a reward model, with shape (rows,).

        Args:
            marginals: The policy's marginals, in the model's vocabulary.
            rewards: The model's scores in the same rows.
            unlogged: The reward to assume for an action that the model lacks.
        """

    @abstractmethod
    def curvature(self, encoded: Ints) -> tuple[Ints | None, Floats]:
        """Approximate the log-likelihood's curvature in the scores, to precondition training.

        Returns:
            The codes whose scores matter in each row, with shape (rows, k), or None for every entry; and
            the curvature in each of those scores, with shape (rows, k) or (rows, entries).
        """
