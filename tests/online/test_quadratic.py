from itertools import product

import numpy as np
import pytest

from excite_solvers.online.kernels.quadratic import maximise

rng = np.random.default_rng(0)


def solve(Q, b, low=-1e9, high=1e9, radius=np.inf):
    x = np.zeros(len(b))
    maximise(Q, b, np.full(len(b), low, float), np.full(len(b), high, float), radius, x)
    return x


def values(Q, b, points):
    return np.einsum("...i,ij,...j->...", points, Q, points) + 2 * points @ b


def sphere(n, radius):
    points = rng.standard_normal((100_000, n))
    return radius * points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.mark.parametrize("n", [1, 2, 3, 5])
@pytest.mark.parametrize("lean", [1.0, 1e-9, 1e-17, 0.0])
def test_sphere_meets_the_optimality_conditions_and_beats_brute_force(n, lean):
    """``lean`` is how much of b lies along the leading eigenvector; at 0 it is the hard case."""
    points = sphere(n, 2.0)
    for scale in (1e-12, 1.0, 1e12):
        basis = np.linalg.qr(rng.standard_normal((n, n)))[0]
        spectrum = np.sort(rng.standard_normal(n))
        pull = 0.1 * rng.standard_normal(n) * np.r_[np.ones(n - 1), lean]
        Q, b = basis * spectrum @ basis.T, basis @ pull
        x = solve(scale * Q, scale * b, radius=2.0)
        multiplier = x @ (Q @ x + b) / 4
        assert np.linalg.norm(x) == pytest.approx(2.0, rel=1e-12)
        assert Q @ x + b == pytest.approx(multiplier * x, abs=1e-9)
        assert multiplier >= spectrum[-1] - 1e-9
        assert values(Q, b, x) >= values(Q, b, points).max() - 1e-12


def test_the_hard_case_by_hand():
    x = solve(np.diag([1.0, 2.0]), np.array([0.5, 0.0]), radius=1.0)
    assert np.abs(x) == pytest.approx([0.5, np.sqrt(0.75)])


@pytest.mark.parametrize("n", [1, 2, 4, 7])
def test_a_box_gives_its_best_corner(n):
    corners = np.array(list(product([-1.0, 0.5], repeat=n)))
    for _ in range(20):
        root, b = rng.standard_normal((n, n)), rng.standard_normal(n)
        Q = root @ root.T
        assert values(Q, b, solve(Q, b, -1.0, 0.5)) == pytest.approx(values(Q, b, corners).max())


def test_box_and_ball_together_come_close_to_brute_force():
    points, shares = np.clip(sphere(3, 1.2), -0.5, 1.0), []
    for _ in range(30):
        root, b = rng.standard_normal((3, 3)), rng.standard_normal(3)
        x = solve(root @ root.T, b, -0.5, 1.0, 1.2)
        assert np.linalg.norm(x) <= 1.2 + 1e-9 and x.min() >= -0.5 - 1e-9 and x.max() <= 1.0 + 1e-9
        shares.append(values(root @ root.T, b, x) / values(root @ root.T, b, points).max())
    assert np.mean(shares) > 0.97
