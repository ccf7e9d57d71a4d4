"""The whole result of one policy: its verdict, and the answers to the questions that a review asks next."""

from offpolicy.data.workers import Threads
from offpolicy.evaluation.analyses.frontier import with_frontier
from offpolicy.evaluation.analyses.next_step import with_next_step
from offpolicy.evaluation.analyses.subgroups import with_subgroups
from offpolicy.evaluation.judging.judgement import MeasuredPolicy
from offpolicy.evaluation.results import EvaluationResult


def readout(policy: MeasuredPolicy, threads: Threads) -> EvaluationResult:
    """Judge a policy, and add its next step, its frontier, and its lifts by the columns that were named."""
    test = policy.selection.hardest
    result = with_next_step(policy.judgement(), policy, test)
    result = with_frontier(result, policy, test, threads)
    return with_subgroups([result], policy.config.by)[0]
