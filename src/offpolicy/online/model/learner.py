"""Learn a reward model from each settled decision once, in bounded time and memory.

The decisions are summed into a Laplace approximation of the likelihood, so none is needed again. Several
memories hold those sums and fade at different rates. The one that has lately predicted best, before it saw
the rewards, is used. So the model forgets quickly only when tastes have changed.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.online.model import cells
from offpolicy.online.model.columns import BASELINE_COLUMN, Columns
from offpolicy.online.model.ensemble import DRAWS, Ensemble, with_mean_and_opposites
from offpolicy.online.model.examples import Descriptions, Examples
from offpolicy.online.model.likelihood import Step
from offpolicy.online.model.posterior import Evidence, Posterior, Prior
from offpolicy.online.model.rewards import RewardScale

HALF_LIVES = (1_000, 4_000, 20_000, 200_000, 5_000_000)
"""The number of decisions after which each memory gives a decision half its weight."""
MOST_DEFICIT = 12.0
"""The most log-likelihood by which a memory can trail the best, so that it can soon lead again."""
PATIENCE = 3.0
"""The log-likelihood by which a shorter memory must lead before it is used."""
LEAST_STEP_ROWS = 600
"""The fewest decisions in a step, where there are enough for several. Memories are compared at each step."""
MOST_STEPS = 6
"""The most steps in which one lot of decisions is learned."""
NEWTON_STEPS = 8
"""The most iterations that find the point at which a step's likelihood is approximated."""
LONGEST_MOVE = 2.0
"""The most that one iteration moves a decision's log-odds."""
PRIOR_ROWS = 30
"""The number of decisions that the pooled dispersion counts as, in an action's own."""
EXPLORATION = 0.35
"""The factor on the posterior's standard deviation. At 1, Thompson sampling explores more than pays."""
FRESH_EXPLORATION = 0.6
"""That factor for an action that nothing is known of."""
MOST_CELLS = 1_000_000
"""The most actions × width² in a memory."""
MOST_WIDTH = 400
"""The most columns."""
MOST_ACTIONS = 2_000
"""The most actions that have weights of their own. Those that were taken least lately lose theirs."""
MOST_SHARED_WEIGHTS = 1_600
"""The most action features × width. The action features are cut to their principal components to fit."""
IDLE_ROWS = 2_000
"""An action is withdrawn once this many decisions for each known action have passed without it."""


