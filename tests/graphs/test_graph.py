"""The whole method, on networks whose graph is known."""

import json

import numpy as np
import pytest
from numpy.polynomial.legendre import legval

from excite_solvers.errors import NotIdentifiableError, TooLargeError
from excite_solvers.record import Record
from excite_solvers.registry import Shape, find_method
from excite_solvers.results import parse_result
from tests.graphs.networks import hidden_steps, mistakes, random_network, simulate


def graph(x, u=None, **params):
    return find_method("graph").run(Record.of(u, x), params)


def network(seed, samples=2000, nodes=5):
    rng = np.random.default_rng(seed)
    return random_network(rng, nodes), rng.normal(size=(samples, nodes)), rng


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize("params", [{}, {"lags": 3}])
def test_ten_nodes_are_recovered_from_500_samples_in_most_draws(params):
    draws = [network(seed, 500, 10) for seed in range(12)]
    errors = [mistakes(graph(simulate(C, noise), **params).edges, C) for C, noise, _ in draws]
    assert errors.count((0, 0)) > 6 and np.sum(errors) <= 6


def test_edges_run_from_cause_to_effect_even_over_a_long_delay():
    x = np.random.default_rng(0).normal(size=(600, 3))
    x[7:, 0] += 0.5 * x[:-7, 2]
    result = graph(x)
    assert result.edges == [[2, 0]]
    assert result.coefficients[6, 0, 2] == pytest.approx(0.5, abs=0.1)
    assert result.strength[0] == pytest.approx(0.2, abs=0.07)
    assert "y0 <- y2" in parse_result(json.loads(result.model_dump_json())).summary()


def test_the_model_is_in_the_logged_units():
    C, noise, _ = network(1)
    x, units = simulate(C, noise), np.array([1e-6, 1, 1e6, 3, 1e-2])
    logged = (x + 300) * units
    result = graph(logged)
    assert result.edges == graph(x).edges and mistakes(result.edges, C) == (0, 0)
    past = np.stack([logged[10 - lag : -lag] for lag in range(1, 11)])
    predicted = result.offset + np.einsum("kji,kti->tj", result.coefficients, past)
    assert np.std((logged[10:] - predicted) / units - noise[10:]) < 0.1
    np.testing.assert_allclose(result.noise_std, units, rtol=0.06)


def test_a_known_input_is_not_mistaken_for_edges():
    C, noise, rng = network(2)
    u = np.convolve(rng.normal(size=2004), np.ones(5), "valid")
    noise[1:, [0, 3]] += u[:-1, None]
    x = simulate(C, noise)
    result = graph(x, u)
    assert mistakes(result.edges, C) == (0, 0) and result.input_edges == [[0, 0], [0, 3]]
    np.testing.assert_allclose(result.input_coefficients[0, :, 0], [1, 0, 0, 1, 0], atol=0.05)
    assert "shared_disturbance" in codes(graph(x))


def test_unknown_steps_are_found():
    C, noise, rng = network(3, 1000, 10)
    outside = hidden_steps(rng, 1000, 10)
    x = simulate(C, noise + outside)
    result = graph(x)
    assert mistakes(result.edges, C) == (0, 0)
    assert mistakes(graph(x, unknown_inputs=False).edges, C)[0] > 0
    jumps, steps = (
        np.diff(outside[:, 1], prepend=0),
        [step for step in result.outside_steps if step.node == 1],
    )
    np.testing.assert_allclose([step.sample for step in steps], np.flatnonzero(jumps), atol=2)
    np.testing.assert_allclose([step.size for step in steps], jumps[jumps != 0], atol=1)
    assert {step.node for step in result.outside_steps} == {1, 3, 5, 7, 9}


