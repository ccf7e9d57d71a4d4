"""In a browser, for every decision and kind of action: a page agrees with itself and with the JSON."""

# ruff: noqa: F811
import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from browsing import browser, for_everyone, illegible_labels, opened, rows_of, section, shows  # noqa: F401
from worlds import (
    ACTIONS,
    FIXED,
    PRICE_RANGE,
    as_slates,
    radio,
    shop,
    shop_prices,
    shop_rewards,
    shop_slates,
    tags,
)

import offpolicy as op

pytestmark = pytest.mark.slow
DAYS = pd.Timestamp("2025-03-03") + pd.to_timedelta(np.arange(6000) // 500, "D")
TABLE = shop(6000, skills=[0.0]).drop(columns="logger").assign(timestamp=DAYS)
TABLE["left"] = np.random.default_rng(0).binomial(1, np.where(TABLE.action == "c", 0.2, 0.05))
BANNERS = {"ship": "Ship:", "do-not-ship": "Do not ship:", "keep-testing": "Keep testing:"}
SYNTAX = r"always:|logger:|action:|python:|[<>]=|--[a-z]|[a-z]=|\bspends\b|\blift\b"


def east(rows):
    return np.where(rows.x > 0, "007", "NA")


def west(rows):
    return np.where(rows.x > 0, "NA", "007")


def north(rows):
    return np.where(rows.y > 0, "c", "d")


def half_right(rows):
    return np.where(rows.y > 0, east(rows), west(rows))


def gift(rows):
    return np.where(rows.x > -0.2, "gift", "NA")


def by_x(rows):
    return np.where(rows.x > 0, 36.0, 24.0)


def ranker(sign):
    return op.as_policy(lambda rows: sign * shop_rewards(rows), actions=ACTIONS)


def choices(table=TABLE, **reading):
    return op.read_log(table, **{"outcomes": "left", **reading})


def as_loss():
    return choices(TABLE.assign(miss=1 - TABLE.reward), loss="miss", ignore="reward")


def slates():
    return as_slates(shop_slates(3000))


def amounts():
    return op.read_log(shop_prices(6000), action_range=PRICE_RANGE)


def label_sets():
    return op.read_log(tags(3000), label_sets=True, loss="loss")


def items():
    return op.read_log(radio(6000))


def same_genre(rows):
    return rows["item"].str[0] + "0"


def other_genre(rows):
    return np.where(rows["item"].str[0] == "a", "b0", "a0")


CASES = {
    "ship": (choices, east, {"by": "city,y"}, "ship"),
    "a named baseline": (choices, east, {"against": "007", "by": "x"}, "ship"),
    "several loggers": (lambda: op.read_log(shop(6000, skills=(0.1, -0.5, 0))), east, {"by": "city"}, "ship"),
    "a loss": (as_loss, east, {"by": "y"}, "ship"),
    "net of costs": (choices, east, {"cost": {"007": 0.05}}, "ship"),
    "a budget": (choices, east, {"cost": {"007": 1}, "budget": 0.6, "guard": "left<=0.01"}, "ship"),
    "worse": (choices, west, {"by": "y"}, "do-not-ship"),
    "a broken guard": (choices, north, {"guard": "left<=1%"}, "do-not-ship"),
    "over budget": (choices, east, {"cost": {"007": 1}, "budget": 0.3}, "do-not-ship"),
    "chance": (choices, half_right, {"by": "y", "anytime": True}, "keep-testing"),
    "a guard not shown": (choices, east, {"guard": "left<=-0.035", "anytime": True}, "keep-testing"),
    "slates that ship": (slates, ranker(1), {"by": "city"}, "ship"),
    "slates that lose": (slates, ranker(-1), {}, "do-not-ship"),
    "slates by chance": (slates, "popularity", {}, "keep-testing"),
    "amounts that ship": (amounts, by_x, {"by": "city"}, "ship"),
    "amounts that lose": (amounts, "always:47", {}, "do-not-ship"),
    "amounts by chance": (amounts, "always:18.5", {}, "keep-testing"),
    "labels that ship": (label_sets, "action:right", {"by": "x"}, "ship"),
    "labels that lose": (label_sets, "always:a", {"cost": {"a": 1}, "budget": 1}, "do-not-ship"),
    "labels by chance": (label_sets, "uniform", {"against": "always:a"}, "keep-testing"),
    "items that ship": (items, same_genre, {}, "ship"),
    "items that lose": (items, other_genre, {"against": "repeat"}, "do-not-ship"),
    "items by chance": (items, "always:a0", {}, "keep-testing"),
}


@cache
def evaluated(case):
    """Return a case's log and its result."""
    read, policy, options, _ = CASES[case]
    log = read()
    if policy == "action:right":
        table = tags(3000)
        right = ["|".join(np.array(["a", "b"])[row]) for row in (table[["x", "y"]] > 0).to_numpy()]
        log = op.read_log(table.assign(right=right), label_sets=True, loss="loss")
    return log, op.evaluate(log, policy, threads=1, **options)


def check_changes(cells, part, sign, scale):
    """Check the cells of a change, its interval and the finding against a part of the JSON."""
    change, interval, finding = cells
    if part["lift_interval"] is None:
        assert finding == "cannot tell"
    elif part["lift_interval"] == [0, 0]:
        assert (change, finding) == ("none", "the same")
    else:
        low, high = part["lift_interval"]
        assert shows(change, sign * part["lift"], scale=scale)
        assert shows(interval, *sorted([sign * low, sign * high]), scale=scale)
        assert finding == ("better" if low > 0 else "worse" if high < 0 else "unclear")


def check_page(page, result, is_loss):
    """Check what every page with figures must hold. Return the sign and the scale of its changes."""
    data = json.loads(json.dumps(result.to_dict()))
    banner, interval_sentence = page.locator("header p").all_inner_texts()[:2]
    text = for_everyone(page)
    sign = -1 if is_loss else 1
    before, after = re.search(r"from (\S+) to (\S+),", banner).groups()
    scale = 100 if before.endswith("%") else 1
    assert banner.startswith(BANNERS[data["decision"]])
    assert shows(f"{before} {after}", data["value"] - sign * data["lift"], data["value"], scale=scale)
    low, high = re.search(r"between (\S+) and ([-+][\d.,]*\d)", interval_sentence).groups()
    assert shows(f"{low} {high}", *sorted(sign * end for end in data["lift_interval"]), scale=scale)

    # The first plot has the baseline and the policy, and nothing else. The analyst's table agrees with it.
    first_plot = page.locator("header svg")
    assert {before, after} <= set(first_plot.locator("text").all_text_contents())
    assert first_plot.locator("use[style*='stroke']").count() - first_plot.locator("[id^=xtick]").count() == 2
    (starred,) = [
        row for row in rows_of(section(page, "For the analyst")) if row[0].endswith(" *") and len(row) == 7
    ]
    assert (starred[3], starred[5]) == (before, f"{low} to {high}")

    for row, part in zip(rows_of(section(page, "Does it hold everywhere?")), data["by"], strict=True):
        assert row[0] == f"{part['column']} is {part['value']}"
        assert shows(row[1], part["share"], scale=100)
        check_changes(row[2:], part, sign, scale)
    for column in {part["column"] for part in data["by"]}:
        parts = [part for part in data["by"] if part["column"] == column]
        assert sum(part["share"] * part["lift"] for part in parts) == pytest.approx(data["lift"])

    assert ("Next:" in text) == (data["decision"] != "ship")
    assert re.findall(SYNTAX, text) == []
    assert ("no further look" in page.inner_text("main")) <= (data["decision"] != "keep-testing")
    assert illegible_labels(page) == []
    return sign, scale


def check_segments(page, explanation, sign, scale):
    """Check that the page has the segments of `explain`."""
    shown = section(page, "Who gets what")
    segments = explanation.to_dict()["segments"]
    rows = [row for row in rows_of(shown) if not row[0].startswith("Slot")]
    if explanation._agreement < 0.4:
        assert (
            rows == [] and "No few segments" in shown.inner_text() and "No few segments" in repr(explanation)
        )
        return
    if len(segments) == 1:
        assert segments[0]["action"] in shown.inner_text()
        return
    for row, segment in zip(rows, segments, strict=True):
        assert segment["rule"] in row[0] and segment["action"] in row[0] and row[0].endswith(".")
        assert shows(row[1], segment["share"], scale=100)
        if segment["slot"] is None:
            check_changes(row[2:], segment, sign, scale)
        else:
            assert row[0].startswith(f"In slot {segment['slot']},")


@pytest.mark.parametrize("case", CASES)
def test_the_figures_of_a_page_agree(case, browser, tmp_path):
    _, policy, options, decision = CASES[case]
    log, result = evaluated(case)
    assert result.decision == decision
    page = opened(browser, result, tmp_path / "a.html", 360)
    sign, scale = check_page(page, result, is_loss="loss" in op.check(log).roles)
    assert " ".join(repr(result).split()).startswith(page.inner_text(".verdict"))
    if case.startswith("labels"):
        assert 'It most often gives: "' in section(page, "Who gets what").inner_text()
    elif not {"cost", "anytime"} & set(options):  # which `explain` does not take
        check_segments(page, op.explain(policy, log, against=options.get("against"), threads=1), sign, scale)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "rules", "depth": 4},
        {"method": "dr", **FIXED},
        {"method": "trees", "cost": {"007": 1, "NA": 2}, "budget": 0.5},
        {"method": "trees", "cost": {"007": 0.1}, "against": "c"},
    ],
)
def test_a_learned_policy_has_the_segments_of_explain(options, browser, tmp_path):
    log = choices()
    learned = op.learn(log, by="city", threads=1, **options)
    page = opened(browser, learned, tmp_path / "a.html", 360)
    sign, scale = check_page(page, learned.evaluation, is_loss=False)
    explanation = op.explain(learned.policy, log, against=options.get("against"), threads=1)
    check_segments(page, explanation, sign, scale)
    assert explanation.baseline == learned.evaluation.baseline
    total = sum(segment.share * segment.lift for segment in explanation.segments)
    assert total == pytest.approx(learned.evaluation.lift)
    terms = {row[0] for row in rows_of(section(page, "For the analyst")) if len(row) == 2}
    assert {f"method {learned.method}", *(name.replace("_", "-") for name in learned.settings)} <= terms
    assert "of that name" not in page.inner_text("main")


