"""Systems to start the likelihood's descent from: by subspace, or one state more or less than a fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import fft

from excite_solvers.estimation import basis
from excite_solvers.estimation.data import Data, interpolated
from excite_solvers.estimation.dense import gramian, inverse_root, partial, solve, whitening
from excite_solvers.estimation.likelihood import Fit
from excite_solvers.estimation.system import System
from excite_solvers.schema import Bools, Floats

ROWS = 8192
COLUMNS = 192


class Subspace:
    """Predictor-based subspace estimates of every order, from one multi-scale ARX regression.

    The state of the filter bank stands for the past. The few combinations of it that matter most to the
    predictions to come are the state of the plant. Being predictor-based, it is right in closed loop.
    """

    def __init__(self, data: Data, direct: Bools, guide: Fit | None = None, order: int = 1) -> None:
        if guide is not None:
            data = data.with_outputs(np.where(np.isnan(data.y), guide.prediction, data.y))
        data = data.liveliest(ROWS)
        m, p = len(data.inputs), len(data.outputs)
        lengths = np.diff(data.segments)[:, 0]
        usual = float(lengths @ lengths / max(lengths.sum(), 1))
        usual = min(usual, 4 * data.weight.sum())
        sections = min(20, max(COLUMNS // (m + p), 2), data.counts.max() / (3 * (m + p) + 1), usual / 3)
        poles = basis.multiscale(max(int(sections), -(-order // (m + p)), 1), usual / 8)
        self.size = size = len(poles) * (m + p)
        self.floor, self.direct = np.diag(data.floor), np.flatnonzero(direct)
        self.gram = gram = _gram(data, poles) / data.counts.max()
        F, g = basis.state_space(poles)
        self.step = np.kron(np.column_stack([F, g]), np.eye(m + p))
        self.m, self.p = m, p
        given = np.append(size + self.direct, len(gram) - 1)
        centred = partial(gram, np.r_[:size, size + m : size + m + p], given)
        past = centred[:size, :size] + 1e-12 * np.eye(size)
        arx = solve(past, centred[size:, :size])
        self.noise = _positive(centred[size:, size:] - arx @ centred[:size, size:]) + self.floor
        seen = whitening(self.noise) @ arx
        spread = np.linalg.inv(inverse_root(past)).T
        self.bases = []
        for horizon in (6, 40, 400):
            future = gramian(np.exp(-0.5 / horizon) * self.step[:, :size], seen.T @ seen)
            leading = np.linalg.eigh(spread.T @ future @ spread)[1][:, ::-1]
            self.bases.append(np.linalg.solve(spread.T, leading).T)
            if 4 * horizon > usual:
                break

    def systems(self, order: int) -> Iterator[tuple[System, Floats]]:
        """One system and its noise for each horizon."""
        m, p, size, n = self.m, self.p, self.size, order
        for combinations in self.bases if n <= size else ():
            # Rows of v pick x, u, 1 and y, which then becomes e, from the columns of the Gram matrix.
            v, ahead = np.zeros((n + m + 1 + p, len(self.gram))), np.zeros((n, len(self.gram)))
            v[:n, :size], ahead[:, :-1] = combinations[:n], combinations[:n] @ self.step
            v[np.arange(n, len(v)), np.r_[size : size + m, -1, size + m : size + m + p]] = 1
            theta, used = np.zeros((n + p, len(v))), np.r_[:n, n + self.direct, n + m]
            theta[n:, used] = solve(v[used] @ self.gram @ v[used].T, v[-p:] @ self.gram @ v[used].T)
            v[-p:] -= theta[n:] @ v
            moments = v @ self.gram @ v.T
            moments[-p:, -p:] = _positive(moments[-p:, -p:]) + 100 * self.floor
            theta[:n] = solve(moments, ahead @ self.gram @ v.T)
            yield System(theta, n), moments[-p:, -p:]


def _positive(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.maximum(values, 1e-12 * abs(values[-1]))) @ vectors.T


def _gram(data: Data, poles: Floats) -> Floats:
    """Of [bank, u, y, 1], less whatever the unknown past of each segment could explain."""
    signals = np.hstack([np.nan_to_num(data.u), interpolated(data.y)])
    columns = np.hstack([basis.filtered(poles, signals, data.segments), signals, np.ones((data.rows, 1))])
    root = np.sqrt(data.weight * data.covered * ~np.isnan(data.u).any(axis=1))[:, None]
    columns *= root
    gram = columns.T @ columns
    impulse = np.zeros((np.diff(data.segments).max(initial=0) + 1, 1))
    impulse[0] = 1
    transients = basis.filtered(poles, impulse)[1:]
    for first, end in data.segments:
        part = columns[first:end]
        if end - first > len(poles):
            part = np.linalg.qr(transients[: end - first] * root[first:end])[0].T @ part
        gram -= part.T @ part
    return gram


class Shrinkage:
    """A fit's states, ranked by how much they matter to its predictions on these data."""

    def __init__(self, fit: Fit) -> None:
        system, weight = fit.system, fit.data.weight * fit.data.covered
        self.mean = weight @ fit.states / weight.sum()
        states = fit.states - self.mean
        values, vectors = np.linalg.eigh(states.T @ (states * weight[:, None]))
        roots = np.sqrt(np.maximum(values, 0) + 1e-14 * values[-1] + 1e-60)
        spread, seen = vectors * roots, whitening(fit.noise) @ system.C
        future = gramian(np.exp(-4 / fit.data.rows) * system.F, seen.T @ seen)
        worth, leading = (each[..., ::-1] for each in np.linalg.eigh(spread.T @ future @ spread))
        # Half-way to whitened states, so that one that barely moves is not blown up.
        balance = np.maximum(worth, 1e-16 * worth[0] + 1e-60) ** 0.25
        T = (balance[:, None] * leading.T) @ (vectors / roots).T
        self.ranked, self.mean = system.transformed(T, spread @ leading / balance), T @ self.mean
        self.needed = max(1, int(np.sum(worth > max(20, 1e-13 * worth[0]))))

    def shrunk(self, order: int) -> System:
        theta, dropped = self.ranked.theta.copy(), np.arange(order, self.ranked.order)
        theta[:, self.ranked.constant] += theta[:, dropped] @ self.mean[dropped]
        return System(np.delete(np.delete(theta, dropped, axis=0), dropped, axis=1), order)


