"""Train an embedding with steps that shrink as it settles, from scratch or from an earlier state.

Steps shrink by raising Adagrad's sums, and not by lowering the rate. So an item that comes in later still
takes long steps, while the settled ones around it hardly move.
"""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.workers import Progress
from offpolicy.learning.embeddings import packing
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES
from offpolicy.learning.embeddings.pairs import HeldPairs, Pairs
from offpolicy.learning.embeddings.sampling import AliasSampler
from offpolicy.learning.embeddings.trainer import EmbeddingConfig, Trainer
from offpolicy.learning.items.nce_demos import LEAST_GAIN
from offpolicy.learning.results import CurvePoint
from offpolicy.models.scoring.embedding import EmbeddingTables

RATE = 0.2
"""Adagrad's learning rate."""
FROZEN = 1e12
"""A sum of squares at which a row no longer moves."""
COOLING = 0.6
"""The factor on the steps each time that they are shrunk."""
COOLING_GAIN = 0.05
"""The steps are shrunk after every round that gains fewer nats than this."""
COOLING_ROUNDS = 4
"""They are also shrunk before each of so many last rounds."""
PATIENCE = 2
"""The number of rounds without progress after which training stops."""
HOPELESS_GAPS = (0.25, 0.05)
"""A run is given up if it trails another by so many nats: after the first round, and after any later one."""
ROUND_PAIRS = 5_000
"""A round is one epoch, or as many as it takes to train on this many pairs."""
MOST_ROUND_EPOCHS = 8
"""The most epochs in a round, however few the pairs."""
BUDGET_PAIRS = 7_000_000
"""The budget of pairs over all rounds."""
BUDGET_PER_ITEM = 25
"""The budget for each item, if that is more. The rare items of a large catalogue need several steps each."""
ROUND_RANGE = (3, 20)
"""The bounds on the number of rounds."""


@dataclass(frozen=True)
class Checkpoint:
    """All that is needed to go on training an embedding.

    Attributes:
        tables: The model.
        noise: The count of each item, by which the negatives were drawn.
        squares: Adagrad's sums of squares, with shape (tables, items).
    """

    tables: EmbeddingTables
    noise: Floats
    squares: Floats


