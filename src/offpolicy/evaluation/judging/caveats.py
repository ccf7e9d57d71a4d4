"""What a result says about one policy apart from its estimates: its warnings, and what is assumed."""

from dataclasses import replace

from offpolicy.actions.amounts import RULE_WIDTH, Amount
from offpolicy.data.notices import Notice
from offpolicy.data.sources.base import key as column_key
from offpolicy.evaluation.gate.requirements import OWN_LOG
from offpolicy.evaluation.judging.policy_set import PolicySet
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.targets import LoggerTarget, NamedPolicy, PolicyTarget, one_sided_smoothings
from offpolicy.logs.checks.fingerprint import Traces


def policy_notices(subject: NamedPolicy, study: Study, traces: Traces | None) -> list[Notice]:
    """Warn of a policy's features that leak or have drifted, and of a log that it learned from.

    `traces` is what the pass found of the policy's training rows, if it has a fingerprint.
    """
    need = subject.target.need
    sample = replace(study.sample, contexts=study.sample.contexts.read_as(need.features))
    raw_columns = set(map(column_key, need.raw or ()))  # a user's own model reads its columns unparsed
    raw_features = {name: kind for name, kind in study.log.kinds.items() if column_key(name) in raw_columns}
    notices = study.leak_notices({**need.features, **raw_features}, sample)

    if isinstance(subject.target, PolicyTarget):
        drift = subject.target.policy.scorer.drift(replace(sample.contexts, eligible=None))
        for name, message in drift.items():
            without_cells = f'"{name}" is no longer like what the policy learned from.'
            notices.append(Notice("contexts-changed", message, without_cells))

    if subject.fingerprint and traces and subject.fingerprint.recognises(traces):
        message = (
            "The policy learned from this log, so these estimates are too optimistic. "
            "Use the verdict that `learn` gave on its test rows, or judge it on a later log."
        )
        notices.append(Notice(OWN_LOG, message))
    return notices


def assumption(policies: PolicySet, key: str) -> str | None:
    """Say what the verdict on a subject takes for granted, in a log of slates or amounts."""
    target = policies.targets[key]
    space = policies.study.log.space
    if policies.slate_weights and not isinstance(target, LoggerTarget):
        return f"Figures are for each position. The verdict assumes {policies.slate_weights.assumption(key)}."
    if not isinstance(space, Amount):
        return None
    sentences = "The verdict is on amounts as the policy draws them."
    if one_sided_smoothings(key, target, space):
        sentences += (
            " A rule that names one amount is smoothed by a normal curve with a standard deviation of "
            f"{RULE_WIDTH * (space.high - space.low):.3g}, and a gain must hold from below and from above."
        )
    return sentences
