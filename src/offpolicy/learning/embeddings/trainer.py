"""Run the epochs of collective NCE: steps on the demos and on the log, mixed by the task weight α.

The kernel gives every pair the same weight, so the weights of Zhang, Paquet and Hofmann's eqs. 10 to 12 are
made by sampling. The log gets a share α of the steps and the demos the rest. Under objective 2, the log's
pairs are drawn in proportion to r / P_D. On average an epoch then follows the gradient of eq. 6, or of eq. 9
with the rewards scaled so that r / P_D has a mean of 1. `objectives.py` states both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.workers import Progress, Threads
from offpolicy.learning.embeddings import packing
from offpolicy.learning.embeddings.kernel import step as kernel
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, TOUCHED, Shape
from offpolicy.learning.embeddings.kernel.vectors import LANES, aligned, round_up
from offpolicy.learning.embeddings.objectives import task_weights
from offpolicy.learning.embeddings.pairs import HeldPairs, Pairs
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.learning.embeddings.sampling import AliasSampler
from offpolicy.learning.results import CurvePoint
from offpolicy.models.scoring.embedding import MANY_ITEMS, EmbeddingTables

RATE = 0.3
"""Adagrad's learning rate."""
INITIAL_SQUARES = 0.1
"""The start of Adagrad's sums. A row's first step is then about its gradient, which suited every catalogue
tried."""
INITIAL_SPREAD = 0.5
"""The side of the cube from which a vector is drawn, in units of 1 / √dim. Scores then start near the
biases."""
INITIAL_DISTANCE_WEIGHT = 0.3
"""The weight that an earlier item's vector starts with, at every distance."""
INITIAL_DISTANCE_SQUARES = 100.0
"""The start of Adagrad's sums for those weights. Every pair moves them, so their first steps must be
short."""
ROWS_AT_ONCE = 1 << 16
"""The number of rows that are initialised together, which bounds the temporary memory."""
THREADED_ITEMS = 50_000
"""The smallest catalogue that uses threads. Below it, cores fight over the same rows and one is faster."""
EPOCH_RANGE = (3, 60)
"""The bounds on the budget of epochs, where their number is not given."""
MOST_PAIRS = 150_000_000
"""The budget of pairs over all epochs, within those bounds."""
LEAST_GAIN = 1e-3
"""The least rise in the validation log-likelihood, in nats, that counts as progress."""
PATIENCE = 3
"""The number of epochs without progress after which training stops."""
NEGATIVES_AT_ONCE = 1 << 17
"""The number of negatives that are drawn together. So many stay in a core's cache until they are used."""
LEAST_CHUNKS = 16
"""The least number of chunks of an epoch for each thread, so that the threads end at about the same time."""


@dataclass(frozen=True)
class EmbeddingConfig:
    """The hyperparameters of an embedding.

    Attributes:
        dim: The length of an item's vector.
        negatives: The number k of noise items that each pair is contrasted with.
        alpha: The weight α of the log in eqs. 6 and 9. The demos get 1 - α.
        l2: Eq. 16's λ₁, the L2 penalty on vectors and biases.
        tie: Eq. 16's λ₂, the penalty on the distance between an item's vectors in the two domains.
        nce_loss: The sampled objective: "ranking", or "binary" for the paper's eq. 14.
        tables: "separate" gives an item one vector as a context and another as an action. "shared" gives it
            one for both, as in the paper.
        epochs: The number of epochs, or None to stop early by the validation likelihood.
        memory: The most earlier items that a context includes, besides the current one.
    """

    dim: int = 32
    negatives: int = 30
    alpha: float = 1.0
    l2: float = 0.0
    tie: float = 0.0
    nce_loss: str = "ranking"
    tables: str = "separate"
    epochs: int | None = None
    memory: int = 0


