"""Collective NCE: steps on the demos and on the log, mixed by the task weight α."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.workers import Progress, Threads
from offpolicy.learning.embeddings.examples import arranged, joined, shuffled
from offpolicy.learning.embeddings.kernel import step as kernel
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, TOUCHED, Shape
from offpolicy.learning.embeddings.kernel.vectors import LANES, aligned
from offpolicy.learning.embeddings.noise import Alias
from offpolicy.learning.embeddings.pairs import HeldPairs, Pairs
from offpolicy.learning.results import Point
from offpolicy.models.scoring.embedding import EmbeddingTables

RATE, FIRST_SQUARES = 0.3, 0.1
"""Adagrad's. With them a row's first step is about its gradient, which suited every catalogue tried."""
FIRST_LENGTH = 0.5
"""Of the cube from which a vector is drawn, in units of 1 / √dim: scores then start near the biases."""
FIRST_WEIGHT, FIRST_WEIGHT_SQUARES = 0.3, 100.0
"""Of an earlier item's vector. Every pair pulls on these weights, so their first steps must be short."""
THREADED_ITEMS = 50_000
"""Below this, cores fight over the same rows and one thread is faster than two."""
EPOCHS, MOST_PAIRS = (3, 60), 150_000_000
"""The budget of one fit whose epochs are not given."""
LEAST_GAIN, PATIENCE = 1e-3, 3
"""Training stops after so many epochs that did not add this many nats."""
NOISE_AT_ONCE = 1 << 17
"""Draws, which then stay in a core's cache until the kernel has used them."""
TURNS = 16
"""An epoch has at least so many pieces for each thread, so that they end at about the same time."""


def task_weights(alpha: float) -> tuple[float, float]:
    """Of the demos' objective and of the log's (Zhang, Paquet and Hofmann, eqs. 6 and 9)."""
    return 1 - alpha, alpha


