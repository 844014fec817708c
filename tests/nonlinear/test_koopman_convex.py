import json

import numpy as np
import pytest

from excite_solvers.errors import InvalidInputError, NotIdentifiableError, TooLargeError
from excite_solvers.results import parse_result
from tests.nonlinear.plants import bent_circle, fit, slow_manifold


def test_a_bent_circle_is_a_rotation_of_order_two():
    x = bent_circle(130)
    result = fit("koopman_convex", None, x[:30], distortion=1.5)
    assert result.order == 2
    assert result.spectrum[2] < 1e-4
    np.testing.assert_allclose(np.sort_complex(result.eigenvalues), np.exp([-1j, 1j]), atol=1e-3)
    again = parse_result(json.loads(result.model_dump_json()))
    assert np.sqrt(np.mean((again.predict(None, x[:30], 130) - x)[30:] ** 2)) < 0.026
    assert "order 2" in again.summary()


def test_noise_gaps_units_and_a_long_record():
    rng = np.random.default_rng(0)
    x = bent_circle(2000) + 0.01 * rng.standard_normal((2000, 2))
    x[rng.random(2000) < 0.05, 0] = np.nan
    result = fit("koopman_convex", np.zeros(2000), (x + 300) * [1e-6, 1e3], degree=3, distortion=2)
    np.testing.assert_allclose(np.sort_complex(result.eigenvalues), np.exp([-1j, 1j]), atol=1e-3)
    assert result.fit.min() > 90


def test_decaying_runs_give_their_approximate_rates():
    result = fit("koopman_convex", None, slow_manifold(0, 6, 5, 0.0)[1], max_order=4, degree=3)
    np.testing.assert_allclose(result.eigenvalues, [0.9, 0.5], atol=0.04)


def test_noise_alone_is_reported_as_a_poor_fit():
    result = fit("koopman_convex", None, np.random.default_rng(0).standard_normal((30, 2)), degree=2)
    assert [finding.code for finding in result.findings] == ["poor_fit"]


def test_refusals():
    x = bent_circle(30)
    with pytest.raises(InvalidInputError, match="edmd"):
        fit("koopman_convex", np.arange(30), x)
    with pytest.raises(NotIdentifiableError):
        fit("koopman_convex", None, x[:5])
    with pytest.raises(TooLargeError):
        fit("koopman_convex", None, np.tile(x, 4))
