"""The model of `nce-reward`: a logistic or linear regression of the reward, built on the demos' embedding.

Eq. 2 of Zhang, Paquet and Hofmann explains which pairs were played as well as which were liked, and so
confuses exposure with reward. Here only P(r | i, j) is fitted, for the current item i and the action j:

    z = c + b[i] + b'[j] + ρ·[i = j] + Σ a·cos(i, j) + what free vectors add to the demos' cosine

The sum is over the views of `views.py`, and the part up to there is the base model. The demos' vectors come
from NCE and are held fixed; the free vectors of `free_vectors.py` are tied to them by eq. 16's λ₂. `terms.py`
has what the history, the user's features and the items' descriptions may add.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Matrix, sigmoid
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.learning.embeddings.reward.assembly import Assembly, Block
from offpolicy.learning.embeddings.reward.free_vectors import FreeVectors
from offpolicy.learning.embeddings.reward.terms import BilinearDesign, RewardTerm, pair_dots
from offpolicy.learning.embeddings.reward.views import View
from offpolicy.models.fitting.losses import logistic_loss
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.scoring.embedding import Queries

INTERCEPT = 0
"""The index of the weight c."""
REPEAT = 1
"""The index of the weight ρ."""
FIRST_COSINE = 2
"""The index of the first view's weight a, with which the views' weights begin."""
WEIGHTS_PER_VIEW = 4
"""The number of a view's weights: on the cosine, on knowing both items, on knowing j, on j's popularity."""
INTERCEPT_PENALTY = 1e-6
"""The L2 penalty on the intercept, which only keeps it finite."""
SHARED_PENALTY = 0.1
"""The L2 penalty on the few other weights that all items share. It hardly holds them."""
CONTEXT_PENALTY_FACTOR = 3
"""The ratio of the penalty on b[i] to that on b'[j]. The current item tells less than the action."""
INITIAL_SPREAD = 0.05
"""The standard deviation of the free vectors' first offsets. At zero their product has no gradient."""
STEPS = 60
"""The most iterations of L-BFGS in one fit."""
LOGISTIC_CURVATURE = 0.2
"""The typical variance of a hit or miss, which is the logistic loss's curvature."""


@dataclass(frozen=True)
class PairRewards:
    """The rows that a reward model is fitted to, sorted by their current item.

    Attributes:
        queries: Each row's context.
        action: The code of each row's action.
        weight: Each row's weight, where an average logged row counts 1.
        target: Each row's reward, on the scale that the model predicts.
    """

    queries: Queries
    action: Ints
    weight: Floats
    target: Floats

    @staticmethod
    def of(item: Ints, action: Ints, target: Floats, weight: Floats, size: int) -> "PairRewards":
        """Merge the rows of each distinct pair among `size` items, into a total weight and a mean reward."""
        keys, pair_of_row = np.unique(item.astype(np.int64) * size + action, return_inverse=True)
        pair_item, pair_action = np.divmod(keys, size)
        pair_weight = np.bincount(pair_of_row, weight)
        return PairRewards(
            queries=Queries(pair_item),
            action=pair_action,
            weight=pair_weight / weight.mean(),
            target=np.bincount(pair_of_row, weight * target) / pair_weight,
        )

    @staticmethod
    def of_each(queries: Queries, action: Ints, target: Floats, weight: Floats) -> "PairRewards":
        """Keep every row apart, for a model that looks at more than the pair."""
        order = np.argsort(queries.item, kind="stable")
        return PairRewards(
            queries=queries[order],
            action=action[order],
            weight=weight[order] / weight.mean(),
            target=target[order],
        )


@dataclass(frozen=True)
class Penalties:
    """The L2 penalties of a reward model, on the scale of the summed loss.

    Attributes:
        bias: The penalty on each action's main effect.
        tie: The penalty on the free vectors' distance from the demos'. With None there are no free vectors.
        memory: The number of earlier items that get free vectors too.
    """

    bias: float
    tie: float | None = None
    memory: int = 0


@dataclass(frozen=True)
class _AddedTerm:
    """A term with its design on the fitted rows, its L2 penalty, and the curvature in each of its weights."""

    term: RewardTerm
    design: BilinearDesign
    l2: float
    curvature: Floats