class Growth:
    """The real pole and the complex pair whose response to the inputs best matches a fit's errors."""

    def __init__(self, fit: Fit, noise: bool) -> None:
        self.system, self.factor = fit.system, np.linalg.cholesky(fit.noise)
        rows = slice(-2 * ROWS, None)
        white, u = fit.white[rows], np.nan_to_num(fit.data.u[rows]) * np.sqrt(fit.data.weight[rows, None])
        if noise and fit.system.outputs <= 4:
            u = np.hstack([u, white])  # A mode can also show in the noise alone.
        size = fft.next_fast_len(2 * len(u), real=True)
        errors, inputs = fft.rfft(white.T, size), fft.rfft((u - u.mean(axis=0)).T, size)
        lags = min(len(u) // 2, 2048)
        cross = np.array([fft.irfft(each * inputs.conj(), size)[:, 1 : lags + 1] for each in errors])
        auto = fft.irfft(np.abs(inputs) ** 2, size)[:, :lags]
        auto[:, 1:] *= 2
        self.best = {
            1: (-1.0, 0j, np.ones(len(errors), complex)),
            2: (-1.0, 0.5j, np.ones(len(errors), complex)),
        }
        # Each of these scores is about chi-square, with one degree of freedom per input and output.
        self.strongest = float(np.sum(cross**2 / (auto[:, :1] + 1e-30), axis=(0, 1)).max())
        constant = 1.0
        while constant <= max(lags / 3, 1):
            length = min(int(6 * constant), lags)
            radius, points = np.exp(-1 / constant), 2 * fft.next_fast_len(length + 2)
            decay = radius ** np.arange(length)
            energy = np.abs(fft.rfft(auto[:, :length] * decay, points).real) + 1e-9 * auto[:, :1] + 1e-30
            match = fft.rfft(cross[:, :, :length] * decay, points) * np.sqrt((1 - radius**2) / energy)
            score = np.sum(np.abs(match) ** 2, axis=(0, 1))
            self.strongest = max(self.strongest, float(score.max()))
            for states, k in ((1, 0), (1, len(score) - 1), (2, 1 + int(score[1:-1].argmax()))):
                if score[k] > self.best[states][0]:
                    shape = match[:, np.abs(match[:, :, k]).sum(axis=0).argmax(), k]
                    self.best[states] = (score[k], radius * np.exp(2j * np.pi * k / points), shape)
            constant *= 3

    def grown(self, states: int) -> System:
        """The same predictions from one or two more states, as yet barely driven."""
        system, n = self.system, self.system.order
        _, pole, shape = self.best[states]
        shape = self.factor @ shape
        shape = shape / (np.linalg.norm(shape) + 1e-100)
        theta = np.insert(np.insert(system.theta, [n] * states, 0, axis=0), [n] * states, 0, axis=1)
        grown = System(theta, n + states)
        grown.A[n:, n:] = np.array([[pole.real, pole.imag], [-pole.imag, pole.real]])[:states, :states]
        grown.C[:, n:] = np.column_stack([shape.real, shape.imag])[:, :states]
        return grown