@dataclass(frozen=True)
class Config:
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
    """The last domain is the one that the policy is for."""

    def __init__(
        self, size: int, domains: Sequence[Pairs], config: Config, rng: np.random.Generator, threads: int
    ) -> None:
        self.size, self.domains, self.config, self.rng = size, domains, config, rng
        self.threads = Threads(threads if size >= THREADED_ITEMS else 1)
        width, contexts = -(-config.dim // LANES) * LANES, size if config.tables == "separate" else 0
        binary = config.nce_loss == "binary"
        self.shape = Shape(
            width,
            len(domains),
            contexts,
            binary,
            RATE,
            float(config.l2),
            float(config.tie),
            1 / config.dim,
            config.memory,
            size + contexts,
        )
        self.state = aligned((size + contexts + (size if config.memory else 0)) * self.shape.stride)
        self.rows = self.state.reshape(-1, self.shape.stride)
        for start in range(0, len(self.rows), 1 << 16):
            part = self.rows[start : start + (1 << 16)]
            first = (rng.random((len(part), config.dim), np.float32) - 0.5) * (
                FIRST_LENGTH / np.sqrt(config.dim)
            )
            for domain in range(len(domains)):
                part[:, domain * width : domain * width + config.dim] = first
        self.extras = self.rows[:, len(domains) * width :]
        self.extras[:, SQUARES] = FIRST_SQUARES
        self.distances = np.zeros((2 * config.memory, self.shape.stride), np.float32)
        self.distances[: config.memory, : len(domains) * width] = FIRST_WEIGHT
        self.distances[:, len(domains) * width + SQUARES] = FIRST_WEIGHT_SQUARES
        self.repeats = np.array([0, 1, 0, 1], np.float32)
        self.noise = [
            Alias(pairs.exposure.counts if pairs.exposure else pairs.noise(size)) for pairs in domains
        ]
        self.repeats[: 2 * len(domains) : 2] = [
            pairs.exposure.repeat if pairs.exposure else 0 for pairs in domains
        ]

        total = sum(map(len, domains))
        shares = (1.0,) if len(domains) == 1 else task_weights(config.alpha)
        self.blocks = [max(int(np.ceil(share * total / BLOCK)), 1) for share in shares]
        self.drawn = [None if pairs.weight is None else Alias(pairs.weight) for pairs in domains]
        self.examples = [
            arranged(pairs, shuffled(pairs, config.memory, rng), config.memory, rng) for pairs in domains
        ]

    def epoch(self) -> None:
        """As many steps as there are pairs in both domains."""
        for domain, (pairs, drawn) in enumerate(zip(self.domains, self.drawn, strict=True)):
            if drawn is not None:
                order = drawn.draw(self.blocks[domain] * BLOCK, self.rng)
                self.examples[domain] = arranged(pairs, order, self.config.memory, self.rng)
        examples, offsets = joined(self.examples), np.cumsum([0, *(len(own.items) for own in self.examples)])
        starts = np.concatenate(
            [
                offset + BLOCK * np.resize(self.rng.permutation(len(own.items) // BLOCK), count)
                for offset, own, count in zip(offsets, self.examples, self.blocks, strict=False)
            ]
        )
        self.rng.shuffle(starts)
        count, k = self.threads.count, self.config.negatives
        step = max(NOISE_AT_ONCE // k, 1)
        if count > 1:
            step = min(step, len(starts) // (count * TURNS) + 1)
        firsts = iter(range(0, len(starts), step))  # shared, so that no thread waits for a slower one

        def run(rng: np.random.Generator) -> tuple[Floats, Floats]:
            """Every step changes the repeat terms and the distances, so each thread has a copy of them."""
            own, work = (_private(self.repeats), _private(self.distances)), kernel.scratch(self.shape, k)
            for first in firsts:
                chosen = starts[first : first + step]
                now = first + 1 + np.arange(len(chosen))
                domain = (chosen >= offsets[1]).astype(np.int8)
                noise, times = self._noise(domain, rng), now.astype(np.float32)
                kernel.train(self.state, *own, examples, chosen, domain, noise, times, self.shape, work)
            return own

        repeats, distances = zip(*self.threads.map(run, self.rng.spawn(count)), strict=True)
        self.repeats, self.distances = (
            np.mean(repeats, axis=0),
            np.mean(distances, axis=0).reshape(self.distances.shape),
        )
        for rows in (self.rows, self.distances):  # the clock starts again, so that a float32 can count it
            rows[:, len(self.domains) * self.shape.width + TOUCHED] -= len(starts)

    def _noise(self, domain: Ints, rng: np.random.Generator) -> Ints:
        """The negatives of blocks in these domains."""
        k = self.config.negatives
        noise = np.empty((len(domain), k), np.int32)
        for number, (alias, pairs) in enumerate(zip(self.noise, self.domains, strict=True)):
            ours = domain == number
            noise[ours] = alias.draw(int(ours.sum()) * k, rng, pairs.reward is not None).reshape(-1, k)
        return noise

    def tables(self, domain: int = -1) -> EmbeddingTables:
        """A copy. The bias is log q plus its learned part; an unseen id has no vector and the least bias."""
        domain, shape = domain % len(self.domains), self.shape
        ours = slice(domain * shape.width, domain * shape.width + self.config.dim)

        def table(start: int) -> Floats:
            return np.pad(self.rows[start : start + self.size, ours], [(0, 1), (0, 0)])

        action = table(0)
        bias = (
            np.log(self.noise[domain].probabilities).astype(np.float32)
            + self.extras[: self.size, BIAS + domain]
        )
        context = table(shape.contexts) if shape.contexts else action
        tables = EmbeddingTables(
            context, action, np.append(bias, bias.min()), float(self.repeats[2 * domain])
        )
        if not shape.memory:
            return tables
        distances, gains = np.split(self.distances[:, ours].copy(), 2)
        repeats = self.distances[: shape.memory, shape.domains * shape.width + BIAS + domain].copy()
        return replace(
            tables, earlier=table(shape.earlier), distances=distances, repeats=repeats, gains=1 + gains
        )


def _private(values: Floats) -> Floats:
    """A flat copy that shares no cache line with another."""
    copy = aligned(values.size + LANES)[: values.size]
    copy[:] = values.ravel()
    return copy


@dataclass(frozen=True)
class Trained:
    tables: list[EmbeddingTables]
    """By domain."""
    epochs: int
    curve: list[Point]

    @property
    def fit(self) -> float:
        return self.curve[self.epochs - 1].validation_fit


def train(trainer: Trainer, held: HeldPairs | None, progress: Progress) -> Trained:
    """Exactly the configured epochs, or until the validation fit stops rising."""
    given, domains = trainer.config.epochs, range(len(trainer.domains))
    most = given or int(np.clip(MOST_PAIRS // (sum(trainer.blocks) * BLOCK), *EPOCHS))
    curve: list[Point] = []
    best, record, gained_at = Trained([], 0, curve), -np.inf, 0
    for epoch in range(1, most + 1):
        progress(f"epoch {epoch} of {'' if given else 'at most '}{most}")
        trainer.epoch()
        if held is not None:
            curve.append(Point(epoch, held.fit(tables := trainer.tables())))
            if not given and (not best.tables or curve[-1].validation_fit > best.fit):
                best = Trained([*(trainer.tables(domain) for domain in domains[:-1]), tables], epoch, curve)
            if curve[-1].validation_fit > record + LEAST_GAIN:
                record, gained_at = curve[-1].validation_fit, epoch
            if not given and epoch - gained_at >= PATIENCE:
                break
    return best if best.tables else Trained([trainer.tables(domain) for domain in domains], most, curve)