def test_the_frontier_is_shown_in_totals(browser, tmp_path):
    _, result = evaluated("a budget")
    page = opened(browser, result, tmp_path / "a.html", 360)
    rows = rows_of(section(page, "What would another budget buy?"))
    (own,) = [row for row in rows if row[0].endswith("this policy")]
    baseline_value = result.value - result.lift
    assert shows(f"{own[1]} {own[2]} {own[6]}", result.spent, result.spent, result.lift, scale=6000)
    assert shows(f"{own[3]} {own[5]}", result.value, result.at_random.value, scale=100)
    for row, point in zip([row for row in rows if row is not own], result.frontier[::2], strict=True):
        assert shows(" ".join(row[1:3]), point.spent, point.reached, scale=6000)
        assert shows(" ".join(row[3:6]), point.value, *point.interval, point.untargeted, scale=100)
        assert shows(row[6], point.value - baseline_value, scale=6000)
    text = for_everyone(page)
    assert "The budget of 0.6 is kept." in text
    assert "The guardrail that left rises by no more than 1 point is met" in text
    assert "The budget of 0.3 is exceeded." in for_everyone(
        opened(browser, evaluated("over budget")[1], tmp_path / "b.html")
    )


def test_a_part_that_goes_against_the_decision_is_explained(browser, tmp_path):
    text = for_everyone(opened(browser, evaluated("chance")[1], tmp_path / "a.html"))
    assert "It does better where y is above" in text and "That does not change the decision" in text
    assert re.search(r"about [\d,]+ more decisions \(\d+ days at this log's pace\)", text)
    text = for_everyone(opened(browser, evaluated("a guard not shown")[1], tmp_path / "a.html"))
    assert "These gains do not change the decision, because the guardrail on left" in text
    assert "clear of zero" not in repr(evaluated("a guard not shown")[1])
    mostly_right = op.evaluate(choices(), lambda rows: np.where(rows.y > -0.8, east(rows), west(rows)))
    assert "The gain elsewhere outweighs that" in for_everyone(
        opened(browser, mostly_right, tmp_path / "a.html")
    )


