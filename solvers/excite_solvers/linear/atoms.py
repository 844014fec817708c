"""The survey's atoms, and Frank-Wolfe over them, from correlations alone.

An atom is the signal ``Re(gain x)`` with ``x+ = pole x + u_j`` from rest and ``|gain| = 1 - |pole|^2``.
Summing that recursion over the record gives the product of two such signals in closed form::

    (1 - p q) <x_p, x_q> = p <x_p, u_l> + q <u_j, x_q> + <u_j, u_l> - x_p(N) x_q(N)

and ``<x_p, u_l>`` is a power series in ``p`` with the input's correlations as coefficients. So no impulse
response is ever truncated to a matrix, and a step costs the same for any length of record.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from scipy import fft, sparse

from excite_solvers.linear.simplex import best_mixture_from_gram
from excite_solvers.schema import Bools, Complexes, Floats, Ints

ATOMS_PER_ROUND = 8
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Atoms:
    """One entry per atom. The last three are sums over the record of its complex signal ``x``."""

    pole: Complexes
    input: Ints
    gain: Complexes
    with_inputs: Complexes  # (atoms, inputs)
    with_output: Complexes
    last_state: Complexes

    def __len__(self) -> int:
        return len(self.pole)

    def take(self, which: Ints | Bools, turn: Complexes | float = 1.0) -> Atoms:
        """Some of the atoms, with their gains multiplied by ``turn``."""
        parts = {field.name: getattr(self, field.name)[which] for field in fields(self)}
        return Atoms(**parts | {"gain": parts["gain"] * turn})

    def __add__(self, other: Atoms) -> Atoms:
        return Atoms(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


class Dictionary:
    """The atoms of one output ``y`` (samples,) of a run from rest, for poles within ``radius``.

    With ``feedthrough``, a free multiple of the present input is eliminated from every product.
    """

    def __init__(self, u: Floats, y: Floats, radius: float, feedthrough: bool = False) -> None:
        self.radius, self.samples, self.inputs = radius, len(u), u.shape[1]
        lags = min(len(u) - 1, int(np.log(_NEGLIGIBLE) / np.log(radius)) + 1)
        size = fft.next_fast_len(len(u) + lags, real=True)
        spectra = [fft.rfft(signal, size) for signal in (*u.T, y)]
        side = int(np.sqrt(lags)) + 1
        series = np.zeros((side * side, self.inputs, self.inputs + 2))
        for j in range(self.inputs):
            for i, spectrum in enumerate(spectra):
                series[:lags, j, i] = fft.irfft(spectrum * spectra[j].conj(), size)[1 : lags + 1]
        series[: lags + 1, :, -1] = u[::-1][: lags + 1]
        # Lag k = a side + b, so that a series needs 2 sqrt(lags) powers and one matrix product.
        self._series = series.reshape(side, side, -1).transpose(1, 0, 2).reshape(side, -1)
        self._input_gram, self._input_output = u.T @ u, u.T @ y
        self._eliminate = np.linalg.pinv(self._input_gram, hermitian=True) * feedthrough
        self.energy = float(y @ y - self._input_output @ self._eliminate @ self._input_output)

    def atoms(self, poles: Complexes) -> Atoms:
        """An atom with a real gain for each pole and input."""
        side, m = len(self._series), self.inputs
        low = np.vander(poles, side, increasing=True)
        high = np.vander(low[:, -1] * poles, side, increasing=True)
        for powers in low, high:
            powers[np.abs(powers) < 1e-100] = 0  # Subnormal numbers are slow.
        inner = np.ascontiguousarray(low.real) @ self._series
        inner = inner + 1j * (np.ascontiguousarray(low.imag) @ self._series)
        sums = (high[:, None] @ inner.reshape(len(poles), side, m * (m + 2))).reshape(-1, m + 2)
        pole = np.repeat(poles, m)
        gain = (1 - np.abs(pole) ** 2).astype(complex)
        with_output = sums[:, m] - sums[:, :m] @ (self._eliminate @ self._input_output)
        return Atoms(pole, np.tile(np.arange(m), len(poles)), gain, sums[:, :m], with_output, sums[:, -1])

    def products(self, rows: Atoms, columns: Atoms) -> Complexes:
        """``<gain x, atom>`` for each of ``rows`` and ``columns``. Its real part is the atoms' product."""
        left = (rows.pole[:, None] * rows.with_inputs + self._input_gram[rows.input])[:, columns.input]
        right = (columns.pole[:, None] * columns.with_inputs).T[rows.input]
        direct = rows.with_inputs @ self._eliminate
        total = np.zeros(left.shape, complex)
        for twin in np.asarray, np.conj:
            stein = left + twin(right) - rows.last_state[:, None] * twin(columns.last_state)
            stein /= 1 - rows.pole[:, None] * twin(columns.pole)
            total += (stein - direct @ twin(columns.with_inputs).T) * twin(columns.gain)
        return total * (rows.gain[:, None] / 2)

    def feedthrough(self, atoms: Atoms, weights: Floats) -> Floats:
        explained = ((weights * atoms.gain) @ atoms.with_inputs).real
        return self._eliminate @ (self._input_output - explained)


