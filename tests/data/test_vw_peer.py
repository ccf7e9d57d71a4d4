"""Slates and amounts are read as Vowpal Wabbit's own parser reads them."""

import json

import numpy as np
import pytest
from vowpalwabbit import Workspace

import offpolicy as op
from offpolicy.logs.log import NeededColumns

ACTION, SLOT = 1, 2
"""The kinds of line, as Vowpal Wabbit numbers them."""
OPTIONS = {
    "ccb": "--ccb_explore_adf",
    "slates": "--slates",
    "ca": "--cats 4 --bandwidth 1 --min_value 0 --max_value 9",
}


def ccb(rng):
    """One event as text and as JSON."""
    count, slots = rng.integers(3, 7), rng.integers(1, 4)
    order, costs, chances = rng.permutation(count).tolist(), rng.normal(size=3), rng.uniform(0.1, 0.9, 3)
    text = ["ccb shared |u a", *(f"ccb action |a i{k}" for k in range(count))]
    outcomes, described = [], []
    for k in range(slots):
        eligible = sorted(order[k : k + 2]) if rng.random() < 0.5 else []
        other = f",{order[k - 1]}:{1 - chances[k]}" if k == 0 else ""
        text.append(
            f"ccb slot {order[k]}:{costs[k]}:{chances[k]}{other} {','.join(map(str, eligible))} |s p{k}"
        )
        outcomes.append({"_a": [order[k]], "_p": [chances[k]], "_label_cost": costs[k]})
        described.append({"s": {f"p{k}": 1}} | ({"_inc": eligible} if eligible else {}))
    context = {"u": {"a": 1}, "_multi": [{"a": {f"i{k}": 1}} for k in range(count)], "_slots": described}
    return "\n".join(text), {"c": context, "_outcomes": outcomes}


def slates(rng):
    owners = np.repeat([0, 1], rng.integers(2, 4, size=2)).tolist()
    cost, chosen, chances = rng.normal(), rng.integers(2, size=2).tolist(), rng.uniform(0.1, 0.9, 2)
    played = list(zip(chosen, chances, strict=True))
    text = [
        f"slates shared {cost} |u a",
        *(f"slates action {owner} |a i{k}" for k, owner in enumerate(owners)),
        *(f"slates slot {place}:{chance},{1 - place}:{1 - chance} |s p" for place, chance in played),
    ]
    actions = [{"_slot_id": owner, "a": {f"i{k}": 1}} for k, owner in enumerate(owners)]
    return "\n".join(text), {
        "_label_cost": cost,
        "_outcomes": [{"_a": [place, 1 - place], "_p": [chance, 1 - chance]} for place, chance in played],
        "c": {"u": {"a": 1}, "_multi": actions, "_slots": [{"s": {"p": 1}}] * 2},
    }


def ca(rng):
    """A whole amount, since the peer's Python binding cuts off the decimals."""
    amount, cost, density = int(rng.integers(1, 9)), rng.normal(), rng.uniform(0.05, 3)
    label = {"cost": cost, "pdf_value": density, "action": amount}
    return f"ca {amount}:{cost}:{density} |u a", {"_label_ca": label, "c": {"u": {"a": 1}}}


def theirs(kind, parsed):
    """The action, cost and probability of each row."""
    labels = [example.get_label() for example in (parsed if isinstance(parsed, list) else [parsed])]
    if kind == "ca":
        return [(one.action, one.cost, one.pdf_value) for one in labels[0].costs]
    slots = [label for label in labels if label.type == SLOT]
    if kind == "ccb":
        firsts = [slot.outcome.action_probs[0] for slot in slots]
        return [(one.action, slot.outcome.cost, one.score) for slot, one in zip(slots, firsts, strict=True)]
    owners = [label.slot_id for label in labels if label.type == ACTION]
    firsts = [slot.probabilities[0] for slot in slots]
    return [(owners.index(k) + one.action, labels[0].cost, one.score) for k, one in enumerate(firsts)]


@pytest.mark.parametrize("is_json", [False, True], ids=["text", "json"])
@pytest.mark.parametrize("write", [ccb, slates, ca])
def test_counts_costs_and_probabilities(write, is_json, tmp_path):
    rng, kind = np.random.default_rng(0), write.__name__
    events = [json.dumps(record) if is_json else text for text, record in (write(rng) for _ in range(40))]
    path = tmp_path / ("a.json" if is_json else "a.vw")
    path.write_text(("\n" if is_json else "\n\n").join(events))
    peer = Workspace(f"--quiet {OPTIONS[kind]} {'--dsjson' * is_json}")
    actions, costs, chances = np.array([row for event in events for row in theirs(kind, peer.parse(event))]).T
    data = op.read_log(path, **({"action_range": (0, 9)} if kind == "ca" else {}))._data
    rows = data.sample(10**6, NeededColumns(data.kinds), 0)
    ours = np.array([float(name.removeprefix("a^i")) for name in rows.action.texts().to_pylist()])
    step = 9 / 64 if kind == "ca" else 1
    assert ours == pytest.approx(actions, abs=step / 2)
    assert -rows.reward == pytest.approx(costs, rel=1e-5)
    assert rows.propensity == pytest.approx(chances * step, rel=1e-5)
