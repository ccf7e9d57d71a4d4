"""The set-up that `evaluate`, `compare`, `plan` and `explain` share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from offpolicy.api import naming
from offpolicy.api.outside import OutsidePolicy
from offpolicy.api.reading import Log, usable
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.judging.evaluator import measure_policies, prepare_study
from offpolicy.evaluation.judging.judgement import MeasuredPolicy
from offpolicy.evaluation.measuring.measure import Measurements
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.targets import NamedPolicy
from offpolicy.logs.log import LogData
from offpolicy.options.judging import EvaluationOptions
from offpolicy.options.running import RunOptions


@dataclass(frozen=True)
class PreparedEvaluation:
    """A log and the policies to evaluate on it, with the user's names and options resolved.

    The baseline and the study depend on the data and the policies. They are made on first use, so a caller
    may `replace` either of those before then.

    Attributes:
        log: The log, for its sources.
        data: Its data, in which the columns that the call names have their roles.
        policies: The policies to evaluate.
        against: The baseline, as the user named it.
        config_without_baseline: The rest of the configuration.
        threads: The threads that fit models.
        progress: Where progress is reported.
    """

    log: Log
    data: LogData
    policies: Sequence[NamedPolicy]
    against: Any
    config_without_baseline: EvaluationConfig
    threads: Threads
    progress: Progress

    @cached_property
    def config(self) -> EvaluationConfig:
        """The whole configuration, with the baseline."""
        baseline = naming.against(self.against, self.log, self.data)
        return replace(self.config_without_baseline, against=baseline)

    @cached_property
    def study(self) -> Study:
        """The log with its design and its propensities, ready for these policies."""
        return prepare_study(self.data, self.policies, self.config, self.threads, self.progress)

    def measure(self, early: Measurements | None = None) -> list[MeasuredPolicy]:
        """Evaluate the policies in one pass. `early` is what a pass over the log's preview has measured."""
        return measure_policies(
            self.study, self.policies, self.config, self.threads, self.progress, early=early
        )


def prepare(
    log: Log,
    policies: Sequence[Any],
    options: EvaluationOptions,
    run: RunOptions,
    progress: Progress = silent,
) -> PreparedEvaluation:
    """Resolve the policies and the options of a call against its log.

    Args:
        log: The log.
        policies: Each is what `naming.named` takes, or an `OutsidePolicy`.
        options: How they are judged.
        run: The seed, and where the work runs.
        progress: Where progress is reported.
    """
    # Columns take their roles before any policy is resolved, so that no model gets one as a feature.
    data = usable(log, run.cluster, run.threads)
    data = naming.with_columns(log, data, [*policies, options.against])
    config = EvaluationConfig(
        estimator=options.estimator,
        level=options.level,
        require=options.require,
        seed=abs(run.seed),
        anytime=_is_journal(data) if options.anytime is None else options.anytime,
        reward_model=options.reward_model,
    )
    data, config = naming.with_constraints(
        log, data, config, options.guard, options.cost, options.budget, options.by
    )
    resolved = []
    for given in policies:
        if isinstance(given, OutsidePolicy):
            data, policy = given.resolved(log, data)
        else:
            policy = naming.named(given, log, data)
        resolved.append(policy)
    return PreparedEvaluation(
        log=log,
        data=data,
        policies=resolved,
        against=options.against,
        config_without_baseline=config,
        threads=Threads(run.threads),
        progress=progress,
    )


def _is_journal(data: LogData) -> bool:
    """Say whether the log is a server's journal, which gains rows and is looked at again."""
    return any(piece.source.awaits_rewards for piece in data.pieces)
