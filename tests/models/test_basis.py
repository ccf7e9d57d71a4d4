import numpy as np
import pytest

from offpolicy.models.scoring.basis import NystromFeatures


def test_the_bandwidth_is_the_distance_between_rows_and_not_between_their_means():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 200))
    features = NystromFeatures.fit(x, np.ones(200), rng)
    assert 1 / features.stretch[0] == pytest.approx(np.sqrt(2 * 200), rel=0.02)
    assert np.abs(features.expand(x)[:, 1:].mean(axis=0)).max() < 0.02
