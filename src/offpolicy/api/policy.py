"""The public class `Policy`, and the function `load`."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path as FilePath
from typing import Any, Literal

import pyarrow as pa

from offpolicy.api import cautions, embeddings, picks, predictions, recommending
from offpolicy.api.deciding import Choice, Decider
from offpolicy.api.predictor import Predictor
from offpolicy.api.reading import Demos, LogLike, Path, as_demos, as_log
from offpolicy.api.replacing import POLICY, check_kind, check_successor
from offpolicy.data.arrays import Floats, Table
from offpolicy.data.output import whole_file
from offpolicy.errors import require
from offpolicy.options.declare import Names, names
from offpolicy.options.docstrings import documented
from offpolicy.policies import file

takes_contexts = documented(
    contexts="A path; or a pandas, Polars or Arrow table, a dict of columns or a list of dicts. It has the "
    "columns that the policy was learned with, and may have a column `eligible` with each row's eligible "
    "actions, and a column `exclude` with those that it must not get. Other columns are ignored.",
    keep="Columns of the contexts to copy into the result, such as an id.",
    action_features="A path or a table of new actions with their features, for a policy that was learned "
    "with action features.",
    force="Whether to go on, with a warning, with contexts that the policy's verdict does not cover: those "
    "without the eligible actions that it was judged among, or with a feature far off its old scale.",
)
"""A decorator that describes the parameters which the methods of `Policy` have in common."""


class Policy:
    """A rule that gives each context a probability distribution over actions.

    `learn`, `load` and `as_policy` make one. `predict` and `predict_proba` answer in pandas or NumPy, as in
    scikit-learn. `top`, `sample`, `probabilities` and `expected` give long Arrow tables, as the command
    `predict` does. `decide` is for one request at a time.

    Examples:
        >>> import pandas as pd
        >>> import offpolicy as op
        >>> policy = op.as_policy(lambda rows: (rows.age > 40).astype(int), actions=[0, 1])
        >>> customers = pd.DataFrame({"age": [23, 57]}, index=["ann", "bob"])
        >>> customers.assign(offer=policy.predict(customers))
             age  offer
        ann   23      0
        bob   57      1
    """

    def __init__(
        self,
        saved: file.StoredPolicy,
        name: str | None = None,
        own_file: FilePath | None = None,
        baseline_file: FilePath | None = None,
    ) -> None:
        self._saved = saved
        noun = "function" if saved.policy.schema.takes_frame else "policy"
        self._name = name or f"the {noun}"
        """What messages and results call it."""
        self._name_as_baseline = name or f"the other {noun}"
        """What they call it where another policy is compared with it."""
        self._file = own_file
        """The file that it was loaded from."""
        self._baseline_file = baseline_file
        """The file of the baseline that it was judged against when it was learned."""

    def __repr__(self) -> str:
        policy = self._saved.policy
        return f"Policy({self._saved.method}, {len(policy.actions):,} {policy.space.entry}s)"

    @property
    def actions(self) -> list[str]:
        """The ids of the actions that the policy knows, as text. For label sets, the labels."""
        return self._saved.policy.actions.tolist()

    @property
    def decision(self) -> str | None:
        """The decision that it got when it was learned: "ship", "keep-testing" or "do-not-ship".

        It is None if the policy had no test, or if its file is from a release that did not record it.
        """
        return None if self._saved.decision == file.UNKNOWN else self._saved.decision

    def save(self, path: Path, *, force: bool = False) -> None:
        """Write the policy to a file, which `load` reads.

        Args:
            path: The file. It is replaced whole or not at all.
            force: Whether to replace any file. Otherwise only another policy is replaced; and one that
                shipped, or that was this policy's baseline, only if this policy ships.

        Raises:
            InputError: The file may not be replaced, or the policy is a model of your own.
        """
        if not force:
            target = FilePath(path)
            check_kind(target, POLICY)
            check_successor(target, self.decision, is_baseline=target.resolve() == self._baseline_file)
        with whole_file(path) as scratch:
            file.write(self._saved, scratch)

    @takes_contexts
    def predict(  # noqa: D417
        self, contexts: Any, *, seed: int = 0, action_features: Any = None, force: bool = False
    ) -> Any:
        """Choose one action for each row, in the way in which the policy was judged.

        That is its first choice, or a repeatable draw for a policy that needs draws, as under a budget.

        Args:
            seed: The seed of any draws. A row's draw depends on the seed and on its place in the table.

        Returns:
            For a pandas table, a Series on the same index; otherwise a NumPy array. Actions are integers if
            all their ids are whole numbers, and otherwise text, so "007" stays as it is. An amount is a
            float, a set of labels is text such as "a|b", and a slate is a list.

        Raises:
            InputError: A column is missing, a cell is bad, or the verdict does not cover these contexts.

        Examples:
            >>> import offpolicy as op
            >>> policy = op.as_policy(lambda rows: (rows.age > 40).astype(int), actions=[0, 1])
            >>> policy.predict({"age": [23, 57, 35]})
            array([0, 1, 0])
        """
        chosen = self._table(contexts, picks.as_judged(self._saved, seed), (), action_features, force)
        return predictions.action_of_each_row(chosen, self._saved.policy, contexts)

    @takes_contexts
    def predict_proba(self, contexts: Any, *, action_features: Any = None, force: bool = False) -> Any:
        """Return the probability of every action in every row.

        An action that is not eligible in a row has probability 0 there. For label sets, a column is a label's
        probability of being on, so rows need not sum to 1. For slates, they are those of the top position.

        Returns:
            For a pandas table, a DataFrame on the same index with a column for each action, named as
            `predict` gives it. Otherwise a NumPy array of shape (rows, actions), whose columns are in the
            order of `actions`.

        Raises:
            InputError: The policy chooses amounts, which have a density; the result would have over 100
                million cells; an array would need a column for an action that `actions` lacks; or the
                contexts are refused as in `predict`.

        Examples:
            >>> import pandas as pd
            >>> import offpolicy as op
            >>> policy = op.as_policy(
            ...     lambda rows: [[0.6, 0.2, 0.2]] * len(rows), actions=["a", "b", "c"], probabilities=True
            ... )
            >>> policy.predict_proba(pd.DataFrame({"age": [23, 57], "eligible": ["a|b|c", "b|c"]}))
            action    a    b    c
            0       0.6  0.2  0.2
            1       0.0  0.5  0.5
        """
        require(
            not self._saved.policy.space.is_continuous,
            "predict_proba does not go with amounts, which have a density and no list of actions. Use "
            "probability(contexts, amounts) for the density, or predict(contexts).",
        )
        predictor = Predictor(self._saved, self._name, action_features=action_features, force=force)
        matrix, actions = predictor.probability_matrix(contexts)
        return predictions.labelled_matrix(matrix, actions, self._saved.policy.actions, contexts)

    @takes_contexts
    def top(  # noqa: D417
        self, contexts: Any, k: int = 1, *, keep: Names = (), action_features: Any = None, force: bool = False
    ) -> Table:
        """Rank each row's most probable actions.

        Args:
            k: How many actions each row gets. A policy for slates gives its best slate of that length.

        Returns:
            An Arrow table with the columns `row` (from 1), `action` (as text) and `probability`, and for
            slates `position`. Each row's best action comes first.

        Raises:
            InputError: The contexts are refused as in `predict`.

        Examples:
            >>> import offpolicy as op
            >>> policy = op.as_policy(
            ...     lambda rows: [[0.1, 0.6, 0.3]] * len(rows), actions=["a", "b", "c"], probabilities=True
            ... )
            >>> policy.top([{"age": 23}], k=2).select(["row", "action"]).to_pydict()
            {'row': [1, 1], 'action': ['b', 'c']}
        """
        cautions.warn_if_ranking_ignores_budget(self._saved, self._name)
        return self._table(contexts, picks.best(k), keep, action_features, force)

    @takes_contexts
    def sample(  # noqa: D417
        self,
        contexts: Any,
        seed: int | None = None,
        *,
        top: int | None = None,
        explore: float = 0.0,
        keep: Names = (),
        action_features: Any = None,
        force: bool = False,
    ) -> Table:
        """Draw one action for each row, with the propensity to log.

        Args:
            seed: The seed of the draws. By default they are fresh on every call.
            top: The length of a slate to draw for each row. A policy for slates draws one anyway.
            explore: The share of the rows that get a random eligible action, within any budget.

        Returns:
            An Arrow table with the columns `row` (from 1), `action` and `probability`, which is the
            propensity. Slates also have `position`, and each probability is given the items above.

        Raises:
            InputError: The policy cannot draw such a slate, or the contexts are refused as in `predict`.

        Examples:
            >>> import offpolicy as op
            >>> policy = op.as_policy(lambda rows: ["a"] * len(rows), actions=["a", "b"])
            >>> policy.sample([{"age": 23}], seed=0, explore=0.5).column_names
            ['row', 'action', 'probability']
        """
        return self._table(contexts, picks.drawn(seed, explore, top), keep, action_features, force)

    def decide(
        self,
        context: Mapping[str, Any] | Any,
        eligible: Any = None,
        explore: float = 0.0,
        *,
        exclude: Any = None,
        top: int | None = None,
        seed: int | None = None,
    ) -> Choice:
        """Draw an action for one context, as `sample` does but much faster. Any thread may call it.

        Args:
            context: The features by name, as a dict or as a row of a pandas table.
            eligible: The actions to choose among, as a list or as "a|b|c". By default those that the context
                lists under `eligible`, or else all.
            explore: The probability of taking a random eligible action, within any budget.
            exclude: Actions that must not be chosen, likewise. They add to any that the context lists under
                `exclude`.
            top: The length of a slate to draw. A policy for slates draws one anyway.
            seed: The seed of the draw. By default it is fresh on every call.

        Returns:
            The action, with its id as text, and the propensity to log with it.

        Raises:
            InputError: A feature is missing or bad, or `eligible` and `exclude` leave nothing to choose.

        Examples:
            >>> import offpolicy as op
            >>> policy = op.as_policy(lambda rows: ["a"] * len(rows), actions=["a", "b"])
            >>> choice = policy.decide({"age": 23})
            >>> choice.action, choice.propensity
            ('a', 1.0)
        """
        return self._decider.decide(context, eligible, exclude, explore, top, seed)

    @cached_property
    def _decider(self) -> Decider:
        return Decider(self._saved, self._name)

    @takes_contexts
    def probabilities(
        self, contexts: Any, *, keep: Names = (), action_features: Any = None, force: bool = False
    ) -> Table:
        """List each row's actions that have a probability above zero: the long form of `predict_proba`.

        Returns:
            An Arrow table with the columns `row` (from 1), `action` and `probability`. For label sets it has
            each label's probability of being on, and for amounts the density on a grid.

        Raises:
            InputError: The contexts are refused as in `predict`.
        """
        return self._table(contexts, picks.every, keep, action_features, force)

    @takes_contexts
    def expected(
        self, contexts: Any, *, keep: Names = (), action_features: Any = None, force: bool = False
    ) -> Table:
        """Predict the reward, or the loss, of each eligible action in each row, before costs.

        Returns:
            An Arrow table with the columns `row` (from 1), `action` and `expected`.

        Raises:
            InputError: The policy has no reward model, or the contexts are refused as in `predict`.
        """
        predictor = Predictor(self._reward_model, self._name, action_features=action_features, force=force)
        return pa.concat_tables(predictor.expected_rewards(contexts, names(keep)))

    @cached_property
    def _reward_model(self) -> file.StoredPolicy:
        """The policy's reward model, as a policy whose scores are the expected rewards."""
        rewards = self._saved.reward_policy(self._name)
        return file.StoredPolicy(rewards, self._saved.method, scales=self._saved.scales)

    @takes_contexts
    def probability(self, contexts: Any, actions: Any, *, action_features: Any = None) -> Floats:  # noqa: D417
        """Return the probability of one given action in each row.

        Args:
            actions: One action for each row, such as a log's column of actions.

        Returns:
            A NumPy array of shape (rows,). For an amount it holds the density, and for a slate the
            probability of that item at the top position.

        Raises:
            InputError: A column is missing, a cell is bad, or the numbers of rows and actions differ.

        Examples:
            >>> import offpolicy as op
            >>> policy = op.as_policy(lambda rows: (rows.age > 40).astype(int), actions=[0, 1])
            >>> policy.probability({"age": [23, 57]}, [1, 1])
            array([0., 1.])
        """
        predictor = Predictor(self._saved, self._name, action_features=action_features)
        return predictor.probability_of(contexts, actions)

    def _table(
        self, contexts: Any, pick: picks.Pick, keep: Names, action_features: Any, force: bool
    ) -> Table:
        """Return the picked actions of all the contexts as one table."""
        predictor = Predictor(self._saved, self._name, action_features=action_features, force=force)
        return pa.concat_tables(predictor.tables(contexts, pick, names(keep)))

    def recommend(self, demos: Demos | Any, k: int = recommending.USUAL_LENGTH) -> Table:
        """List the best next items for each sequence or basket, by an embedding policy.

        One item is enough. Items that the policy has never met are passed over, and a sequence with no other
        gets its general favourites. Where its demos hardly ever repeated an item, neither does it.

        Args:
            demos: The sequences or baskets so far, as `Demos` or anything that `read_demos` takes.
            k: How many items each gets. It gets fewer only if no more are left.

        Returns:
            An Arrow table with the columns `sequence`, `rank` (from 1), `action` and `probability`. A
            sequence has its id as text, or else its line or its place in the list, from 1.

        Raises:
            InputError: The policy is not an embedding.

        Examples:
            >>> import offpolicy as op
            >>> policy = op.learn(demos=[["intro", "verse", "chorus", "outro"]] * 50).policy
            >>> policy.recommend([["intro", "verse"]], k=1).select(["sequence", "action"]).to_pylist()
            [{'sequence': '1', 'action': 'chorus'}]
        """
        predictor = Predictor(self._saved, self._name)
        return pa.concat_tables(recommending.recommendations(predictor, as_demos(demos)._interactions, k))

    def similar(self, item: Any, k: int = recommending.USUAL_LENGTH) -> Table:
        """List the items that are most like one item, by an embedding policy. Popularity plays no part.

        Args:
            item: The item's id.
            k: How many other items to list.

        Returns:
            An Arrow table with the columns `action` and `similarity`, a cosine from -1 to 1. The most alike
            comes first.

        Raises:
            InputError: The policy is not an embedding, or has never met the item.
        """
        return embeddings.similar(self._saved.policy, item, k)

    def stream(
        self, item: str, n: int = 20, seed: int = 0, *, context: Mapping[str, Any] | None = None
    ) -> list[str]:
        """Draw a sequence of items from an embedding policy, each given those before it.

        No item comes twice while others are left to choose.

        Args:
            item: The id of the item to start from. It is not part of the result.
            n: How many items to draw.
            seed: The seed of the draws.
            context: The user's features by name, and under `history` the items before `item`.

        Returns:
            The ids of the items, in order.

        Raises:
            InputError: The policy is not an embedding.
        """
        return embeddings.stream(self._saved, self._name, item, n, seed, context or {})

    def vectors(self, domain: Literal["log", "demos"] | None = None) -> dict[str, Floats]:
        """Return the item vectors of an embedding policy.

        Args:
            domain: Which of an item's two vectors to give: that fitted to the "log", or to the "demos". By
                default the log's, if there was a log.

        Returns:
            Each item's vector, by its id.

        Raises:
            InputError: The policy is not an embedding, or has no vectors for that domain.
        """
        return embeddings.vectors(self._saved.policy, domain)

    def log_likelihood(self, log: LogLike | Demos) -> float:
        """Measure how well an embedding policy's model fits a log or demos.

        These are eq. 1 and 3 of the paper on collective noise-contrastive estimation, over all items and at
        temperature 1. A reward counts as +1 if it is above the mean of the log that the policy learned from,
        and otherwise as -1. A policy that holds no such mean uses this log's.

        Args:
            log: `Demos`; or a log with an item column, as a `Log` or as anything that `read_log` takes.

        Returns:
            The mean of log P(action, reward | item) over a log, or of log P(action | item) over demos.

        Raises:
            InputError: The policy is not an embedding, or the log lacks the item or a feature.
        """
        scorer = embeddings.scorer_of(self._saved.policy, "log_likelihood")
        if isinstance(log, Demos):
            return embeddings.log_likelihood_of_demos(scorer, log)
        return embeddings.log_likelihood_of_log(self._saved.policy, scorer, as_log(log))


def load(path: Path) -> Policy:
    """Read a policy from its file. Nothing in the file is unpickled or run.

    Args:
        path: A file that `Policy.save` or the command `learn` wrote, in this release or an earlier one.

    Returns:
        The policy.

    Raises:
        InputError: The file is missing or damaged, is no policy, or is from a later release.

    Examples:
        >>> import numpy as np
        >>> import offpolicy as op
        >>> rng = np.random.default_rng(0)  # a simulated A/B test, in which mail works better
        >>> action = rng.choice(["mail", "call"], 2000)
        >>> reward = rng.binomial(1, np.where(action == "mail", 0.6, 0.2))
        >>> log = {"action": action, "reward": reward, "propensity": [0.5] * 2000}
        >>> op.learn(log, method="rules").policy.save("mail.policy")
        >>> op.load("mail.policy").decide({}).action
        'mail'
    """
    return Policy(file.read(FilePath(path), str(path)), str(path), own_file=FilePath(path).resolve())