class AnnealedTrainer(Trainer):
    """A trainer of one domain whose steps can be shrunk, and whose state can be saved and restored.

    Args:
        pairs: The pairs to train on.
        noise: The count of each item, by which negatives are drawn.
        config: The hyperparameters.
        is_unordered: Whether a context is a basket. Its items then share one table and count alike.
        start: The state to go on from, whose items are the first. What no item owns then stays as it is.
        rng: The source of all randomness.
        threads: The most threads to use.
    """

    def __init__(
        self,
        pairs: Pairs,
        noise: Floats,
        config: EmbeddingConfig,
        is_unordered: bool,
        start: Checkpoint | None,
        rng: np.random.Generator,
        threads: int,
    ) -> None:
        super().__init__(len(noise), [pairs], config, rng, threads)
        self.shape = self.shape._replace(rate=RATE)
        self.noise = noise
        self.noise_samplers = [AliasSampler(noise)]
        self._squares = self.rows[:, self.shape.extras_start + SQUARES].reshape(-1, self.size)
        if is_unordered:
            self._make_unordered()
        if start is not None:
            self._restore(start)
        self._initial_squares = self._squares.copy()
        self._frozen_items: Ints = np.zeros(0, int)

    def _make_unordered(self) -> None:
        """Make the context the sum of its items' vectors, with gains that start at 1 / √(their number)."""
        memory = self.shape.memory
        vectors = slice(self.shape.extras_start)
        self.shape = self.shape._replace(earlier_start=self.shape.context_start)
        self.distances[:memory, vectors] = 1
        self.distances[:memory, self.shape.extras_start + SQUARES] = FROZEN
        self.distances[memory:, vectors] = np.sqrt((memory + 1) / np.arange(1, memory + 1))[:, None] - 1

    def _restore(self, start: Checkpoint) -> None:
        """Copy an earlier state into the rows of its items. Their biases follow any change in the noise."""
        shape = self.shape
        tables = start.tables
        count = len(start.noise)
        vectors = slice(self.config.dim)
        bias_column = shape.extras_start + BIAS
        self.rows[shape.context_start : shape.context_start + count, vectors] = tables.context[:count]
        self.rows[:count, vectors] = tables.action[:count]
        self.rows[:count, bias_column] = tables.bias[:count] - np.log(start.noise / start.noise.sum())
        self._squares[:, :count] = start.squares
        self.repeats[:2] = tables.repeat, FROZEN
        if tables.earlier is None or tables.gains is None:
            return
        self.rows[shape.earlier_start : shape.earlier_start + count, vectors] = tables.earlier[:count]
        self.distances[: shape.memory, vectors] = tables.distances
        self.distances[: shape.memory, bias_column] = tables.repeats
        self.distances[shape.memory :, vectors] = tables.gains - 1
        self.distances[:, shape.extras_start + SQUARES] = FROZEN

    def switch_to(self, pairs: Pairs) -> None:
        """Train on these pairs from now on."""
        memory = self.config.memory
        self.domains = [pairs]
        self.packed = [packing.pack(pairs, packing.shuffled_order(pairs, memory, self.rng), memory, self.rng)]
        self.block_counts = [len(self.packed[0].items) // BLOCK]

    def freeze(self, items: Ints) -> None:
        """Keep the rows of these items as they are, also under the penalty."""
        self._frozen_items = items
        self._squares[:, items] = FROZEN

    def cool(self) -> None:
        """Shrink the steps of each row, as far as it has been trained since the start."""
        self._squares += (self._squares - self._initial_squares) * np.float32(COOLING**-2 - 1)
        self.distances[:, self.shape.extras_start + SQUARES] *= COOLING**-2

    def checkpoint(self) -> Checkpoint:
        """Return a copy of the state."""
        tables = self.tables()
        if self.shape.memory and self.shape.earlier_start == self.shape.context_start:
            tables = replace(tables, earlier=tables.context)
        squares = self._squares.copy()
        squares[:, self._frozen_items] = self._initial_squares[:, self._frozen_items]
        return Checkpoint(tables, self.noise, squares)


@dataclass(frozen=True)
class Annealed:
    """An embedding at its best round.

    Attributes:
        checkpoint: Its state then.
        epochs: The number of epochs up to then.
        curve: The held-out log-likelihood after every round that was run. It is empty if nothing was held.
    """

    checkpoint: Checkpoint
    epochs: int
    curve: list[CurvePoint]

    @property
    def fit(self) -> float:
        """The held-out log-likelihood of `checkpoint`."""
        return next(point.validation_fit for point in self.curve if point.epoch == self.epochs)


def _round_ends(trainer: AnnealedTrainer) -> list[int]:
    """Return the number of epochs trained by the end of each round, as far as the budget goes."""
    pair_count = len(trainer.domains[0])
    epochs_per_round = min(-(-ROUND_PAIRS // pair_count), MOST_ROUND_EPOCHS)
    budget = max(BUDGET_PAIRS, BUDGET_PER_ITEM * trainer.size)
    rounds = int(np.clip(round(budget / (pair_count * epochs_per_round)), *ROUND_RANGE))
    most_epochs = trainer.config.epochs or rounds * epochs_per_round
    return [*range(epochs_per_round, most_epochs, epochs_per_round), most_epochs]


def anneal(
    trainer: AnnealedTrainer, held: HeldPairs | None, to_beat: list[CurvePoint], progress: Progress
) -> Annealed:
    """Train until the held-out likelihood settles or the budget is spent; or else for the configured epochs.

    Args:
        trainer: The embedding to train.
        held: The validation pairs. With None, the whole budget is spent.
        to_beat: The curve of the best other settings so far, if any.
        progress: A function that is told of each round as it begins.
    """
    round_ends = _round_ends(trainer)
    rival_fits = {point.epoch: point.validation_fit for point in to_beat}
    curve: list[CurvePoint] = []
    best: Annealed | None = None
    idle_rounds = 0
    gain = np.inf
    for index, (done, end) in enumerate(zip([0, *round_ends], round_ends, strict=False)):
        progress(f"Embedding the demos: epoch {end} of at most {round_ends[-1]}")
        if index and (gain < COOLING_GAIN or len(round_ends) - index <= COOLING_ROUNDS):
            trainer.cool()
        for _ in range(done, end):
            trainer.epoch()
        if held is None:
            continue
        fit = held.fit(trainer.tables(is_kept=False))
        gain = np.inf if best is None else fit - best.fit
        curve.append(CurvePoint(end, fit))
        if gain > 0 or trainer.config.epochs:
            best = None  # its memory is freed before the next is taken
            best = Annealed(trainer.checkpoint(), end, curve)
        idle_rounds = idle_rounds + 1 if gain < LEAST_GAIN else 0
        has_settled = idle_rounds >= PATIENCE and not trainer.config.epochs
        if has_settled or fit < rival_fits.get(end, -np.inf) - HOPELESS_GAPS[min(index, 1)]:
            break
    return best or Annealed(trainer.checkpoint(), round_ends[-1], curve)
