import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from excite_solvers.linear.simplex import best_mixture, best_mixture_from_gram


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 20), st.sampled_from([1e-8, 1.0, 1e8]))
def test_no_vertex_improves_on_the_mixture(seed, rows, count, unit):
    rng = np.random.default_rng(seed)
    vertices, target = rng.normal(size=(rows, count)), rng.normal(size=rows)
    V, z = unit * vertices, unit * target
    for weights in best_mixture(V, z), best_mixture_from_gram(V.T @ V, V.T @ z, z @ z):
        assert weights.min() >= 0
        assert weights.sum() <= 1 + 1e-12
        slopes = vertices.T @ (target - vertices @ weights)
        # The Frank-Wolfe gap bounds the distance to the optimum.
        assert max(slopes.max(), 0) - slopes @ weights < 1e-7


def test_a_target_inside_the_hull_is_met_and_leaves_slack():
    assert best_mixture(np.eye(3), np.array([0.2, 0.3, -1.0])) == pytest.approx([0.2, 0.3, 0])
