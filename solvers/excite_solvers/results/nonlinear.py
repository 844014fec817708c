"""Results of the nonlinear methods. Each predicts, or controls, with NumPy alone."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from pydantic import Field

from excite_solvers.errors import InvalidInputError
from excite_solvers.results.base import Result
from excite_solvers.schema import Array, ComplexArray, Document, Floats, IntArray, Ints


def monomials(x: Floats, exponents: Ints) -> Floats:
    """``prod(x ** row)`` for each row of ``exponents``, along a new last axis in place of that of ``x``."""
    values = np.ones((*x.shape[:-1], len(exponents)))
    if exponents.size:
        powers = [np.ones_like(x), x]
        for _ in range(1, exponents.max()):
            powers.append(powers[-1] * x)
        table = np.stack(powers, axis=-1)
        for variable in np.flatnonzero(exponents.any(axis=0)):
            values *= table[..., variable, exponents[:, variable]]
    return values


def delayed(series: Floats, rows: Ints, lags: range) -> Floats:
    """``(series[row - lag] for lag in lags)`` side by side, for each row."""
    return series[rows[:, None] - np.array(lags, dtype=np.int64)].reshape(
        len(rows), len(lags) * series.shape[1]
    )


class Dictionary(Document):
    """Functions of ``s = clip((x - center) @ axes, low, high)``: monomials, then Gaussian bumps."""

    center: Array
    axes: Array
    exponents: IntArray
    low: Array | None = None
    high: Array | None = None
    bumps: Array | None = Field(default=None, description="exp(-|s - bump|^2) for each row.")

    @property
    def size(self) -> int:
        return len(self.exponents) + (0 if self.bumps is None else len(self.bumps))

    def __call__(self, x: Floats) -> Floats:
        if not self.size:
            return x[..., :0]
        s = (x - self.center) @ self.axes
        if self.low is not None:
            s = np.clip(s, self.low, self.high)
        values = monomials(s, self.exponents)
        if self.bumps is None:
            return values
        squares = np.sum(s**2, axis=-1, keepdims=True) - 2 * s @ self.bumps.T + np.sum(self.bumps**2, axis=1)
        return np.concatenate([values, np.exp(-squares)], axis=-1)


class _Predictor(Result):
    dt: float
    inputs: list[str]
    outputs: list[str]
    eigenvalues: ComplexArray = Field(description="Of the Koopman matrix, per tick, largest first.")
    delays: int = Field(description="Outputs in the state: this tick's and those before it.")
    history: int = Field(description="Measured rows that a prediction starts from.")
    fit: Array = Field(description="For each output, 100 (1 - |error| / |y - mean|) in simulation.")
    horizon: int = Field(description="Ticks over which fit was simulated.")

    @property
    def model(self) -> Self:
        """The result is its own model, so ``result.model.predict`` works too."""
        return self

    def _start(self, y: Any, samples: int) -> tuple[Floats, int]:
        """Room for a prediction that begins with the rows of ``y``, and their number."""
        start = _table("y", y, len(self.outputs))
        if not self.history <= len(start) <= samples or not np.isfinite(start[-self.history :]).all():
            raise InvalidInputError(
                f"y must hold the first measured rows of the {samples} samples, the last {self.history} "
                "of them complete."
            )
        return np.vstack([start, np.empty((samples - len(start), start.shape[1]))]), len(start)

    def _evidence(self) -> list[str]:
        fits = ", ".join(f"{name} {value:.1f} %" for name, value in zip(self.outputs, self.fit, strict=True))
        leading = ", ".join(
            f"{value:.4g}" if value.imag else f"{value.real:.4g}" for value in self.eigenvalues[:6]
        )
        return [f"fit over {self.horizon} ticks: {fits}", f"leading eigenvalues: {leading}"]


class EdmdResult(_Predictor):
    """A predictor, ``y[k+1] = weights @ (xi, u, 1, terms(xi, u))``, and the lifted linear model beside it.

    ``xi`` is ``(y[k], .., y[k-delays+1], u[k-1], .., u[k-delays+1])``, in the user's units. The linear
    model is ``z+ = A z + B u + offset`` with ``z = lift(xi)``, whose first entries are the outputs.
    """

    kind: str = "edmd"
    dictionary: str
    ridge: float
    terms: Dictionary
    input_terms: int = Field(description="How many of the terms, the first, depend on this tick's input.")
    weights: Array
    A: Array
    B: Array
    offset: Array
    y_min: Array = Field(description="Where each output saturates; null if it was not seen to.")
    y_max: Array

    def lift(self, xi: Any) -> Floats:
        """``z``: the state ``xi``, and the terms that depend on it alone."""
        both = np.append(xi, np.zeros(len(self.inputs)))
        return np.append(xi, self.terms(both)[self.input_terms :])

    def predict(self, u: Any, y: Any, samples: int | None = None) -> Floats:
        """Simulate the outputs, (samples, outputs), under the inputs ``u``, (samples, inputs).

        ``y`` holds the first measured rows, at least ``history`` of them, and is copied to the answer.
        Without inputs, pass ``None`` and ``samples``.
        """
        if u is None and (self.inputs or samples is None):
            raise InvalidInputError("Give u, or for a model without inputs, samples.")
        u = np.empty((samples or 0, 0)) if u is None else _table("u", u, len(self.inputs))[:samples]
        path, known = self._start(y, len(u))
        if not np.isfinite(u[known - self.history : -1]).all():
            raise InvalidInputError("u has missing values. Fill them in, or predict each stretch on its own.")
        low, high = np.fmax(self.y_min, -np.inf), np.fmin(self.y_max, np.inf)
        for k in range(known, len(u)):
            past = slice(k - self.delays, k)
            both = np.concatenate([path[past][::-1].ravel(), u[past][-2::-1].ravel(), u[k - 1]])
            path[k] = np.clip(self.weights @ np.concatenate([both, [1.0], self.terms(both)]), low, high)
        return path

    def _lines(self) -> list[str]:
        title = f"Koopman model of {len(self.A)} states: {self.delays} delay(s), {self.dictionary} dictionary"
        return [title, *self._evidence()]


class KoopmanResult(_Predictor):
    """Latent points ``v = encoder @ features(x)`` obey ``v[k] = sum_i alpha[i] v[k-1-i]``.

    ``x`` is ``(y[k], .., y[k-delays+1])``, and ``y = decoder @ latent_features(v)``.
    """

    kind: str = "koopman_convex"
    order: int
    alpha: Array
    spectrum: Array = Field(description="Of the latent Hankel matrix's Gram matrix, over its largest.")
    features: Dictionary
    encoder: Array
    latent_features: Dictionary
    decoder: Array

    def predict(self, u: Any, y: Any, samples: int | None = None) -> Floats:
        """Continue ``y``, at least ``history`` measured rows, to (samples, outputs).

        The model has no input: ``u`` is ``None``, or gives ``samples`` by its length.
        """
        if samples is None and u is None:
            raise InvalidInputError("Give samples, the number of rows to return.")
        path, known = self._start(y, len(u) if samples is None else samples)
        latent = np.empty((len(path), len(self.encoder)))
        rows = np.arange(known - self.order, known)
        latent[rows] = self.features(delayed(path, rows, range(self.delays))) @ self.encoder.T
        for k in range(known, len(path)):
            latent[k] = self.alpha[::-1] @ latent[k - self.order : k]
        path[known:] = self.latent_features(latent[known:]) @ self.decoder.T
        return path

    def _lines(self) -> list[str]:
        return [f"Latent linear model of order {self.order} (provisional method)", *self._evidence()]


class DensityResult(Result):
    """The law ``u = u_rest + coefficients @ monomials(x - x_rest, exponents)``, in the user's units.

    It comes with the density ``((x - x_rest)' P (x - x_rest)) ** -alpha``.
    """

    kind: str = "density_control"
    inputs: list[str]
    states: list[str]
    x_rest: Array
    u_rest: Array
    exponents: IntArray
    coefficients: Array
    P: Array
    alpha: float
    certified: bool = Field(
        description="Rechecked outside the solver: every plant made of terms, at rest at (x_rest, u_rest) "
        "and within noise_bound of the data, converges from almost every state, in continuous time."
    )
    margin: float = Field(description="Of the certificate after the recheck, in scaled units.")
    noise_bound: Array = Field(description="On the error of each state's derivative, per second.")
    derivative: str
    terms: list[IntArray] = Field(description="For each state's derivative, exponents of (x, u) from rest.")
    theta: list[Array] = Field(description="The least-squares coefficients of those terms.")

    def control(self, x: Any) -> Floats:
        """The input, (.., inputs), at the states ``x``, (.., states)."""
        x = np.atleast_1d(np.asarray(x, dtype=np.float64))
        if x.shape[-1] != len(self.states):
            raise InvalidInputError(f"x must end in the {len(self.states)} states, not have shape {x.shape}.")
        return self.u_rest + monomials(x - self.x_rest, self.exponents) @ self.coefficients.T

    def _lines(self) -> list[str]:
        rest = ", ".join(
            f"{name} = {value:.5g}" for name, value in zip(self.states, self.x_rest, strict=True)
        )
        verdict = "Certified" if self.certified else "NOT certified"
        lines = [f"{verdict} (provisional method), margin {self.margin:.3g}. States count from {rest}."]
        terms = [
            " ".join(
                name + f"^{power}" * (power > 1)
                for name, power in zip(self.states, row, strict=True)
                if power
            )
            for row in self.exponents.tolist()
        ]
        for name, constant, row in zip(self.inputs, self.u_rest, self.coefficients, strict=True):
            law = " ".join(f"{value:+.5g} {term}" for value, term in zip(row, terms, strict=True))
            lines.append(f"{name} = {constant:.5g} {law}")
        return lines


def _table(key: str, value: Any, channels: int) -> Floats:
    table = np.asarray(value, dtype=np.float64)
    if table.ndim < 2 and (channels == 1 or table.size == channels):
        table = table.reshape(-1, channels)
    if table.ndim != 2 or table.shape[1] != channels:
        raise InvalidInputError(f"{key} has shape {table.shape}. Give it time-first, (samples, {channels}).")
    return table
