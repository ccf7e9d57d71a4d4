"""The likelihood of the demos alone (Zhang, Paquet and Hofmann, eq. 4)."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from offpolicy.learning.embeddings.trainer import Config
from offpolicy.learning.learner import Fit, Learner, Move, rounded
from offpolicy.learning.problems.demos import DemoProblem
from offpolicy.learning.validation import Trial, Validation
from offpolicy.models.scoring.embedding import EmbeddingTables

TUNING_PAIRS = 5_000_000
"""With more pairs than this, only the default settings are tried."""
LEAST_GAIN = 0.003
"""In nats a pair: about what another seed changes."""


@dataclass(frozen=True)
class DemoSettings:
    l2: float
    dim: int = Config.dim
    negatives: int = Config.negatives
    nce_loss: str = Config.nce_loss
    tables: str = Config.tables
    epochs: int | None = None
    memory: int = 0


class NceDemos(Learner[EmbeddingTables, DemoSettings]):
    name = "nce-likelihood"
    description = "an embedding, fitted by likelihood"
    settings_type = DemoSettings

    def __init__(self, problem: DemoProblem) -> None:
        self.demos, self.request = problem.demos, problem.request

    @property
    def options(self) -> set[str]:
        return super().options | {"alpha"}

    def entrants(self) -> list[DemoSettings]:
        return [self.request.applied_to(DemoSettings(self.demos.usual_l2))]

    def moves(self, settings: DemoSettings) -> Iterable[Move]:
        if len(self.demos.data) <= TUNING_PAIRS:
            yield Move("l2", lambda l2: [rounded(l2 * 3)])
            yield Move("l2", lambda l2: [rounded(l2 / 3)])
            yield Move("dim", lambda _: [64])
            yield Move("negatives", lambda _: [100])

    def given_in_full(self) -> DemoSettings | None:
        settled = self.request.gives("l2", "epochs") or self.demos.held_pairs is None
        return self.entrants()[0] if settled else None

    def prefers(self, challenger: Trial, best: Trial, validation: Validation, errors: float) -> bool:
        return validation.lead(challenger, best)[0] > LEAST_GAIN

    def fit(self, settings: DemoSettings, fold: int) -> Fit[EmbeddingTables]:
        trained = self.demos.fit(Config(alpha=0.0, **asdict(settings)), validate=True)
        return Fit(trained.tables[0], trained.curve, trained.epochs)

    def settled(self, settings: DemoSettings, fit: Fit[EmbeddingTables]) -> DemoSettings:
        return replace(settings, epochs=fit.epochs)

    def refit(self, settings: DemoSettings) -> Fit[EmbeddingTables]:
        (tables,) = self.demos.fit(Config(alpha=0.0, **asdict(settings)), validate=False).tables
        return Fit(tables, vectors={"demos": tables.context})