@pytest.mark.parametrize("shape", [lambda t: 4 * t, lambda t: 3 * np.sin(8 * t)])
def test_unknown_drift_is_found(shape):
    C, noise, _ = network(4)
    time = np.linspace(-1, 1, len(noise))
    noise[:, :3] += shape(time)[:, None]
    result = graph(simulate(C, noise))
    assert mistakes(result.edges, C) == (0, 0)
    drift = legval(time, np.append(result.offset[0], result.outside_drift[0]))
    assert np.std(drift - shape(time)) < 0.3 and not result.outside_drift[3:].any()


def test_short_runs_are_not_joined():
    C, _, rng = network(5)
    kicks = np.append(10, np.ones(29))[:, None]
    runs = [simulate(C, rng.normal(size=(30, 5)) * kicks)[1:] for _ in range(60)]
    assert mistakes(graph(runs).edges, C) == (0, 0)


@pytest.mark.parametrize("lost", ["values", "rows", "half a channel"])
def test_missing_values_add_no_edges_and_no_bias(lost):
    C, noise, rng = network(6, 8000)
    x = simulate(C, noise)
    where = {"values": rng.random(x.shape) < 0.05, "rows": rng.random(8000) < 0.02}
    x[where.get(lost, (slice(4000), 2))] = np.nan
    result = graph(x)
    assert mistakes(result.edges, C) == (0, 0) and codes(result) == ["gaps"]
    np.testing.assert_allclose(result.coefficients[:3], C, atol=0.05)


def test_spikes_are_counted_and_left_out():
    C, noise, _ = network(7)
    x = simulate(C, noise)
    x[[100, 700, 1500], 1] += 200
    result = graph(x)
    assert mistakes(result.edges, C) == (0, 0)
    assert result.findings[0].message.startswith("3 spikes in y1")


def test_exact_data():
    C, _, rng = network(8)
    u = rng.normal(size=(300, 5))
    result = graph(simulate(C, np.vstack([np.zeros(5), u[:-1]])), u, lags=3)
    assert mistakes(result.edges, C) == (0, 0) and result.outside_steps == []
    np.testing.assert_allclose(result.coefficients, C, atol=1e-9)


def test_fewer_samples_than_coefficients():
    x = np.random.default_rng(9).normal(size=(80, 30))
    x[1:, 0] += 2 * x[:-1, 5]
    x[2:, 9] -= 2 * x[:-2, 20]
    assert graph(x, lags=4).edges == [[5, 0], [20, 9]]


def test_constant_and_duplicated_channels_are_named():
    C, noise, _ = network(10)
    x = simulate(C, noise)
    result = graph(np.column_stack([x, np.full(2000, 0.1)]))
    assert mistakes(result.edges, C) == (0, 0) and codes(result) == ["constant_channel"]
    assert "duplicate_channel" in codes(graph(np.column_stack([x, 2 * x[:, 0]])))
    assert graph(np.ones((100, 2))).edges == []


def test_unusable_records_say_why():
    x = np.random.default_rng(11).normal(size=(100, 2))
    with pytest.raises(NotIdentifiableError, match="Lower lags"):
        graph(x, lags=95)
    with pytest.raises(NotIdentifiableError, match="y1 has no values"):
        graph(x * [1, np.nan])
    for shape, params in [
        (Shape(1000, 0, 500), {}),
        (Shape(1000, 0, 50), {"lags": 50}),
        (Shape(10**7, 0, 2), {}),
    ]:
        with pytest.raises(TooLargeError, match="at most"):
            find_method("graph").check(shape, params)


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_self_loops_of_a_simulation_without_noise(noise):
    rng = np.random.default_rng(0)
    A = np.array([[0.5, 0, 0], [0.7, 0.2, 0], [0, 0.4, 0.3]])
    u, x = rng.normal(size=300), noise * rng.normal(size=(300, 3))
    for k in range(299):
        x[k + 1] += A @ x[k] + [u[k], 0, 0]
    assert find_method("graph").run(Record.of(u, x), {}).edges == np.argwhere(A.T).tolist()