def test_a_page_that_cannot_judge_claims_nothing(browser, tmp_path):
    options = {"guard": "left<=0.5", "by": "city", "cost": {"NA": 1}, "budget": 1}
    untried = op.evaluate(choices(), gift, **options)
    text = for_everyone(opened(browser, untried, tmp_path / "a.html", 360))
    assert 'Where x is above -0.2, it gives "gift".' in text and "try the policy live" in text
    copied = op.evaluate(choices(pd.concat([TABLE, TABLE])), east, **options)
    assert copied.guards[0].status == "met"
    texts = [text, for_everyone(opened(browser, copied, tmp_path / "b.html", 360))]
    assert "cannot be believed" in texts[1] and "remove the copies" in texts[1]
    for text in (*texts, repr(copied).partition("For the analyst")[0]):
        assert not re.search(r"is met|better|interval|between|another budget|everywhere", text)


def test_slates_and_amounts_say_who_gets_what(browser, tmp_path):
    learned = op.learn(slates(), method="trees", threads=1)
    rows = rows_of(section(opened(browser, learned, tmp_path / "a.html"), "Who gets what"))
    assert [row[0] for row in rows[:2]] == ["Slot 1", "Slot 2"]
    assert {row[0][:9] for row in rows[2:]} == {"In slot 1", "In slot 2"}
    rows = rows_of(
        section(opened(browser, evaluated("amounts that ship")[1], tmp_path / "b.html"), "Who gets what")
    )
    assert {row[0].partition(" (")[0] for row in rows} == {
        "Where x is above 0, the amount is about 36.0",
        "Where x is at most 0, the amount is about 24.0",
    }


