import lightgbm
import numpy as np
import pytest
from scipy import sparse
from worlds import ACTION_FEATURES, ACTIONS, shop

import offpolicy as op
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.fitting import families
from offpolicy.models.fitting.booster import BoostingRows
from offpolicy.models.fitting.boosting import grow_reward_trees, pair_table
from offpolicy.models.fitting.reward import linear_family
from offpolicy.models.scoring.linear import products, weighted_sums
from offpolicy.models.scoring.model import Inputs
from offpolicy.models.scoring.trees import Trees


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("rows", "columns", "actions"), [(0, 40, 3), (9, 5, 3), (1_500, 300, 6), (50, 40, 30)]
)
def test_products_equal_their_definition_at_every_shape(form, rows, columns, actions):
    rng = np.random.default_rng(0)
    x, table, weights = (rng.normal(size=s) for s in ((rows, columns), (actions, columns), (rows, actions)))
    assert np.allclose(products(form(x), table, None), np.einsum("nd,kd->nk", x, table))
    assert np.allclose(weighted_sums(weights, form(x)), np.einsum("nk,nd->kd", weights, x))


@pytest.mark.parametrize("binary", [True, False])
def test_newtons_method_agrees_with_lbfgs(binary, monkeypatch):
    table = shop(400).assign(**{f"score_{name}": lambda t: t.x * t.y % 1 for name in ACTIONS[:2]})
    table["reward"] += 0 if binary else table["y"]
    log = op.read_log(table, action_features=ACTION_FEATURES, per_action="score")._data
    rows = log.sample(400, log.everything, 0)
    data = Encoding.fit(log, rows, log.kinds).decisions(rows, np.zeros(400, int))

    def predicted(work):
        monkeypatch.setattr(families, "NEWTON_WORK", work)
        return data.predict(linear_family(data).fit(data, {"penalty": 4.0}, None, None))

    assert predicted(1e9) == pytest.approx(predicted(0), abs=0.01)


def test_trees_score_as_lightgbm_does():
    rng = np.random.default_rng(0)
    x, action = (
        np.c_[np.ones(2000), rng.normal(size=(2000, 3))].astype(np.float32),
        rng.integers(150, size=2000),
    )
    inputs = Inputs(x, np.ones((150, 1), np.float32))
    examples = BoostingRows(pair_table(inputs, action[:, None]), x[:, 1] * (action % 3) + x[:, 2])
    text = grow_reward_trees(examples, 20, False, {"num_leaves": 32}, categorical_feature=[0])
    every = np.tile(np.arange(150), (50, 1))
    expected = lightgbm.Booster(model_str=text).predict(pair_table(inputs[:50], every)).reshape(50, 150)
    assert Trees(text, 0.0, 1.0).scores(inputs[:50], None) == pytest.approx(expected, abs=1e-5)
