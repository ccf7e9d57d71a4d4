"""The learners, and which of them enter a race. No other module knows one by its name."""

from dataclasses import replace
from typing import Any

from offpolicy.data.notices import Notice
from offpolicy.data.workers import Progress, Threads
from offpolicy.errors import one_of, require
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.learners.amounts import Amounts
from offpolicy.learning.learners.blend import BlendedRewards
from offpolicy.learning.learners.clone import Clone
from offpolicy.learning.learners.constant import Constant
from offpolicy.learning.learners.crm import Crm
from offpolicy.learning.learners.dr import DoublyRobust
from offpolicy.learning.learners.priced import Priced
from offpolicy.learning.learners.ranking import Ranking
from offpolicy.learning.learners.rules import Rules
from offpolicy.learning.learners.trees import BoostedTrees
from offpolicy.learning.learners.wcrm import Wcrm
from offpolicy.learning.problems.features import FeatureProblem
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.selection import Race
from offpolicy.logs.loading.demos import DemoData
from offpolicy.logs.log import LogData

AUTO = "auto"
FEATURE_LEARNERS = (Constant, Clone, BlendedRewards, BoostedTrees, DoublyRobust, Wcrm, Crm)
"""The simplest first."""
FEATURE_METHODS = ("crm", "wcrm", "dr", "trees", "rules")
PRICING_METHODS = (AUTO, "trees", "rules")
ITEM_METHODS = ("nce-likelihood", "nce-value", "nce-reward")
"""Those that `--method` may name. The item learners are imported only when needed, since Numba is slow to."""


def check_request(request: Request, log: LogData | None, demos: DemoData | None) -> None:
    method, alpha = request.method, request.given.get("alpha")
    one_of("--method", method, (AUTO, *FEATURE_METHODS, *ITEM_METHODS))
    if log is None:
        require(
            method not in FEATURE_METHODS,
            f"`--method {method}` needs a log. Demos alone are fitted by nce-likelihood.",
        )
        require(not alpha, "--alpha is the weight of the log, so above 0 it needs one.")
    elif column := log.roles.columns.get("item"):
        require(
            method not in FEATURE_METHODS,
            f'"{column}" is the log\'s item column, which calls for an nce method, not {method}.\n'
            f"Pass `--ignore {column}`, or list it in --features to use it as an ordinary feature.",
        )
        require(demos or alpha != 0, "`--alpha 0` learns from the demos alone, so it needs --demos.")
    else:
        what = "--demos" if demos else f"`--method {method}`"
        require(
            not demos and method not in ITEM_METHODS,
            f"{what} needs a log whose context is an item. Name its column with --item.",
        )


def prices(request: Request, log: LogData) -> bool:
    """Whether costs and guards are weighed against a reward model. Otherwise costs come off the rows."""
    return request.method in PRICING_METHODS and log.space.is_single_choice and not log.has_items


def check_limits(request: Request, log: LogData, config: EvaluationConfig) -> list[Notice]:
    require(
        log.space.is_single_choice
        or not log.space.is_enumerable
        or request.method in (AUTO, BoostedTrees.name),
        f"Slates and amounts are learned by auto or trees, not by `--method {request.method}`.",
    )
    require(
        request.method != Rules.name or log.space.is_enumerable,
        "`--method rules` chooses one action, not a set of labels. Use auto, crm, wcrm or dr.",
    )
    if prices(request, log):
        return []
    advice = "the methods auto, trees and rules, on a log of single actions with no item column"
    require(config.budget is None, f"--budget is kept only by {advice}.")
    message = f"The guards are judged, but were not sought. That is done only by {advice}."
    return [Notice("unused-options", message)] if config.guards else []


def learned_by(job: TrainingJob, demos: DemoData | None) -> LearnedPolicy:
    if job.log.has_items:
        return _item_race(job, demos).run()
    problem, method, config = FeatureProblem(job), job.request.method, job.config
    space = job.log.space
    is_priced = prices(job.request, job.log) and (config.costs or config.guards)
    if method == Rules.name or is_priced or (space.is_enumerable and not space.is_single_choice):
        learner = (BoostedTrees if method == BoostedTrees.name else BlendedRewards)(problem)
        problem.learners = [learner]
        if method == Rules.name:
            learned, taken = Rules(problem).run(), ["depth"]
        elif space.is_continuous:
            learned, taken = Amounts(problem, learner).run(), []
        else:
            learned, taken = (Priced if is_priced else Ranking)(problem, learner).run(), ["temperature"]
        return replace(learned, notices=[*job.request.unused(taken), *learned.notices])
    learners = [learner(problem) for learner in FEATURE_LEARNERS]
    problem.learners = [one for one in learners if (one.suits() if method == AUTO else one.name == method)]
    return Race(problem, problem.learners).run()


def _item_race(job: TrainingJob, demos: DemoData | None) -> Race[Any]:
    from offpolicy.learning.learners.nce_likelihood import NceLikelihood
    from offpolicy.learning.learners.nce_reward import NceReward
    from offpolicy.learning.learners.nce_value import NceValue
    from offpolicy.learning.problems.items import ItemProblem

    method = NceLikelihood.name if job.request.given.get("alpha") == 0 else job.request.method
    chosen = [one for one in (NceReward, NceLikelihood, NceValue) if method in (AUTO, one.name)]
    problem = ItemProblem(job, demos, rewards_compete=NceReward in chosen)
    return Race(problem, [learner(problem, alone=len(chosen) == 1) for learner in chosen])


def demo_race(
    demos: DemoData, request: Request, threads: Threads, progress: Progress
) -> tuple[Race[Any], int]:
    """The race on demos alone, and how many pairs it may validate on."""
    from offpolicy.learning.learners.nce_demos import NceDemos
    from offpolicy.learning.problems.demos import DemoProblem

    problem = DemoProblem(demos, request, threads, progress)
    return Race(problem, [NceDemos(problem)]), int(problem.demos.held.sum())
