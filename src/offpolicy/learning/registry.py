"""The registry of learners, and the choice of those that take part in model selection.

Each list has the simplest learner first, since a later one must beat an earlier one clearly to be chosen.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from offpolicy.data.workers import Progress, Threads
from offpolicy.learning.direct.amounts import AmountLearner
from offpolicy.learning.direct.blend import BlendedRewards
from offpolicy.learning.direct.constant import Constant
from offpolicy.learning.direct.lagrangian import LagrangianLearner
from offpolicy.learning.direct.rules import RuleLearner
from offpolicy.learning.direct.slates import SlateLearner
from offpolicy.learning.direct.trees import BoostedTrees
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.learner import FeatureLearner
from offpolicy.learning.features.problem import FeatureProblem
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.learner import Learner
from offpolicy.learning.linear.clone import Clone
from offpolicy.learning.linear.crm import Crm
from offpolicy.learning.linear.dr import DoublyRobust
from offpolicy.learning.linear.wcrm import Wcrm
from offpolicy.learning.request import AUTO, ITEM_REWARD_METHOD, RECOMMENDER_METHOD, Request
from offpolicy.learning.results import LearnedPolicy, RowCounts
from offpolicy.learning.selection import ModelSelection
from offpolicy.logs.loading.demos import DemoData
from offpolicy.policies.embedding import EmbeddingScorer

if TYPE_CHECKING:
    from offpolicy.learning.items.learner import ItemLearner
    from offpolicy.learning.items.prior import Prior

LearnerT = TypeVar("LearnerT", bound=Learner[Any, Any, Any])


@dataclass(frozen=True)
class Registration(Generic[LearnerT]):
    """A learner's place in the registry.

    Attributes:
        learner: The learner's class.
        is_method: Whether `--method` may name it. It then runs alone, whether or not it `suits` the log.
        is_exclusive: Whether it replaces all other learners wherever it `suits` the log, because they could
            not solve that problem.
    """

    learner: type[LearnerT]
    is_method: bool = True
    is_exclusive: bool = False


FEATURE_LEARNERS: list[Registration[FeatureLearner[Any]]] = [
    Registration(Constant, is_method=False),
    Registration(Clone, is_method=False),
    Registration(BlendedRewards, is_method=False),
    Registration(BoostedTrees),
    Registration(DoublyRobust),
    Registration(Wcrm),
    Registration(Crm),
    Registration(RuleLearner),
    Registration(SlateLearner, is_method=False, is_exclusive=True),
    Registration(AmountLearner, is_method=False, is_exclusive=True),
    Registration(LagrangianLearner, is_method=False, is_exclusive=True),
]
"""The learners for a log whose contexts are features."""
ITEM_METHODS = ("nce-likelihood", "nce-value", ITEM_REWARD_METHOD)
"""The names of `item_learners`, which can be checked without importing them."""


def item_learners() -> list[Registration["ItemLearner[Any]"]]:
    """Return the learners for a log whose context is an item. They are imported here, as Numba is slow to."""
    from offpolicy.learning.items.nce_likelihood import NceLikelihood
    from offpolicy.learning.items.nce_reward import NceReward
    from offpolicy.learning.items.nce_value import NceValue

    return [Registration(NceReward), Registration(NceLikelihood), Registration(NceValue)]


def feature_methods() -> list[str]:
    """Return the names that `--method` accepts for a log whose contexts are features, apart from auto."""
    return sorted(entry.learner.name for entry in FEATURE_LEARNERS if entry.is_method)


def taking_part(registry: Sequence[Registration[LearnerT]], method: str, data: Any) -> list[type[LearnerT]]:
    """Return the learners that model selection is to choose among, for a method and these training rows."""
    for entry in registry:
        if entry.is_exclusive and entry.learner.suits(data):
            return [entry.learner]
    if method == AUTO:
        return [entry.learner for entry in registry if not entry.is_exclusive and entry.learner.suits(data)]
    return [entry.learner for entry in registry if entry.is_method and entry.learner.name == method]


def select_on_log(job: TrainingJob, demos: DemoData | None) -> LearnedPolicy:
    """Run model selection on a log's training rows, and return the policy. Only an item log uses demos."""
    return _select_on_items(job, demos) if job.log.has_items else _select_on_features(job)


def _select_on_features(job: TrainingJob) -> LearnedPolicy:
    data = FeatureData(job)
    learners = taking_part(FEATURE_LEARNERS, job.request.method, data)
    problem = FeatureProblem(data, [learner.reward_needs(data) for learner in learners])
    return ModelSelection(problem, [learner(problem) for learner in learners]).run()


def _select_on_items(job: TrainingJob, demos: DemoData | None) -> LearnedPolicy:
    from offpolicy.learning.items.data import ItemData
    from offpolicy.learning.items.nce_likelihood import NceLikelihood
    from offpolicy.learning.items.problem import ItemProblem

    data = ItemData(job, demos, _prior(job, demos))
    # With no weight on the log, every method comes to the likelihood of the demos.
    method = NceLikelihood.name if job.request.ignores_log else job.request.method
    learners = taking_part(item_learners(), method, data)
    problem = ItemProblem(
        data,
        has_one_learner=len(learners) == 1,
        has_direct_learner=any(learner.is_direct for learner in learners),
    )
    return ModelSelection(problem, [learner(problem) for learner in learners]).run()


def _prior(job: TrainingJob, demos: DemoData | None) -> "Prior | None":
    """Return the policy of a warm start. A recommender first learns whatever is new to it in the demos."""
    from offpolicy.learning.items.prior import Prior

    start = job.request.warm_start
    if start is None:
        return None
    scorer = start.policy.scorer
    assert isinstance(scorer, EmbeddingScorer)
    if start.method == ITEM_REWARD_METHOD and start.rewards is not None:
        return Prior(scorer, reward_span=abs(start.rewards["scorer"]["span"]))
    if (
        demos
        and scorer.training
        and scorer.training.sketch.later_events(demos.interactions)[demos.event].any()
    ):
        request = Request(seed=job.request.seed, warm_start=start)
        scorer = select_on_demos(demos, request, job.threads, job.progress)[0].policy.scorer
        assert isinstance(scorer, EmbeddingScorer)
    return Prior(scorer)


def select_on_demos(
    demos: DemoData, request: Request, threads: Threads, progress: Progress
) -> tuple[LearnedPolicy, RowCounts]:
    """Run model selection on demos alone. Return the policy, and how the pairs were divided."""
    from offpolicy.learning.items.demo_problem import DemoProblem
    from offpolicy.learning.items.nce_demos import NceDemos
    from offpolicy.learning.items.recommender.learner import NceBlend
    from offpolicy.learning.items.recommender.problem import RecommenderProblem

    if request.method in (AUTO, RECOMMENDER_METHOD):
        recommending = RecommenderProblem(demos, request, threads, progress)
        return ModelSelection(recommending, [NceBlend(recommending)]).run(), recommending.row_counts()
    problem = DemoProblem(demos, request, threads, progress)
    learned = ModelSelection(problem, [NceDemos(problem)]).run()
    held = int(problem.embedder.is_held_out.sum()) if learned.folds else 0
    return learned, RowCounts(train=len(demos) - held, validation=held, test=0)