@dataclass(eq=False)
class Learner:
    """All that the loop has learned.

    Attributes:
        columns: The encoding of contexts.
        scale: The mapping of rewards to the model's range.
        prior: The prior.
        actions: The actions that have evidence.
        memories: The evidence, faded by each of the `HALF_LIVES`.
        deficits: The log-likelihood by which each memory's predictions trail the best one's.
        residuals: For each action, faded sums of its decisions, of their squared errors, and of the
            variances that a click with the same mean would have. Shape (actions, 3).
        last_taken: For each action, the value of `rows` when it was last taken.
        rows: The number of decisions that have been learned from.
    """

    columns: Columns
    scale: RewardScale
    prior: Prior
    actions: list[str]
    memories: list[Evidence]
    deficits: Floats
    residuals: Floats
    last_taken: Floats
    rows: int = 0

    @staticmethod
    def first(columns: Columns, scale: RewardScale) -> "Learner":
        """Return a learner that has no evidence yet."""
        nothing = Evidence(np.zeros((0, columns.width, columns.width)), np.zeros((0, columns.width)))
        memories = [nothing] * len(HALF_LIVES)
        deficits = np.zeros(len(HALF_LIVES))
        prior = Prior.first(columns.groups)
        return Learner(columns, scale, prior, [], memories, deficits, np.zeros((0, 3)), np.zeros(0))

    def record(self) -> dict[str, Any]:
        """Return the learner as the journal holds it, with one triangle of each symmetric matrix."""
        rows, columns = np.triu_indices(self.columns.width)
        return {
            "columns": asdict(self.columns),
            "scale": asdict(self.scale),
            "own": self.prior.own,
            "described": self.prior.described,
            "actions": self.actions,
            "curvature": np.array([memory.curvature[:, rows, columns] for memory in self.memories]),
            "pull": np.array([memory.pull for memory in self.memories]),
            "deficits": self.deficits,
            "residuals": self.residuals,
            "last_taken": self.last_taken,
            "rows": self.rows,
        }

    @staticmethod
    def restore(record: dict[str, Any]) -> "Learner":
        """Read a learner from the journal."""
        columns = Columns.restore(record["columns"])
        upper, lower = np.triu_indices(columns.width)
        curvature = np.zeros((*record["pull"].shape, columns.width))
        curvature[..., upper, lower] = record["curvature"]
        curvature[..., lower, upper] = record["curvature"]
        return Learner(
            columns=columns,
            scale=RewardScale(**record["scale"]),
            prior=Prior(columns.groups, record["own"], record["described"]),
            memories=list(map(Evidence, curvature, record["pull"])),
            **{name: record[name] for name in ("actions", "deficits", "residuals", "last_taken", "rows")},
        )

    # Which actions and columns the model has.

    def notice_features(self, sample: Examples, ignored: Collection[str]) -> None:
        """Give columns to the features and levels that are new in a sample of recent decisions."""
        most_width = _most_width(len({*self.actions, *sample.actions}))
        self._set_columns(self.columns.grown(sample.contexts, sample.times, most_width, ignored))

    def _set_columns(self, columns: Columns) -> None:
        """Change to more columns or fewer. Leaving a column out is the same as fixing its weight at 0."""
        width = columns.width
        added = (0, max(width - self.columns.width, 0))
        self.memories = [
            Evidence(
                np.pad(memory.curvature[:, :width, :width], [(0, 0), added, added]),
                np.pad(memory.pull[:, :width], [(0, 0), added]),
            )
            for memory in self.memories
        ]
        self.prior = self.prior.resized(columns.groups)
        self.columns = columns

    def _admit(self, taken: Sequence[str]) -> None:
        """Make room for the new ones among these actions, and drop those that have been withdrawn."""
        old_codes = {action: code for code, action in enumerate(self.actions)}
        last_taken = dict(zip(self.actions, self.last_taken.tolist(), strict=True))
        last_taken.update((action, row) for row, action in enumerate(taken, self.rows))
        oldest = self.rows - IDLE_ROWS * len(last_taken)
        latest_first = sorted(last_taken, key=last_taken.__getitem__, reverse=True)[:MOST_ACTIONS]
        self.actions = sorted(action for action in latest_first if last_taken[action] >= oldest)
        self.last_taken = np.array([last_taken[action] for action in self.actions], float)
        width = max(_most_width(len(self.actions)), self.columns.first_of_context)
        if width < self.columns.width:
            self._set_columns(self.columns.narrowed(width))
        codes = np.array([old_codes.get(action, -1) for action in self.actions])
        self.memories = [
            Evidence(_rows_or_zeros(memory.curvature, codes), _rows_or_zeros(memory.pull, codes))
            for memory in self.memories
        ]
        self.residuals = _rows_or_zeros(self.residuals, codes)

    def _features(self, actions: Sequence[str], descriptions: Descriptions | None) -> Floats:
        """Return 1 and then the features of each of these actions. One with no description gets the mean."""
        ones = np.ones((len(actions), 1))
        if descriptions is None:
            return ones
        places = {action: place for place, action in enumerate(descriptions.actions)}
        components = descriptions.components[:, : MOST_SHARED_WEIGHTS // self.columns.width - 1]
        codes = np.array([places.get(action, -1) for action in actions], int)
        return np.hstack([ones, _rows_or_zeros(components, codes)])

    # Learning.

    def learn(self, examples: Examples, descriptions: Descriptions | None) -> None:
        """Add some decisions to every memory, in a few steps."""
        self._admit(examples.actions)
        features = self._features(self.actions, descriptions)
        places = {action: place for place, action in enumerate(self.actions)}
        codes = np.array([places.get(action, -1) for action in examples.actions])
        x = self._design_matrix(examples)
        targets = self.scale(examples.rewards)
        usable = np.flatnonzero(codes >= 0)
        for rows in np.array_split(usable, np.clip(len(usable) // LEAST_STEP_ROWS, 1, MOST_STEPS)):
            self._step(Step(x[rows], codes[rows], targets[rows], examples.weights[rows]), features)
        self.rows += len(examples)

    def _design_matrix(self, examples: Examples) -> Floats:
        """Encode each decision's context, with the columns that differ by action set for the one taken."""
        x = self.columns.encode(examples.contexts, examples.times)
        x[:, BASELINE_COLUMN] = examples.baseline
        for column, name in enumerate(self.columns.per_action, BASELINE_COLUMN + 1):
            pairs = zip(examples.contexts, examples.actions, strict=True)
            sent = [{name: context.get(f"{name}.{action}")} for context, action in pairs]
            x[:, column] = self.columns.per_action_values(name, cells.numbers(sent, [name])[:, 0])
        return x

    @property
    def _chosen(self) -> int:
        """The longest memory that has lately predicted about as well as any."""
        return int(np.flatnonzero(self.deficits <= PATIENCE)[-1])

    @property
    def _dispersions(self) -> Floats:
        """The variance of each action's rewards, over that of a click with the same mean."""
        rows, errors, variances = self.residuals.T
        if self.scale.is_binary or not rows.any():
            return np.ones(len(rows))
        share = PRIOR_ROWS / rows.sum()
        own = (errors + share * errors.sum()) / (variances + share * variances.sum())
        return np.asarray(own.clip(min=1e-3))

    def _posterior(self, evidence: Evidence, features: Floats) -> Posterior:
        return Posterior(evidence.times(1 / self._dispersions), self.prior, features)

    def _step(self, step: Step, features: Floats) -> None:
        """Score each memory's predictions of some decisions, and then add those to all of them."""
        is_first = not self.residuals.any()
        predictions = [step.log_odds(self._posterior(memory, features).mean) for memory in self.memories]
        if not is_first:
            weights = step.weights / self._dispersions[step.codes]
            losses = self.deficits + [step.loss(log_odds, weights) for log_odds in predictions]
            self.deficits = (losses - losses.min()).clip(max=MOST_DEFICIT)
        fades = [0.5 ** (len(step.targets) / half_life) for half_life in HALF_LIVES]
        faded = [memory.times(fade) for memory, fade in zip(self.memories, fades, strict=True)]

        log_odds = step.flat_log_odds() if is_first else predictions[self._chosen]
        residuals = self.residuals * fades[2]
        for _ in range(NEWTON_STEPS):
            self.residuals = residuals + step.residuals(log_odds, len(self.actions))
            evidence = step.evidence(log_odds, len(self.actions))
            posterior = self._posterior(faded[self._chosen] + evidence, features)
            move = step.log_odds(posterior.mean) - log_odds
            if np.abs(move).max() < 0.1:
                break
            log_odds = log_odds + move.clip(-LONGEST_MOVE, LONGEST_MOVE)
        self.prior = posterior.better_prior()
        self.memories = [memory + evidence for memory in faded]

    # Deciding.

    def ensemble(self, descriptions: Descriptions | None, rng: np.random.Generator) -> Ensemble:
        """Draw a version of the policy, for the actions that have evidence or a description."""
        known = set(self.actions)
        untried = [action for action in descriptions.actions if action not in known] if descriptions else []
        posterior = self._posterior(self.memories[self._chosen], self._features(self.actions, descriptions))
        own, shared = posterior.deviations(DRAWS // 2, rng)
        # The factor goes from one end to the other as the action's own mean reward becomes known.
        curvature = self.memories[self._chosen].curvature[:, 0, 0] / self._dispersions
        ignorance = 1 / (1 + curvature * self.prior.own[0])
        factors = EXPLORATION + (FRESH_EXPLORATION - EXPLORATION) * ignorance
        return Ensemble(
            columns=self.columns,
            actions=self.actions,
            weights=with_mean_and_opposites(posterior.mean, factors[:, None, None] * own),
            shared=with_mean_and_opposites(posterior.shared_mean[0], EXPLORATION * shared),
            spread=FRESH_EXPLORATION * np.sqrt(self.prior.own),
            salt=int(rng.integers(1 << 31)),
            described=untried,
            components=self._features(untried, descriptions)[:, 1:].astype(np.float32),
            effects=posterior.shared_mean[1:],
        )


def _most_width(actions: int) -> int:
    """Return the most columns that a model of so many actions may have."""
    return min(int((MOST_CELLS / min(max(actions, 1), MOST_ACTIONS)) ** 0.5), MOST_WIDTH)


def _rows_or_zeros(table: Floats, codes: Ints) -> Floats:
    """Return these rows of a table, with zeros for the code -1."""
    return np.asarray(np.concatenate([table, np.zeros((1, *table.shape[1:]))])[codes])