@pytest.mark.parametrize("width", [360, 1000])
def test_a_leaderboard_leads_with_what_ships(width, browser, tmp_path):
    def boldest(rows):
        return np.where(rows.y.abs() > rows.x.abs(), north(rows), east(rows))

    def timid(rows):
        return np.where(rows.x > 0, "007", "d")

    board = op.compare(
        choices(), [boldest, east, timid, "always:d"], guard="left<=-0.01", by="city", threads=1
    )
    assert board.policies["boldest"].lift > board.policies["east"].lift
    assert [standing.decision for standing in board.policies.values()][:2] == ["ship", "ship"]
    page = opened(browser, board, tmp_path / "a.html", width)
    text = for_everyone(page)
    assert text.index("Ship:") < text.index("That is east against")
    assert "boldest looks better still, but the guardrail on left is" in text
    for row, standing in zip(rows_of(section(page, "The leaderboard")), board.policies.values(), strict=True):
        figures = [standing.value - standing.lift, standing.value, standing.lift, *standing.lift_interval]
        assert shows(" ".join(row[1:5]), *figures, scale=100)
        assert bool(row[6]) == (standing.decision != "ship")
    subgroups = [part for standing in board.to_dict()["policies"].values() for part in standing["by"]]
    for row, part in zip(rows_of(section(page, "Does it hold everywhere?")), subgroups, strict=True):
        check_changes(row[2:], part, 1, 100)
    assert re.findall(SYNTAX, text) == [] and illegible_labels(page) == []


def test_the_look_up_has_the_items_of_the_log(browser, tmp_path):
    table = radio(2000)
    popular_elsewhere = [[f"z{k}", f"z{(k * 7 + 1) % 3500}"] for k in range(3500)] * 3
    learned = op.learn(
        table,
        demos=popular_elsewhere,
        method="nce-likelihood",
        epochs=2,
        dim=4,
        alpha=0.1,
        l2=1e-3,
        tie=0.01,
        threads=1,
    )
    page = opened(browser, learned, tmp_path / "a.html", 360)
    rows = rows_of(section(page, "What follows an item?"))
    assert {row[0] for row in rows} == set(table["item"])
    assert {name for row in rows for name in row[1].split(" · ")} <= set(table["action"])
    later = op.evaluate(radio(2000, seed=1), learned.policy, threads=1)
    assert rows_of(section(opened(browser, later, tmp_path / "b.html"), "What follows an item?")) == rows
    assert illegible_labels(page) == []
