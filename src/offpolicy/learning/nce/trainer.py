"""Collective NCE: steps on the demos and on the log, mixed by the task weight α."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from offpolicy.data.arrays import Floats, Index, Ints
from offpolicy.data.pool import Progress, Threads
from offpolicy.learning.nce import kernel
from offpolicy.learning.nce.layout import BIAS, BLOCK, SQUARES, TOUCHED, Shape
from offpolicy.learning.nce.noise import Alias
from offpolicy.learning.nce.vectors import LANES
from offpolicy.learning.results import Point
from offpolicy.policies.embedding import Tables

RATE = 0.3
FIRST_SQUARES = 0.1
THREADED_ITEMS = 50_000
"""Below this, cores fight over the same rows and one thread is faster than two."""
MOST_EPOCHS = 60
MOST_PAIRS = 150_000_000
"""The budget of one fit whose epochs are not given."""
HELD_PAIRS = 20_000
EXACT_ITEMS = 3_000


@dataclass(frozen=True)
class Exposure:
    """How often each action is on offer, and how much more often (in logs) as a repeat.

    Objective 2's policy is normalised over the logger's support. Noise drawn from that support stands
    in for this: what the scores add to the exposure is then the reward's doing, and is the policy.
    """

    counts: Floats
    repeat: float

    @staticmethod
    def of(item: Ints, action: Ints, weight: Floats, size: int) -> "Exposure":
        counts = np.bincount(action, weight, size) + weight.mean()
        by_chance = weight @ counts[item] / counts.sum()
        return Exposure(
            counts, float(np.log((weight @ (item == action) + weight.mean()) / (by_chance + weight.mean())))
        )

    def removed_from(self, tables: Tables) -> Tables:
        bias = tables.bias[:-1] - np.log(self.counts / self.counts.sum()).astype(np.float32)
        return replace(tables, bias=np.append(bias, np.float32(0)), repeat=tables.repeat - self.repeat)


@dataclass(frozen=True)
class Pairs:
    """One domain's examples."""

    item: Ints
    action: Ints
    reward: Floats | None = None
    """±1, for the joint model of objective 1."""
    weight: Floats | None = None
    """Rows are drawn in proportion to it: as step sizes, inverse propensities would blow up."""
    exposure: Exposure | None = None

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: Index) -> "Pairs":
        reward, weight = (None if part is None else part[rows] for part in (self.reward, self.weight))
        return Pairs(self.item[rows], self.action[rows], reward, weight, self.exposure)

    def noise(self, size: int) -> Floats:
        """How often each action comes, smoothed the more the fewer rows there are for each."""
        weight = (
            np.ones(len(self))
            if self.weight is None
            else self.weight * self.weight.sum() / (self.weight @ self.weight)
        )
        return np.bincount(self.action, weight, size) + 1.0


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

    def changed(self, settings: Mapping[str, Any]) -> "Config":
        return replace(self, **settings)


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
            width, len(domains), contexts, binary, RATE, float(config.l2), float(config.tie), 1 / config.dim
        )
        self.state = kernel.aligned((size + contexts) * self.shape.stride)
        self.rows = self.state.reshape(-1, self.shape.stride)
        for start in range(0, len(self.rows), 1 << 16):
            part = self.rows[start : start + (1 << 16)]
            first = (rng.random((len(part), config.dim), np.float32) - 0.5) * (0.5 / np.sqrt(config.dim))
            for domain in range(len(domains)):
                part[:, domain * width : domain * width + config.dim] = first
        self.extras = self.rows[:, len(domains) * width :]
        self.extras[:, SQUARES] = FIRST_SQUARES
        self.repeats = np.array([0, 1, 0, 1], np.float32)
        self.noise = [
            Alias(pairs.exposure.counts if pairs.exposure else pairs.noise(size)) for pairs in domains
        ]
        self.repeats[: 2 * len(domains) : 2] = [
            pairs.exposure.repeat if pairs.exposure else 0 for pairs in domains
        ]

        total = sum(map(len, domains))
        shares = [1.0] if len(domains) == 1 else [1 - config.alpha, config.alpha]
        self.blocks = [max(int(np.ceil(share * total / BLOCK)), 1) for share in shares]
        self.drawn = [None if pairs.weight is None else Alias(pairs.weight) for pairs in domains]
        self.pools = [self._pool(pairs, rng.permutation(len(pairs))) for pairs in domains]

    @staticmethod
    def _pool(pairs: Pairs, order: Ints) -> tuple[Ints, Ints]:
        """Items and signed actions in this order, filled up to whole blocks."""
        order = np.resize(order, -(-len(order) // BLOCK) * BLOCK)
        action = (
            pairs.action[order]
            if pairs.reward is None
            else np.where(pairs.reward > 0, pairs.action, ~pairs.action)[order]
        )
        return pairs.item[order].astype(np.int32), action.astype(np.int32)

    def epoch(self) -> None:
        """As many steps as there are pairs in both domains."""
        for domain, (pairs, drawn) in enumerate(zip(self.domains, self.drawn, strict=True)):
            if drawn is not None:
                self.pools[domain] = self._pool(pairs, drawn.draw(self.blocks[domain] * BLOCK, self.rng))
        items, actions = (
            self.pools[0] if len(self.pools) == 1 else map(np.concatenate, zip(*self.pools, strict=True))
        )
        offsets = np.cumsum([0, *(len(pool[0]) for pool in self.pools)])
        starts = np.concatenate(
            [
                offset + BLOCK * np.resize(self.rng.permutation(len(pool[0]) // BLOCK), count)
                for offset, pool, count in zip(offsets, self.pools, self.blocks, strict=False)
            ]
        )
        self.rng.shuffle(starts)
        count, k = self.threads.count, self.config.negatives
        step = max((1 << 17) // k, 1)

        def run(job: tuple[int, np.random.Generator]) -> None:
            thread, rng = job
            work, clock = kernel.scratch(self.shape, k), np.arange(thread, len(starts), count) + 1
            for first in range(0, len(clock), step):
                now = clock[first : first + step]
                chosen = starts[now - 1]
                domain = (chosen >= offsets[1]).astype(np.int8)
                noise = np.empty((len(now), k), np.int32)
                for number, (alias, pairs) in enumerate(zip(self.noise, self.domains, strict=True)):
                    ours = domain == number
                    noise[ours] = alias.draw(int(ours.sum()) * k, rng, pairs.reward is not None).reshape(
                        -1, k
                    )
                kernel.train(
                    self.state,
                    self.repeats,
                    items,
                    actions,
                    chosen,
                    domain,
                    noise,
                    now.astype(np.float32),
                    self.shape,
                    work,
                )

        list(self.threads.map(run, list(enumerate(self.rng.spawn(count)))))
        self.extras[:, TOUCHED] -= len(starts)  # the clock starts again, so that a float32 can count it

    def tables(self, domain: int = -1) -> Tables:
        """A copy. The bias is log q plus its learned part; an unseen id has no vector and the least bias."""
        domain %= len(self.domains)
        vectors = self.rows[:, domain * self.shape.width :][:, : self.config.dim]
        action = np.pad(vectors[: self.size], [(0, 1), (0, 0)])
        context = np.pad(vectors[self.size :], [(0, 1), (0, 0)]) if self.shape.contexts else action
        bias = np.log(self.noise[domain].chances).astype(np.float32) + self.extras[: self.size, BIAS + domain]
        return Tables(context, action, np.append(bias, bias.min()), float(self.repeats[2 * domain]))


def held_out_fit(held: Pairs, size: int, rng: np.random.Generator) -> Callable[[Tables], float]:
    """Mean log-likelihood. In a large catalogue the normaliser is estimated from one fixed draw of items."""
    held = held[rng.permutation(len(held))[:HELD_PAIRS]]
    if size <= EXACT_ITEMS:
        return lambda tables: float(
            np.average(tables.log_likelihoods(held.item, held.action, held.reward), weights=held.weight)
        )
    held, noise = held[: HELD_PAIRS // 4], Alias(held.noise(size) - 1 + len(held) / size)
    drawn = noise.draw(1_000, rng)

    def fit(tables: Tables) -> float:
        own = tables.scores(held.item, held.action[:, None], 1.0 if held.reward is None else held.reward)
        dots = tables.context[held.item] @ tables.action[drawn].T
        offset = (tables.bias[drawn] - np.log(len(drawn) * noise.chances[drawn])).astype(np.float32)
        others = [sign * dots + offset for sign in ((1,) if held.reward is None else (1, -1))]
        return float(
            np.average(own[:, 0] - logsumexp(np.hstack([own, *others]), axis=1), weights=held.weight)
        )

    return fit


@dataclass(frozen=True)
class Trained:
    tables: list[Tables]
    """By domain."""
    epochs: int
    curve: list[Point]

    @property
    def fit(self) -> float:
        return self.curve[self.epochs - 1].validation_fit


def train(trainer: Trainer, fit: Callable[[Tables], float] | None, progress: Progress) -> Trained:
    """Exactly the configured epochs, or until the validation fit stops rising."""
    given, domains = trainer.config.epochs, range(len(trainer.domains))
    most = given or int(np.clip(MOST_PAIRS // (sum(trainer.blocks) * BLOCK), 3, MOST_EPOCHS))
    curve: list[Point] = []
    best, record, gained_at = Trained([], 0, curve), -np.inf, 0
    for epoch in range(1, most + 1):
        progress(f"epoch {epoch} of {'' if given else 'at most '}{most}")
        trainer.epoch()
        if fit is not None:
            curve.append(Point(epoch, fit(tables := trainer.tables())))
            if not given and (not best.tables or curve[-1].validation_fit > best.fit):
                best = Trained([*(trainer.tables(domain) for domain in domains[:-1]), tables], epoch, curve)
            if curve[-1].validation_fit > record + 1e-3:
                record, gained_at = curve[-1].validation_fit, epoch
            if not given and epoch - gained_at >= 3:
                break
    return best if best.tables else Trained([trainer.tables(domain) for domain in domains], most, curve)
