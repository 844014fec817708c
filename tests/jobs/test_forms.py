"""Continuous-time and transfer-function forms, against SciPy's sampling and direct evaluation."""

import numpy as np
import pytest
from scipy.signal import cont2discrete

from excite import LinearModel


def model_of(A, B, C, D, dt=0.1, **fields):
    A, B, C, D = map(np.atleast_2d, (A, B, C, D))
    names = {"inputs": [f"u{j}" for j in range(D.shape[1])], "outputs": [f"y{i}" for i in range(len(D))]}
    rest = {
        "x_offset": np.zeros(len(A)),
        "y_offset": np.zeros(len(D)),
        "order": len(A),
        "delay": [0] * D.shape[1],
    }
    fixed = {"poles": [], "gain": D, "samples": 0, "verdict": "trusted"}
    return LinearModel(dt=dt, A=A, B=B, C=C, D=D, **names, **fixed, **rest | fields)


def response(form, at):
    return form.C @ np.linalg.solve(at * np.eye(len(form.A)) - form.A, form.B) + form.D


@pytest.mark.parametrize("units", [1, 1e-9, 1e9])
def test_the_sampled_plant_comes_back_with_its_integrator(units):
    A = np.array([[0, 1, 0], [0, -1, 5], [0, -5, -1.0]])
    B, C, D = np.array([[0, 1], [1, 0], [0, 2.0]]), units * np.eye(3)[:2], units * np.eye(2)
    model = model_of(*cont2discrete((A, B, C, D), 0.1)[:4])
    form = model.to_continuous()
    assert form.conversion == "zoh" and np.allclose(form.A, A) and np.allclose(form.B, B)
    for system, tf in ((model, model.to_transfer_function()), (form, model.to_transfer_function(True))):
        value = np.polyval(np.moveaxis(tf.numerator, 2, 0), 0.5j) / np.polyval(tf.denominator, 0.5j)
        assert value == pytest.approx(response(system, 0.5j), rel=1e-9, abs=0)


def test_dead_time_and_offsets_carry_over():
    A, B = [[0.9, 0, 0.1], [0, 0, 0], [0, 1, 0]], [[0], [1], [0]]
    model = model_of(A, B, [[1, 0, 0]], [[0]], order=1, delay=[2], x_offset=[3, 0, 0])
    form = model.to_continuous()
    assert (form.delay, -form.x_offset[0] / form.A[0, 0]) == ([0.2], pytest.approx(30))
    assert "z^-2 (0.1) / (z - 0.9)" in model.to_transfer_function().summary()
    assert "exp(-0.2 s) (1.053605) / (s + 1.053605)" in model.to_transfer_function(True).summary()


@pytest.mark.parametrize("pole", [0, -0.5])
def test_a_pole_without_a_counterpart_is_said_to_be_approximated(pole):
    model = model_of(pole, 1, 2, 0)
    form = model.to_continuous()
    assert "Tustin" in form.summary()
    assert response(form, 20j * np.tan(0.05)) == pytest.approx(response(model, np.exp(0.1j)))
