"""A scikit-learn estimator as the reward model, on the encoded matrix or on a frame of named columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures, StandardScaler
from worlds import PRICE_RANGE, as_slates, radio, shop, shop_prices, shop_slates

import offpolicy as op
from offpolicy.models.fitting.regressor import selects_columns_by_name


def picking(columns, transformer="passthrough", final=None):
    return make_pipeline(make_column_transformer((transformer, columns)), final or Ridge())


def by_city(rows=1500):
    """Arm 2 earns 0.6 in Oslo, and everything else 0.1. A third of the rows are in Oslo."""
    rng = np.random.default_rng(0)
    city = rng.choice(["Oslo", "Lima", "Pune"], rows)
    arm = rng.integers(3, size=rows)
    reward = rng.random(rows) < 0.1 + 0.5 * (arm == 2) * (city == "Oslo")
    return pd.DataFrame({"city": city, "arm": arm, "reward": 1 * reward, "propensity": 1 / 3})


def frames_given(log, policy=None, **options):
    """Evaluate with a model that takes every column, and return the frames that it saw."""
    frames = []

    def keep(frame):
        frames.append(frame)
        return np.zeros((len(frame), 1))

    model = picking(make_column_selector(), FunctionTransformer(keep))
    op.evaluate(log, policy, reward_model=model, **options)
    return frames


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (picking(["city"]), True),
        (picking("note"), True),
        (picking(pd.Index(["x"])), True),
        (picking(slice("x", "y")), True),
        (picking(make_column_selector(dtype_include=float)), True),
        (GridSearchCV(TransformedTargetRegressor(picking(["x"])), {}), True),
        (HistGradientBoostingRegressor(categorical_features=["city"]), True),
        (HistGradientBoostingRegressor(), False),
        (picking([0, 1]), False),
        (picking(slice(0, 2)), False),
        (picking(lambda table: [0]), False),
        (make_pipeline(StandardScaler(), Ridge()), False),
        (None, False),
    ],
)
def test_the_structure_says_whether_columns_are_picked_by_name(estimator, expected):
    assert selects_columns_by_name(estimator) == expected


@pytest.mark.parametrize("final", [Ridge(), LogisticRegression(C=100)], ids=["regressor", "classifier"])
def test_a_pipeline_learns_from_the_columns_that_it_names(final):
    crossed = make_pipeline(OneHotEncoder(), PolynomialFeatures(interaction_only=True))
    model = picking(["city", "arm"], crossed, final)
    log = op.read_log(by_city(), action="arm")
    values = [op.evaluate(log, f"always:{arm}", estimator="dm", reward_model=model).value for arm in (0, 2)]
    assert values == pytest.approx([0.1, 0.1 + 0.5 / 3], abs=0.04)


def test_a_pipeline_is_used_even_where_a_linear_model_would_predict_better():
    table = by_city()
    model = picking(["city"], OneHotEncoder())
    result = op.evaluate(op.read_log(table, action="arm"), "always:2", estimator="dm", reward_model=model)
    assert result.value == pytest.approx(table["reward"].mean(), abs=0.005)


def test_the_frame_holds_the_logs_features_and_action():
    table = shop(300).assign(
        joined=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(300) % 7, unit="D"),
        tags=[["new", "mobile"], ["old"]] * 150,
        score_c=np.arange(300) % 5.0,
    )
    frame = frames_given(op.read_log(table, per_action="score"), "uniform")[0]
    assert set(frame) == {"x", "y", "city", "joined", "tags", "score", "action"}
    logged = frame.merge(table, on=["x", "y"], suffixes=("", " logged"))
    assert len(logged) == len(frame)
    assert logged["city"].tolist() == logged["city logged"].tolist()
    assert logged["action"].tolist() == logged["action logged"].tolist()
    assert logged["joined"].dt.date.tolist() == logged["joined logged"].dt.date.tolist()
    assert logged["tags"].map(set).tolist() == logged["tags logged"].map(set).tolist()
    np.testing.assert_array_equal(logged["score"], logged["score_c"].where(logged["action"] == "c"))


def test_the_frame_holds_items_positions_and_amounts():
    assert set(frames_given(op.read_log(radio(300)), "uniform")[0]["item"]) <= set(radio(300)["item"])
    assert set(frames_given(as_slates(shop_slates(200)), "uniform")[0]["position"]) == {1, 2}
    prices = frames_given(op.read_log(shop_prices(300), action_range=PRICE_RANGE), "always:30")[0]["action"]
    assert prices.between(*PRICE_RANGE).all()


def test_the_action_is_withheld_where_the_policy_is_known_only_at_the_logged_one():
    frames = frames_given(op.read_log(shop(300).assign(new=0.25), ignore="new"), target_probability="new")
    assert set(pd.concat(frames)["action"]) == {""}


def test_a_plain_regressor_gets_the_encoded_matrix():
    shapes = set()

    class Spy(RegressorMixin, BaseEstimator):
        def fit(self, x, y):
            shapes.add((type(x), x.shape[1]))
            return self

        def predict(self, x):
            return np.zeros(len(x))

    op.evaluate(op.read_log(shop(300)), "uniform", reward_model=Spy())
    numbers, cities, actions = 2, 3, 4
    assert shapes == {(np.ndarray, numbers + cities + actions)}


def test_a_failure_says_what_the_model_was_given():
    log = op.read_log(by_city(300), action="arm")
    with pytest.raises(op.InputError, match=r'(?s)reward model Pipeline raised.*columns "city", "arm"'):
        op.evaluate(log, "always:2", reward_model=picking(["town"], OneHotEncoder()))
    by_function = make_pipeline(FunctionTransformer(lambda frame: frame[["city"]]), Ridge())
    with pytest.raises(op.InputError, match=r"(?s)reward model Pipeline raised.*matrix of encoded features"):
        op.evaluate(log, "always:2", reward_model=by_function)


def test_the_users_model_is_used_even_where_ours_would_fit_better():
    constant = DummyRegressor(strategy="constant", constant=0.9)
    result = op.evaluate(op.read_log(shop(600)), "uniform", estimator="dm", reward_model=constant)
    assert result.estimates["dm"] == pytest.approx(0.9)
