"""The learner for demos alone, which maximises their likelihood (Zhang, Paquet and Hofmann, eq. 4)."""

from dataclasses import asdict, dataclass, replace

from offpolicy.learning.embeddings.trainer import EmbeddingConfig
from offpolicy.learning.items.demo_problem import DemoProblem
from offpolicy.learning.learner import Configuration, Fit, Learner, SearchStep
from offpolicy.learning.settings import LearnerSettings, rounded
from offpolicy.learning.validation import Validation, ValidationTrial
from offpolicy.logs.loading.demos import DemoData
from offpolicy.models.scoring.embedding import EmbeddingTables

TUNING_PAIRS = 5_000_000
"""With more pairs than this, only the default settings are tried."""
LEAST_GAIN = 0.003
"""The nats a pair by which other settings must win. It is about what another seed changes."""
SEARCH_STEPS = (
    SearchStep("l2", lambda l2: [rounded(l2 * 3)]),
    SearchStep("l2", lambda l2: [rounded(l2 / 3)]),
    SearchStep("dim", lambda _: [64]),
    SearchStep("negatives", lambda _: [100]),
)
"""A stronger penalty or else a weaker one, then longer vectors, then more noise items."""


@dataclass(frozen=True)
class DemoSettings(LearnerSettings):
    """The fields of the trainer's configuration that matter without a log."""

    l2: float
    dim: int = EmbeddingConfig.dim
    negatives: int = EmbeddingConfig.negatives
    nce_loss: str = EmbeddingConfig.nce_loss
    tables: str = EmbeddingConfig.tables
    epochs: int | None = None
    memory: int = 0

    def options(self) -> set[str]:
        """Return the fields' names, and "alpha", since `--alpha 0` says just what this learner does."""
        return super().options() | {"alpha"}


class NceDemos(Learner[DemoData, EmbeddingTables, DemoSettings]):
    """Predicts the next item of a sequence, by noise-contrastive estimation."""

    name = "nce-likelihood"
    description = "an embedding, fitted by likelihood"

    def __init__(self, problem: DemoProblem) -> None:
        self.embedder = problem.embedder
        self.request = problem.request

    def candidates(self) -> list[Configuration[DemoSettings]]:
        """Start from the defaults, and tune them unless the pairs are very many or too few to split."""
        given = self.request.given
        configuration = Configuration(
            self.request.applied_to(DemoSettings(l2=self.embedder.usual_l2)),
            steps=SEARCH_STEPS if len(self.embedder.data) <= TUNING_PAIRS else (),
            is_final=None not in (given.l2, given.epochs) or self.embedder.held_pairs is None,
            prefers=gains_likelihood,
        )
        return [configuration]

    def fit(
        self, fold: int | None, settings: DemoSettings, start: Fit[EmbeddingTables] | None
    ) -> Fit[EmbeddingTables]:
        """Train the embedding. On the fold, early stopping settles the epochs for the final fit."""
        trained = self.embedder.fit(EmbeddingConfig(alpha=0.0, **asdict(settings)), validate=fold is not None)
        (tables,) = trained.tables
        if fold is None:
            return Fit(tables, vectors={"demos": tables.context})
        return Fit(tables, settings=replace(settings, epochs=trained.epochs), curve=trained.curve)


def gains_likelihood(
    challenger: ValidationTrial, best: ValidationTrial, validation: Validation, errors: float
) -> bool:
    """Say whether the challenger gains more than a seed could. The sampling error here is far smaller."""
    gain, _ = validation.lead(challenger, best)
    return gain > LEAST_GAIN