class Trainer:
    """An embedding in training, which starts at random. `kernel/layout.py` describes its arrays.

    Args:
        size: The number of items.
        domains: The pairs of one domain, or of the demos and then the log. The policy is for the last.
        config: The hyperparameters.
        rng: The source of all randomness.
        threads: The most threads to use. They update the state without locks.

    Attributes:
        shape: The sizes and settings that the kernel needs.
        state: The items' rows, flattened.
        rows: A view of `state` with shape (rows, stride).
        distances: The rows for the history's distances and lengths, with shape (2 · memory, stride).
        repeats: Each domain's term for repeating the current item, and its sum of squared gradients.
        noise_samplers: Each domain's sampler of negatives.
        pair_samplers: Each domain's sampler of pairs, or None where its pairs have no weights.
        block_counts: The number of blocks that each domain gets in an epoch.
        packed: Each domain's pairs, as the kernel takes them.
    """

    def __init__(
        self,
        size: int,
        domains: Sequence[Pairs],
        config: EmbeddingConfig,
        rng: np.random.Generator,
        threads: int,
    ) -> None:
        self.size = size
        self.domains = domains
        self.config = config
        self.rng = rng
        self.threads = Threads(threads if size >= THREADED_ITEMS else 1)

        context_rows = size if config.tables == "separate" else 0
        earlier_rows = size if config.memory else 0
        self.shape = Shape(
            width=round_up(config.dim, LANES),
            domains=len(domains),
            context_start=context_rows,
            binary=config.nce_loss == "binary",
            rate=RATE,
            l2=float(config.l2),
            tie=float(config.tie),
            square_scale=1 / config.dim,
            memory=config.memory,
            earlier_start=size + context_rows,
        )
        self.state = self._initial_state(size + context_rows + earlier_rows)
        self.rows = self.state.reshape(-1, self.shape.stride)
        self.distances = self._initial_distances()
        self.repeats = self._initial_repeats()

        self.noise_samplers = [
            AliasSampler(pairs.exposure.counts if pairs.exposure else pairs.smoothed_action_counts(size))
            for pairs in domains
        ]
        self.pair_samplers = [
            None if pairs.weight is None else AliasSampler(pairs.weight) for pairs in domains
        ]
        shares = (1.0,) if len(domains) == 1 else task_weights(config.alpha)
        pair_count = sum(map(len, domains))
        self.block_counts = [max(int(np.ceil(share * pair_count / BLOCK)), 1) for share in shares]
        self.packed = [
            packing.pack(pairs, packing.shuffled_order(pairs, config.memory, rng), config.memory, rng)
            for pairs in domains
        ]

    def _vector_columns(self, domain: int) -> slice:
        """Return the columns of a row that hold its vector in this domain, without the padding."""
        start = domain * self.shape.width
        return slice(start, start + self.config.dim)

    def _initial_state(self, row_count: int) -> Floats:
        """Return rows with small random vectors, which are the same in both domains, and biases of zero."""
        dim = self.config.dim
        state = aligned(row_count * self.shape.stride)
        rows = state.reshape(-1, self.shape.stride)
        for start in range(0, row_count, ROWS_AT_ONCE):
            part = rows[start : start + ROWS_AT_ONCE]
            vectors = (self.rng.random((len(part), dim), np.float32) - 0.5) * (INITIAL_SPREAD / np.sqrt(dim))
            for domain in range(len(self.domains)):
                part[:, self._vector_columns(domain)] = vectors
        rows[:, self.shape.extras_start + SQUARES] = INITIAL_SQUARES
        return state

    def _initial_distances(self) -> Floats:
        """Return rows that weigh every distance alike, with no repeat terms and gains of 1."""
        shape = self.shape
        distances = np.zeros((2 * shape.memory, shape.stride), np.float32)
        distances[: shape.memory, : shape.extras_start] = INITIAL_DISTANCE_WEIGHT
        distances[:, shape.extras_start + SQUARES] = INITIAL_DISTANCE_SQUARES
        return distances

    def _initial_repeats(self) -> Floats:
        """Return repeat terms that start from the exposure's, or from 0, each with a sum of squares of 1."""
        repeats = np.array([0, 1, 0, 1], np.float32)
        for domain, pairs in enumerate(self.domains):
            if pairs.exposure:
                repeats[2 * domain] = pairs.exposure.repeat
        return repeats

    def epoch(self) -> None:
        """Train on as many pairs as all the domains hold together."""
        self._resample_weighted_pairs()
        pairs = packing.concatenate(self.packed)
        starts = self._shuffled_block_starts()
        second_domain_start = len(self.packed[0].items)
        chunk_size = self._chunk_size(len(starts))
        chunk_starts = iter(range(0, len(starts), chunk_size))  # shared, so no thread waits for a slower one

        def run_thread(rng: np.random.Generator) -> tuple[Floats, Floats]:
            """Train on chunks until none is left, and return this thread's repeat terms and distances.

            Every step changes those two, so each thread has a copy of them.
            """
            repeats = _unshared_copy(self.repeats)
            distances = _unshared_copy(self.distances)
            work = kernel.allocate(self.shape, self.config.negatives)
            for chunk_start in chunk_starts:
                chunk = starts[chunk_start : chunk_start + chunk_size]
                domains = (chunk >= second_domain_start).astype(np.int8)
                noise = self._draw_negatives(domains, rng)
                clock = (chunk_start + 1 + np.arange(len(chunk))).astype(np.float32)
                kernel.train(
                    self.state, repeats, distances, pairs, chunk, domains, noise, clock, self.shape, work
                )
            return repeats, distances

        copies = self.threads.map(run_thread, self.rng.spawn(self.threads.count))
        thread_repeats, thread_distances = zip(*copies, strict=True)
        self.repeats = np.mean(thread_repeats, axis=0)
        self.distances = np.mean(thread_distances, axis=0).reshape(self.distances.shape)
        for rows in (self.rows, self.distances):  # the clock starts again, so that a float32 can count it
            rows[:, self.shape.extras_start + TOUCHED] -= len(starts)

    def _resample_weighted_pairs(self) -> None:
        """Draw an epoch's pairs afresh in each domain that has weights. This is eq. 12's factor r / P_D."""
        for domain, sampler in enumerate(self.pair_samplers):
            if sampler is not None:
                order = sampler.draw(self.block_counts[domain] * BLOCK, self.rng)
                self.packed[domain] = packing.pack(self.domains[domain], order, self.config.memory, self.rng)

    def _shuffled_block_starts(self) -> Ints:
        """Return the first pair of each of an epoch's blocks, as an index into the domains' joined pairs.

        A domain's blocks are repeated or left out to give it its share: the α or 1 - α of eqs. 10 to 12.
        """
        by_domain = []
        domain_start = 0
        for packed, count in zip(self.packed, self.block_counts, strict=True):
            blocks = np.resize(self.rng.permutation(len(packed.items) // BLOCK), count)
            by_domain.append(domain_start + BLOCK * blocks)
            domain_start += len(packed.items)
        starts = np.concatenate(by_domain)
        self.rng.shuffle(starts)
        return starts

    def _chunk_size(self, block_count: int) -> int:
        """Return how many of an epoch's blocks go into one call of the kernel."""
        size = max(NEGATIVES_AT_ONCE // self.config.negatives, 1)
        if self.threads.count > 1:
            size = min(size, block_count // (self.threads.count * LEAST_CHUNKS) + 1)
        return size

    def _draw_negatives(self, block_domains: Ints, rng: np.random.Generator) -> Ints:
        """Draw the negatives of blocks in these domains, as signed codes with shape (blocks, negatives).

        Eq. 1 is normalised over both rewards, so where the pairs have rewards, each negative draws one too.
        """
        negatives = self.config.negatives
        noise = np.empty((len(block_domains), negatives), np.int32)
        for domain, sampler in enumerate(self.noise_samplers):
            in_domain = block_domains == domain
            has_rewards = self.domains[domain].reward is not None
            drawn = sampler.draw(int(in_domain.sum()) * negatives, rng, signed=has_rewards)
            noise[in_domain] = drawn.reshape(-1, negatives)
        return noise

    def tables(self, domain: int = -1, is_kept: bool = True) -> EmbeddingTables:
        """Return one domain's model, by default the last's.

        It is a copy if it `is_kept`. Otherwise a large catalogue's tables read the state when indexed.

        An item's bias is its log-probability under the noise, plus the part that was learned. Each table gets
        a last row for an id that was never seen, with a vector of zeros and the least bias.
        """
        shape = self.shape
        domain %= len(self.domains)
        vector_columns = self._vector_columns(domain)
        bias_column = shape.extras_start + BIAS + domain

        def table_from(first_row: int) -> Floats:
            vectors = self.rows[first_row : first_row + self.size, vector_columns]
            if is_kept or self.size <= MANY_ITEMS:
                return np.pad(vectors, [(0, 1), (0, 0)])
            return lazy.with_row_of_zeros(vectors)

        action = table_from(0)
        log_noise = np.log(self.noise_samplers[domain].probabilities).astype(np.float32)
        bias = log_noise + self.rows[: self.size, bias_column]
        tables = EmbeddingTables(
            context=table_from(shape.context_start) if shape.context_start else action,
            action=action,
            bias=np.append(bias, bias.min()),
            repeat=float(self.repeats[2 * domain]),
        )
        if not shape.memory:
            return tables
        distance_weights, gains_less_one = np.split(self.distances[:, vector_columns].copy(), 2)
        return replace(
            tables,
            earlier=table_from(shape.earlier_start),
            distances=distance_weights,
            repeats=self.distances[: shape.memory, bias_column].copy(),
            gains=1 + gains_less_one,
        )


def _unshared_copy(values: Floats) -> Floats:
    """Return a flat copy that shares no cache line with another array."""
    copy = aligned(values.size + LANES)[: values.size]
    copy[:] = values.ravel()
    return copy


@dataclass(frozen=True)
class Trained:
    """A trained embedding.

    Attributes:
        tables: The model of each domain, in the trainer's order.
        epochs: The number of epochs after which those models were taken.
        curve: The validation log-likelihood after every epoch that was run. It is empty without validation.
    """

    tables: list[EmbeddingTables]
    epochs: int
    curve: list[CurvePoint]

    @property
    def fit(self) -> float:
        """The validation log-likelihood of the last domain's model."""
        return self.curve[self.epochs - 1].validation_fit


def train(trainer: Trainer, held: HeldPairs | None, progress: Progress) -> Trained:
    """Train for the configured number of epochs, or else until the validation likelihood stops rising.

    Args:
        trainer: The embedding to train.
        held: The last domain's validation pairs. With None, training never stops early.
        progress: A function that is told of each epoch as it begins.

    Returns:
        The best epoch's model under early stopping, and otherwise the last epoch's.
    """
    given_epochs = trainer.config.epochs
    pairs_per_epoch = sum(trainer.block_counts) * BLOCK
    most_epochs = given_epochs or int(np.clip(MOST_PAIRS // pairs_per_epoch, *EPOCH_RANGE))
    budget = f"{most_epochs}" if given_epochs else f"at most {most_epochs}"
    domains = range(len(trainer.domains))

    curve: list[CurvePoint] = []
    best: Trained | None = None
    fit_at_last_gain = -np.inf
    epoch_of_last_gain = 0
    for epoch in range(1, most_epochs + 1):
        progress(f"epoch {epoch} of {budget}")
        trainer.epoch()
        if held is None:
            continue
        fit = held.fit(trainer.tables(is_kept=False))
        curve.append(CurvePoint(epoch, fit))
        if given_epochs:
            continue
        if best is None or fit > best.fit:
            best = None  # its memory is freed before the next is taken
            best = Trained([trainer.tables(domain) for domain in domains], epoch, curve)
        if fit > fit_at_last_gain + LEAST_GAIN:
            fit_at_last_gain = fit
            epoch_of_last_gain = epoch
        if epoch - epoch_of_last_gain >= PATIENCE:
            break
    return best or Trained([trainer.tables(domain) for domain in domains], most_epochs, curve)
