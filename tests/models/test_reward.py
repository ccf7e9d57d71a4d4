import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from worlds import shop

import offpolicy as op
from offpolicy.data.workers import Threads
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import blend
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.scoring.linear import products


def encoded(table):
    log = op.read_log(table)._data
    rows = log.sample(10**6, log.everything, 0)
    return Encoding.fit(log, rows, log.kinds).decisions(rows, np.arange(len(rows)) % 4)


def test_a_blend_finds_a_shape_that_no_line_has():
    table = shop(3000, skills=(0,))
    truth = np.where((table["x"].abs() < 0.7) == (table["action"] == "c"), 0.8, 0.2)
    data = encoded(table.assign(reward=np.random.default_rng(0).binomial(1, truth)))
    fits = reward.cross_fit(reward.suitable_families(data, np.random.default_rng(0)), data, Threads(1))
    model = blend(fits, data)
    assert np.abs(model.predicted - truth).mean() < 0.4 * np.abs(fits[0].predicted() - truth).mean()
    held = data.fold == 2
    assert data[held].predict(model.without(2)) == pytest.approx(model.predicted[held], abs=1e-4)


def test_the_optimiser_solves_ridge_regression():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 4)) * [1, 10, 100, 0.1], rng.normal(size=50)
    found = minimise(
        lambda w: (np.sum((x @ w - y) ** 2), 2 * x.T @ (x @ w - y)),
        np.zeros(4),
        3.0,
        2 * (x * x).sum(axis=0),
        tolerance=1e-12,
    )
    assert found == pytest.approx(Ridge(3.0, fit_intercept=False).fit(x, y).coef_, rel=1e-4)


@pytest.mark.parametrize("thin", [None, 0, 1])
@pytest.mark.parametrize("eligible", [2, 20])
def test_every_way_to_score_eligible_actions_agrees(thin, eligible):
    rng = np.random.default_rng(0)
    tables, actions = (
        [rng.normal(size=(n, 5)).round() for n in (7, 100)],
        rng.integers(100, size=(7, eligible)),
    )
    expected = np.take_along_axis(tables[0] @ tables[1].T, actions, axis=1)
    given = [sparse.csr_array(table) if k == thin else table for k, table in enumerate(tables)]
    assert products(*given, actions) == pytest.approx(expected)
