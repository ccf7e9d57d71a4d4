"""All that reading, training, judging and serving know about a kind of action.

A scorer gives one score to each entry of a vocabulary. The action space says what an action is made of, and
turns the scores into a distribution over actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offpolicy.actions.uses import Use
from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.ids import Actions, Sets, Vocabulary
from offpolicy.errors import require

Rewards = Callable[[Ints | None], Floats]
"""A reward model's scores in some rows: of these codes in each row, or of every entry for None."""


@dataclass(frozen=True)
class ChosenActions:
    """Actions with their probabilities, ordered by row."""

    rows: Ints
    actions: Column
    probability: Floats


@dataclass(frozen=True)
class Marginals:
    """The probability with which a policy takes each of some entries, in some rows of a batch."""

    rows: Ints
    codes: Ints
    """Rows × entries, in the vocabulary that was asked for; -1 for an entry that it lacks."""
    shares: Floats


@dataclass(frozen=True)
class ForwardPass:
    """What a training objective sees of a policy."""

    log_probability: Floats
    """Of each logged action."""
    expected: Floats
    """The reward model's value of the policy in each row; 0 without a model."""
    backward: Callable[[Floats, Floats | None], Floats]
    """From the objective's slopes in those two to its slopes in the scores."""


@dataclass(frozen=True)
class Distribution(ABC):
    """Over the actions, in each row of a block. `explore` is a share of uniform choice that is mixed in.

    In `probability` and `marginals`, a single row of scores stands for any number of rows.
    """

    scores: Floats
    vocabulary: Vocabulary
    eligible: Ints | None = None
    """The code behind each score, padded with -1. None where every entry is on offer."""
    exploring: Floats | None = None
    """The probabilities with which single actions are explored, where those are not uniform."""

    @abstractmethod
    def probability(self, actions: Actions, explore: float = 0.0) -> Floats:
        """Of one action in each row."""

    @abstractmethod
    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        """One action for each uniform number."""

    @abstractmethod
    def top(self, k: int) -> ChosenActions:
        """The k most probable actions of each row, best first."""

    @abstractmethod
    def entries(self) -> ChosenActions:
        """Each entry with the probability that it is taken."""

    @abstractmethod
    def marginals(self, rows: Ints, draws: Floats, vocabulary: Vocabulary) -> Marginals:
        """Exact, or an unbiased sample made from these uniform numbers."""

    @abstractmethod
    def expectation(self, rewards: Floats) -> Floats:
        """Of a reward model, given its scores for the same offers."""

    @abstractmethod
    def forward(self, located: Ints, rewards: Floats | None) -> ForwardPass:
        """For training, in the scores' own precision. `located` is from `ActionSpace.locate`."""

    @abstractmethod
    def distance(self, other: "Distribution") -> Floats:
        """The chance that the two choose differently, given the same random numbers."""

    @abstractmethod
    def expected_mismatches(self, right: Actions) -> Floats:
        """The mean of `ActionSpace.mismatches` between a draw and the right action."""


