import numpy as np
import pytest
from scipy import sparse

from offpolicy.models.linear import products, weighted_sums


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("rows", "columns", "actions"), [(0, 40, 3), (9, 5, 3), (1_500, 300, 6), (50, 40, 30)]
)
def test_products_equal_their_definition_at_every_shape(form, rows, columns, actions):
    rng = np.random.default_rng(0)
    x, table, weights = (rng.normal(size=s) for s in ((rows, columns), (actions, columns), (rows, actions)))
    assert np.allclose(products(form(x), table, None), np.einsum("nd,kd->nk", x, table))
    assert np.allclose(weighted_sums(weights, form(x)), np.einsum("nk,nd->kd", weights, x))