class Mixture:
    """The iterate of Frank-Wolfe: ``sum(weights * atoms)``, with positive weights of sum at most tau."""

    def __init__(self, dictionary: Dictionary) -> None:
        self.dictionary = dictionary
        self.atoms = dictionary.atoms(np.empty(0, complex))
        self.weights = np.empty(0)
        self._energy = 0.0  # Of the mixture's own signal.

    @property
    def objective(self) -> float:
        """Half the sum of the squared residuals."""
        return (self.dictionary.energy + self._energy) / 2 - float(self._cross(self.atoms) @ self.weights)

    def correct(self, pool: Atoms, tau: float, rounds: int, tolerance: float) -> float:
        """Fully corrective rounds over ``pool``, until the gap is within ``tolerance``. Returns the gap.

        The gap bounds how far the objective is above the best that these poles allow.
        """
        products = self.dictionary.products(pool, self.atoms)
        gram = self.dictionary.products(self.atoms, self.atoms).real
        gap = np.inf
        for _ in range(rounds):
            slopes = pool.gain * pool.with_output - products @ self.weights
            chosen, turn, steepest = _steepest(slopes, ATOMS_PER_ROUND)
            gap = self._gap(tau, steepest)
            if gap <= tolerance:
                break
            fresh = pool.take(chosen, turn)
            products = np.hstack([products, self.dictionary.products(pool, fresh)])
            rows = (turn[:, None] * products[chosen]).real
            gram = np.vstack([np.hstack([gram, rows[:, : len(gram)].T]), rows])
            atoms = self.atoms + fresh
            weights = tau * best_mixture_from_gram(
                tau * tau * gram, tau * self._cross(atoms), self.dictionary.energy
            )
            used = weights > 0
            self.atoms, self.weights = atoms.take(used), weights[used]
            products, gram = products[:, used], gram[np.ix_(used, used)]
            self._energy = float(self.weights @ gram @ self.weights)
        return gap

    def step(self, pool: Atoms, tau: float) -> None:
        """One step of Algorithm 1 as printed: a line search toward the steepest atom of ``pool``."""
        overlap = self.dictionary.products(pool, self.atoms) @ self.weights
        chosen, turn, steepest = _steepest(pool.gain * pool.with_output - overlap, 1)
        fresh = pool.take(chosen, turn)
        mixed = tau * (turn * overlap[chosen]).real.item()
        own = tau * tau * self.dictionary.products(fresh, fresh).real.item()
        gap = self._gap(tau, steepest)
        if gap > 0:
            share = min(1.0, gap / (own - 2 * mixed + self._energy))
            self.atoms, self.weights = self.atoms + fresh, np.append((1 - share) * self.weights, share * tau)
            self._energy = (1 - share) ** 2 * self._energy + 2 * share * (1 - share) * mixed + share**2 * own

    def realisation(self) -> tuple[sparse.csr_array, Floats, Floats, Floats]:
        """``A``, ``B``, ``C`` and ``D``, with two states an atom."""
        atoms, count = self.atoms, len(self.atoms)
        real, imag = sparse.diags_array(atoms.pole.real), sparse.diags_array(atoms.pole.imag)
        A = sparse.block_array([[real, -imag], [imag, real]], format="csr")
        B = np.zeros((2 * count, self.dictionary.inputs))
        B[np.arange(count), atoms.input] = 1
        residues = self.weights * atoms.gain
        C = np.concatenate([residues.real, -residues.imag])
        return A, B, C[None], self.dictionary.feedthrough(atoms, self.weights)[None]

    def _gap(self, tau: float, steepest: float) -> float:
        return tau * steepest - float(self._cross(self.atoms) @ self.weights) + self._energy

    @staticmethod
    def _cross(atoms: Atoms) -> Floats:
        return (atoms.gain * atoms.with_output).real


def _steepest(slopes: Complexes, count: int) -> tuple[Ints, Complexes, float]:
    """The signals whose real or imaginary part descends fastest, the turn that makes each that part with
    the right sign, and the largest slope."""
    parts = np.concatenate([slopes.real, slopes.imag])
    best = np.argsort(-np.abs(parts))[:count]
    turn = np.where(best < len(slopes), 1, -1j) * np.where(parts[best] < 0, -1, 1)
    return best % len(slopes), turn, float(abs(parts[best[0]]))


def uniform_poles(rng: np.random.Generator, radius: float, count: int) -> Complexes:
    """Poles uniform over the upper half of the disc, and a fifth as many on the real axis."""
    disc = np.sqrt(rng.random(count)) * np.exp(1j * np.pi * rng.random(count))
    return radius * np.concatenate([disc, rng.uniform(-1, 1, count // 5)])


def promising_poles(rng: np.random.Generator, radius: float, known: Complexes) -> Complexes:
    """Uniform poles, slow ones (which a uniform draw all but never hits), and neighbours of the ``known``."""
    rates = (1 - radius) ** rng.random((2, 40))
    slow = np.concatenate([(1 - rates[0]) * np.exp(1j * np.pi * rates[1]), 1 - rates[0, :10]])
    near = rng.choice(known, min(4 * len(known), 160)) if len(known) else known
    reach = (1 - np.abs(near)) * 10 ** rng.uniform(-3, 0, len(near))
    shift = reach * np.exp(2j * np.pi * rng.random(len(near)))
    near = near + np.where(near.imag == 0, shift.real, shift)
    poles = np.concatenate([uniform_poles(rng, radius, 60), slow, near, known])
    return poles * radius / np.maximum(np.abs(poles), radius)
