"""The table and the random-matrix study of Blanke and Lelarge's poster, with a column for ``lookahead``.

The poster gives no matrices for its aircraft, so the L-1011 stands in. Every planner has the power
``mean |u|^2 = 1``, meets the same noise, and is scored by the Frobenius error of least squares.
Gradient and TOPLE follow Algorithm 1: 10 random inputs, then a new plan there and half way. The oracle is
the gradient planner on the true plant. Greedy and look-ahead run through a session's state machine,
with the power kept at every tick. 200 trials by default; 1,000 with ``--full``.
"""

import sys
import time
from itertools import pairwise

import numpy as np

from benchmarks.report import table
from excite_solvers.config import SessionConfig
from excite_solvers.estimation.system import System
from excite_solvers.linear.planners import Criterion, Forecast, gradient_plan, tople_plan
from excite_solvers.linear.realisation import markov_parameters
from excite_solvers.online.experiment import Experiment
from excite_solvers.plants import published_plants


class Trial:
    """One run of ``x+ = A x + B u + w`` from rest."""

    def __init__(self, A, B, sigma, samples, known_B, seed):
        self.A, self.B, self.sigma, self.known_B, self.seed = A, B, sigma, known_B, seed
        self.rng = np.random.default_rng(seed)
        self.noise = sigma * self.rng.normal(size=(samples, len(A)))
        self.x, self.u, self.t = np.zeros((samples + 1, len(A))), np.zeros((samples, B.shape[1])), 0

    def play(self, inputs):
        for u in inputs:
            t = self.t
            self.u[t], self.x[t + 1], self.t = u, self.A @ self.x[t] + self.B @ u + self.noise[t], t + 1

    def random(self, count):
        return full_power(self.rng.normal(size=(count, self.B.shape[1])))

    def regressors(self, t):
        return self.x[:t] if self.known_B else np.hstack([self.x[:t], self.u[:t]])

    def estimate(self, t):
        target = self.x[1 : t + 1] - self.known_B * self.u[:t] @ self.B.T
        theta, n = np.linalg.lstsq(self.regressors(t), target)[0].T, len(self.A)
        return theta[:, :n], self.B if self.known_B else theta[:, n:]

    def error(self, t):
        A, B = self.estimate(t)
        return np.linalg.norm(np.hstack([A - self.A, B - self.B]))

    def problem(self, A, B, count):
        """The regressors of the next ``count`` ticks on the model ``A``, ``B``, and criterion A."""
        n, z = len(A), self.regressors(self.t)
        A = A / max(1, abs(np.linalg.eigvals(A)).max())  # Ten samples may well give an unstable estimate.
        readout = np.eye(z.shape[1], n + B.shape[1])
        powers = markov_parameters(System.of(A, np.eye(n), readout[:, :n]), count + 1)[1:]
        impulse = markov_parameters(System.of(A, B, readout[:, :n], readout[:, n:]), count)
        noise = self.sigma**2 * np.einsum("t,tik,tjk->ij", np.arange(count - 1, -1.0, -1), powers, powers)
        every = np.ones(z.shape[1], bool)
        return Forecast(powers @ self.x[self.t], impulse), Criterion("A", z.T @ z + noise, every[None], every)


def full_power(u):
    return u * np.sqrt(len(u) / np.sum(u**2))


def by_gradient(trial, problem, count, steps=100):
    return gradient_plan(*problem, trial.random(count), full_power, steps=steps)


def by_tople(trial, problem, count):
    return tople_plan(*problem, 1.0, trial.rng, steps=50)


def sequential(plan):
    def run(trial):
        trial.play(trial.random(10))
        for start, end in pairwise((10, len(trial.u) // 2, len(trial.u))):
            trial.play(plan(trial, trial.problem(*trial.estimate(start), end - start), end - start))

    return run


def oracle(trial):
    count = len(trial.u)
    trial.play(by_gradient(trial, trial.problem(trial.A, trial.B, count), count, steps=300))


def online(kind):
    def run(trial):
        n, m = trial.B.shape
        config = {
            "dt": 0.001,
            "inputs": [{"name": f"u{j}", "min": -1, "max": 1} for j in range(m)],
            "outputs": [{"name": f"x{i}"} for i in range(n)],
            "model": {"kind": "state", "B": trial.B if trial.known_B else None},
            "planner": {"kind": kind, "criterion": "A", "max_norm": 1},
            "stop": {},
            "seed": trial.seed,
        }
        experiment = Experiment(SessionConfig.parse(config))
        for t in range(len(trial.u)):
            trial.play([experiment.step(t, trial.x[t]).u])

    return run


PLANNERS = {
    "Random": lambda trial: trial.play(trial.random(len(trial.u))),
    "TOPLE": sequential(by_tople),
    "Gradient": sequential(by_gradient),
    "Greedy": online("greedy"),
    "Oracle": oracle,
    "`lookahead`": online("lookahead"),
}


def study(make_trial, trials):
    """Each planner's errors, and its CPU time with the simulation and the final estimate."""
    errors, seconds = np.zeros((len(PLANNERS), trials)), np.zeros(len(PLANNERS))
    for k, planner in enumerate(PLANNERS.values()):
        planner(make_trial(trials))  # Loads what it needs.
        for seed in range(trials):
            trial, start = make_trial(seed), time.process_time()
            planner(trial)
            errors[k, seed] = trial.error(trial.t)
            seconds[k] += time.process_time() - start
            assert np.sum(trial.u**2) <= len(trial.u) * (1 + 1e-9)
    return errors, seconds


def random_plant(samples, seed):
    A = np.random.default_rng([1, seed]).normal(size=(4, 4))
    return Trial(0.9 * A / abs(np.linalg.eigvals(A)).max(), np.eye(4), 0.01, samples, True, seed)


def main():
    trials, plant = 1000 if "--full" in sys.argv else 200, published_plants()["l1011_aircraft"]
    errors, seconds = study(
        lambda seed: Trial(plant.A, plant.B, plant.process_noise, 125, False, seed), trials
    )
    rows = [
        ("Estimation error", *errors.mean(axis=1)),
        ("Its standard error", *errors.std(axis=1) / np.sqrt(trials)),
        ("Relative time", *seconds / seconds[0]),
    ]
    table(f"L-1011 aircraft, T = 125, {trials:,} trials", ["", *PLANNERS], rows)
    rows = [
        (T, *study(lambda seed, T=T: random_plant(T, seed), trials)[0].mean(axis=1)) for T in (50, 100, 200)
    ]
    table(f"Mean error over {trials:,} random matrices, B = I known", ["T", *PLANNERS], rows)


if __name__ == "__main__":
    main()
