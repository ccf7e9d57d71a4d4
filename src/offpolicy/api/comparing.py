"""`compare` and `plan`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offpolicy.api import naming, own
from offpolicy.api.evaluating import call_text, grows
from offpolicy.api.policy import Policy
from offpolicy.api.reading import Log, usable
from offpolicy.api.results import Leaderboard, Plan
from offpolicy.data.sources.listing import is_path
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.errors import require as insist
from offpolicy.evaluation.analyses import planning
from offpolicy.evaluation.analyses.leaderboard import MOST_POLICIES, leaderboard
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.judging.evaluator import measure_policies, prepare_study
from offpolicy.evaluation.measuring.study import SAMPLE_ROWS
from offpolicy.learning.single_action import action_ranks
from offpolicy.models.encoding.rows import Encoding


def _by_name(policies: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    if isinstance(policies, Mapping):
        return {str(name): policy for name, policy in policies.items()}
    insist(isinstance(policies, list | tuple), "Pass the policies as a dict by name, or as a list.")
    names = [str(one) if is_path(one) else own.as_policy(one)._name for one in policies]
    repeated = next((name for name in names if names.count(name) > 1), None)
    insist(repeated is None, f'Two of the policies are called "{repeated}". Give each once, or its own name.')
    return dict(zip(names, policies, strict=True))


def compare(
    log: Log,
    policies: Mapping[str, Any] | Sequence[Any],
    *,
    against: Any = None,
    guard: Sequence[str] | str = (),
    cost: Mapping[Any, float] | str | None = None,
    budget: float | None = None,
    anytime: bool | None = None,
    estimator: str = "auto",
    level: float = 0.95,
    require: str | None = None,
    reward_model: Any = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Leaderboard:
    """Judge several policies in one pass, with intervals that hold all at once.

    Each is anything that `evaluate` takes as a policy. Lifts are over `against`, or else a version in use.
    """
    given = _by_name(policies)
    insist(
        1 <= len(given) <= MOST_POLICIES,
        f"compare takes from 1 to {MOST_POLICIES} policies, not {len(given)}.",
    )
    data = naming.with_columns(log, usable(log, cluster, threads), [*given.values(), against])
    anytime = grows(data) if anytime is None else anytime
    config = EvaluationConfig(
        estimator, level, require, seed=abs(seed), anytime=anytime, reward_model=reward_model
    )
    data, config = naming.with_limits(log, data, config, guard, cost, budget)
    with threadpool_limits(1):
        subjects = []
        for name, one in given.items():
            one = (
                own.renamed(own.as_policy(one), name) if isinstance(one, Policy) or own.is_model(one) else one
            )
            subjects.append(replace(naming.named(one, log, data), name=name))
        config = replace(config, against=naming.against(against, log, data))
        study = prepare_study(data, subjects, config, Threads(threads), progress)
        board = leaderboard(measure_policies(study, subjects, config, Threads(threads), progress), config)
    options = {
        "policies": ", ".join(given),
        "against": against,
        "guard": guard or None,
        "cost": cost,
        "budget": budget,
        "anytime": anytime or None,
        "level": level,
        "seed": seed,
    }
    return Leaderboard(**vars(replace(board, _call=call_text("compare", log, options))))


def plan(
    log: Log,
    policy: Any,
    *,
    lift: float,
    explore: float | None = None,
    against: Any = None,
    level: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Plan:
    """How many decisions would show this lift four times in five: logged as this log was, or in a live test.

    With `explore`, `rows` is for the log that the policy would write with that exploration, used to judge
    the best single action; and `cost` is the reward given up for each decision.
    """
    insist(
        0 < lift < np.inf, f"--lift is the gain for each decision that is worth finding, above 0, not {lift}."
    )
    insist(explore is None or 0 < explore <= 1, f"--explore is a share above 0 and at most 1, not {explore}.")
    insist(
        explore is None or against is None,
        "--explore plans a log against its own policy, so it takes no --against.",
    )
    config = EvaluationConfig(level=level, seed=abs(seed))
    data = naming.with_columns(log, usable(log, cluster, threads), [policy, against])
    with threadpool_limits(1):
        subjects = [naming.named(policy, log, data)]
        config, target = replace(config, against=naming.against(against, log, data)), subjects[0].target
        if explore is not None:
            insist(
                target.has_full_distribution,
                f"--explore needs all of a policy's probabilities, which {policy} does not give.",
            )
            insist(
                data.space.is_single_choice,
                "--explore plans for the best single action, so not for label sets, slates or amounts.",
            )
            subjects.append(naming.named("uniform", log, data))
        study = prepare_study(data, subjects, config, Threads(threads), progress)
        cases = measure_policies(study, subjects, config, Threads(threads), progress)
        if explore is None:
            return Plan(**vars(planning.plan(cases[0], lift)))
        sample = study.log.sample(SAMPLE_ROWS, target.need, config.seed)
        ranks = action_ranks(Encoding.fit(data, sample, {}).decisions(sample, np.zeros(len(sample), int)))
        sizes = planning.plan_exploring(
            cases[0], cases[1], sample, target, int(ranks.argmax()), lift, explore
        )
    return Plan(**vars(sizes))