def _one_hot(columns: Ints) -> Matrix:
    """Return a sparse matrix with a 1 in each row, in these columns."""
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)))


def _shared_columns(item: Ints, action: Ints, views: Sequence[View]) -> Floats:
    """Return what the weights that all items share multiply, with shape (rows, those weights)."""
    columns = [np.ones(len(item)), item == action]
    for view in views:
        columns += [
            pair_dots(view.vectors, view.vectors, item, action),
            view.known[item] & view.known[action],
            view.known[action],
            view.popularity[action],
        ]
    return np.column_stack(columns)


class RewardFit:
    """The problem of fitting a reward model to some rows.

    The weights are one flat array: those that all items share, b for each current item in the rows, b' for
    each action in them, and then each added term's.

    Args:
        seen: The rows.
        views: The item similarities to use. If the demos' is among them, it comes first.
        size: The number of items.
        binary: Whether the loss is logistic. Otherwise it is half the squared error.

    Attributes:
        loss_curvature: The typical second derivative of a row's loss in its score.
    """

    def __init__(self, seen: PairRewards, views: Sequence[View], size: int, binary: bool) -> None:
        self.seen = seen
        self.views = views
        self.size = size
        self.binary = binary
        self.loss_curvature = LOGISTIC_CURVATURE if binary else 1

        shared = _shared_columns(seen.queries.item, seen.action, views)
        self._items, item_columns = np.unique(seen.queries.item, return_inverse=True)
        self._actions, action_columns = np.unique(seen.action, return_inverse=True)
        self._items_start = shared.shape[1]
        self._actions_start = self._items_start + len(self._items)
        parts = [sparse.csr_array(shared), _one_hot(item_columns), _one_hot(action_columns)]
        self._base_design = sparse.hstack(parts, format="csr")
        self._base_curvature = (self._base_design * self._base_design).T @ seen.weight * self.loss_curvature
        self._added: list[_AddedTerm] = []

    def with_term(self, term: RewardTerm, l2: float) -> "RewardFit":
        """Return a copy with one more term, whose weights come last and have this L2 penalty."""
        design = term.design(self.seen.queries, self.seen.action)
        curvature = design.squares(self.seen.weight * self.loss_curvature).ravel()
        wider = copy(self)
        wider._added = [*self._added, _AddedTerm(term, design, l2, curvature)]
        return wider

    def _curvatures(self) -> list[Floats]:
        """Return the summed loss's typical curvature in the base model's weights, and then in each term's."""
        return [self._base_curvature, *(added.curvature for added in self._added)]

    def _split(self, weights: Floats) -> list[Floats]:
        """Split the weights into the base model's, and then each term's."""
        sizes = [len(curvature) for curvature in self._curvatures()]
        return np.split(weights, np.cumsum(sizes)[:-1])

    def scores(self, weights: Floats) -> Floats:
        """Return each row's score z, without free vectors."""
        base_weights, *term_weights = self._split(weights)
        scores = np.asarray(self._base_design @ base_weights)
        for added, part in zip(self._added, term_weights, strict=True):
            scores = scores + added.design.scores(part + added.term.usual_weight)
        return scores

    def loss_and_residuals(self, scores: Floats) -> tuple[float, Floats]:
        """Return the summed loss, and its gradient in the scores, which is each row's weighted residual."""
        target = self.seen.target
        weight = self.seen.weight
        if self.binary:
            return float(weight @ logistic_loss(scores, target)), weight * (sigmoid(scores) - target)
        return float(weight @ (scores - target) ** 2) / 2, weight * (scores - target)

    def _gradient(self, residuals: Floats) -> Floats:
        """Return the summed loss's gradient in the weights."""
        by_term = [added.design.gradient(residuals).ravel() for added in self._added]
        return np.concatenate([self._base_design.T @ residuals, *by_term])

    def _l2(self, bias_penalty: float) -> Floats:
        """Return the L2 penalty on each weight, given that on an action's main effect."""
        base = np.full(self._base_design.shape[1], bias_penalty)
        base[: self._items_start] = SHARED_PENALTY
        base[INTERCEPT] = INTERCEPT_PENALTY
        base[self._items_start : self._actions_start] *= CONTEXT_PENALTY_FACTOR
        by_term = [np.full(len(added.curvature), added.l2) for added in self._added]
        return np.concatenate([base, *by_term])

    def fit_with_fixed_vectors(self, bias: float, start: Floats | None = None) -> Floats:
        """Fit the weights with every item vector held fixed, which is a convex problem.

        Args:
            bias: The L2 penalty on each action's main effect.
            start: Weights to start from. Any that it lacks at the end start at zero.
        """

        def loss(weights: Floats) -> tuple[float, Floats]:
            value, residuals = self.loss_and_residuals(self.scores(weights))
            return value, self._gradient(residuals)

        l2 = self._l2(bias)
        start = np.zeros(len(l2)) if start is None else np.pad(start, (0, len(l2) - len(start)))
        return minimise(loss, start, l2, np.concatenate(self._curvatures()), steps=STEPS)

    def fit(
        self, weights: Floats, penalties: Penalties, dim: int, tied: bool, rng: np.random.Generator
    ) -> Assembly:
        """Return the finished model, after fitting free vectors if `penalties` has a tie for them.

        Args:
            weights: The best weights with the vectors held fixed.
            penalties: The L2 penalties.
            dim: The length of the free vectors where they are not tied to the demos'.
            tied: Whether the first view is the demos', from which the free vectors then start.
            rng: The source of their first offsets.
        """
        if penalties.tie is None:
            return self.assembled(weights)
        # The anchors are scaled so that their products are the cosine's present part of the score.
        cosine_weight = max(weights[FIRST_COSINE], 0) if tied else 0
        if cosine_weight:
            anchor = lazy.scaled(self.views[0].vectors, np.float32(np.sqrt(cosine_weight)))
        else:
            anchor = lazy.zeros(self.size + 1, dim)
        seen = self.seen
        queries = seen.queries.within(penalties.memory)
        free = FreeVectors(queries, seen.action, seen.weight, anchor, with_history=penalties.memory > 0)
        weights, offsets = self._fit_jointly(weights, free, penalties.bias, float(penalties.tie), rng)
        if cosine_weight:
            weights[FIRST_COSINE] -= cosine_weight  # the free vectors' block holds this much already
        return self.assembled(weights, free.block(offsets))

    def _fit_jointly(
        self, weights: Floats, free: FreeVectors, bias_penalty: float, tie: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Fit the weights, from these, together with the free vectors' offsets, and return both."""
        count = len(weights)

        def loss(point: Floats) -> tuple[float, Floats]:
            scores, backward = free.forward(point[count:], self.scores(point[:count]))
            value, residuals = self.loss_and_residuals(scores)
            return value, np.concatenate([self._gradient(residuals), backward(residuals)])

        offset_penalties = free.penalties(tie)
        start = np.concatenate([weights, rng.normal(0, INITIAL_SPREAD, len(offset_penalties))])
        l2 = np.concatenate([self._l2(bias_penalty), offset_penalties])
        curvature = np.concatenate([*self._curvatures(), free.curvature(self.loss_curvature)])
        best = minimise(loss, start, l2, curvature, steps=STEPS, tolerance=1e-5)
        return best[:count], best[count:]

    def assembled(self, weights: Floats, free_block: Block | None = None) -> Assembly:
        """Write the model with these weights, and any free vectors, into the parts of an embedding."""
        base, *term_weights = self._split(weights)
        model = Assembly(
            bias=np.zeros(self.size + 1),
            repeat=float(base[REPEAT]),
            level=np.full(self.size + 1, base[INTERCEPT]),
        )
        model.level[self._items] += base[self._items_start : self._actions_start]
        model.bias[self._actions] += base[self._actions_start :]
        if free_block:
            model.blocks.append(free_block)
        by_view = base[FIRST_COSINE : self._items_start].reshape(-1, WEIGHTS_PER_VIEW)
        for view, (cosine, both_known, action_known, popularity) in zip(self.views, by_view, strict=True):
            model.blocks += [
                Block(action=view.vectors, context=lazy.scaled(view.vectors, cosine)),
                Block(action=view.known[:, None], context=np.where(view.known, both_known, 0)[:, None]),
            ]
            model.bias += np.where(view.known, action_known, 0) + popularity * view.popularity
        for added, part in zip(self._added, term_weights, strict=True):
            added.term.add_to(model, part.reshape(added.design.shape) + added.term.usual_weight)
        return model