class ActionSpace(ABC):
    name: str
    """As stored files spell it."""
    plural: str
    """What a message calls such actions, as in "sets of labels"."""
    flag: str | None = None
    """The option with which a log of such actions is read, if it needs one."""
    uses: frozenset[Use]
    """What may be done with such actions."""
    entry: str
    """What one entry of the vocabulary is called."""
    description: str
    """Of what a policy chooses, and how to read a log of such choices."""
    is_enumerable: bool
    """Whether each action is one entry, so that actions can be counted, ranked and modelled one by one.
    Otherwise an action combines entries, and its reward is modelled as the sum of their effects."""
    has_eligible_actions: bool
    """Whether a row may limit its action to some eligible entries."""
    is_single_choice: bool = False
    """Whether a decision is one entry of a list and nothing more, as rules, budgets and explanations need."""
    is_slate: bool = False
    """Whether rows are the positions of slates."""
    is_continuous: bool = False
    """Whether an action is an amount from a range, so that a propensity is a density."""
    vocabulary: Vocabulary | None = None
    """Where the entries do not depend on the log."""
    unit: float = 1.0
    """A propensity, as the user writes it, times this is the probability of an entry."""
    has_points: bool = False
    """Whether some entries are exact amounts, whose propensities are probabilities as they are written."""
    most_entries: int | None = None
    usual_clip: float
    """The largest importance weight in training, unless tuning finds a better one."""

    def __reduce__(self) -> tuple[Callable[[str], "ActionSpace"], tuple[str]]:
        """There is one of each, on a cluster's workers too."""
        return _named, (self.name,)

    def supports(self, use: Use) -> bool:
        """Say whether this kind of action allows a use."""
        return use in self.uses

    def require(self, use: Use, advice: str = "") -> None:
        """Refuse a use that this kind of action does not allow, by the names of both."""
        kind = f"{self.plural} ({self.flag})" if self.flag else self.plural
        require(self.supports(use), f"{use.value} does not go with {kind}. {advice}".rstrip())

    # Reading.

    @abstractmethod
    def parse(self, column: Column) -> Actions: ...

    @abstractmethod
    def read(self, inspector: Inspector, column: str) -> Actions:
        """Like `parse`, and a cell that holds no action is a fault."""

    def read_propensities(self, inspector: Inspector, column: str, may_be_zero: bool) -> Floats:
        """Read a column of propensities as the user writes them."""
        return inspector.probabilities(column, may_be_zero)

    def units(self, actions: Actions) -> Floats | float:
        """Return what each action's written propensity must be multiplied by, to give its probability."""
        return self.unit

    def accepts(self, other: "ActionSpace") -> bool:
        """Say whether a policy of the other space can be judged on a log of this one."""
        return other is self

    def numeric_values(self, actions: Vocabulary) -> Floats:
        """Return the number that each entry stands for, or NaN where it is no number."""
        return parse.numbers(actions.names)[0]

    @abstractmethod
    def count(self, entries: int) -> float:
        """How many different actions there are."""

    @abstractmethod
    def mismatches(self, actions: Actions, others: Actions) -> Ints:
        """In how many entries each row's two actions differ."""

    # Policies.

    @abstractmethod
    def distribution(
        self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None
    ) -> Distribution: ...

    @abstractmethod
    def certain(self, actions: Actions) -> Marginals:
        """Of a rule that takes these actions."""

    def follow(self, taken: Actions, logged: Actions) -> tuple[Floats, Marginals]:
        """The chance of each logged action under a rule that takes these, and its marginals."""
        return (self.mismatches(taken, logged) == 0).astype(float), self.certain(taken)

    def grouped(self, vocabulary: Vocabulary) -> tuple[Vocabulary, Ints]:
        """The names under which a mix of actions is shown, and each entry's."""
        return vocabulary, np.arange(len(vocabulary))

    @abstractmethod
    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        """A vocabulary, and the scores under which this action is always taken."""

    @abstractmethod
    def scores_of_shares(self, shares: Floats) -> Floats:
        """The scores under which each entry is taken in this share of the rows."""

    @abstractmethod
    def spread(self, scores: Floats) -> float:
        """How far these scores typically are from uniform choice."""

    def restrict(self, actions: Actions, eligible: Sets | None) -> Actions:
        """An action that is not on offer becomes the unknown one."""
        return actions

    # Models.

    @abstractmethod
    def encode(self, actions: Actions) -> Ints:
        """As an array with a row for each action."""

    def locate(self, encoded: Ints, eligible: Ints | None) -> Ints:
        """Where the encoded actions are among the scores of these offers."""
        return encoded

    @abstractmethod
    def reward_of(self, encoded: Ints, rewards: Rewards) -> Floats:
        """What a reward model predicts for the encoded actions."""

    @abstractmethod
    def expected_reward(self, marginals: Marginals, rewards: Rewards, unlogged: float) -> Floats:
        """What it expects of a policy. An action that the model lacks earns `unlogged`."""

    @abstractmethod
    def curvature(self, encoded: Ints) -> tuple[Ints | None, Floats]:
        """Some codes (None for all), and a guess at the log-likelihood's curvature in their scores."""


def _named(name: str) -> ActionSpace:
    from offpolicy.actions import space_named

    return space_named(name)
