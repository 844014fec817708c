"""A state-space model in innovation form, and the local coordinates in which it is fitted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from excite_solvers.estimation.dense import complement, eigenvalues, gramian, riccati
from excite_solvers.schema import Bools, Complexes, Floats, Ints


@dataclass(frozen=True)
class System:
    """``x+ = A x + B u + x_offset + K e``, ``y = C x + D u + y_offset + e``.

    ``theta = [[A, B, x_offset, K], [C, D, y_offset, 0]]``.
    """

    theta: Floats
    order: int

    @classmethod
    def of(cls, A: Floats, B: Floats, C: Floats, D: Floats | None = None, K: Floats | None = None) -> System:
        n, m, p = len(A), B.shape[1], len(C)
        system = cls(np.zeros((n + p, n + m + 1 + p)), n)
        system.A[:], system.B[:], system.C[:] = A, B, C
        system.D[:], system.K[:] = 0 if D is None else D, 0 if K is None else K
        return system

    @property
    def outputs(self) -> int:
        return len(self.theta) - self.order

    @property
    def inputs(self) -> int:
        return self.constant - self.order

    @property
    def constant(self) -> int:
        """The column of the offsets."""
        return int(self.theta.shape[1]) - self.outputs - 1

    @property
    def A(self) -> Floats:
        return self.theta[: self.order, : self.order]

    @property
    def B(self) -> Floats:
        return self.theta[: self.order, self.order : self.constant]

    @property
    def C(self) -> Floats:
        return self.theta[self.order :, : self.order]

    @property
    def D(self) -> Floats:
        return self.theta[self.order :, self.order : self.constant]

    @property
    def K(self) -> Floats:
        return self.theta[: self.order, self.constant + 1 :]

    @property
    def offsets(self) -> Floats:
        return self.theta[:, self.constant]

    @property
    def F(self) -> Floats:
        """The dynamics of the one-step predictor."""
        return self.A - self.K @ self.C

    @cached_property
    def poles(self) -> Complexes:
        return eigenvalues(self.A)

    @cached_property
    def predictor_poles(self) -> Complexes:
        return eigenvalues(self.F) if self.K.any() else self.poles

    @cached_property
    def radius(self) -> float:
        return float(np.abs(self.poles).max(initial=0))

    @property
    def notches(self) -> Complexes:
        """The complex zeros of each path from an input to an output, if there are few paths."""
        zeros = [np.zeros(0, dtype=complex)]
        for b in self.B.T if self.inputs * self.outputs <= 4 and self.order > 2 else ():
            zeros += [
                eigenvalues(self.A - np.outer(b, c @ self.A) / (c @ b)) for c in self.C if abs(c @ b) > 1e-12
            ]
        every = np.concatenate(zeros)
        return np.asarray(every[every.imag > 0])

    @property
    def direct(self) -> Bools:
        """The inputs with feedthrough."""
        return np.asarray(self.D.any(axis=0))

    def copy(self) -> System:
        return System(self.theta.copy(), self.order)

    def with_gain(self, K: Floats | float) -> System:
        changed = self.copy()
        changed.K[:] = K
        return changed

    def transformed(self, T: Floats, inverse: Floats) -> System:
        """The same model with the state ``T x``."""
        theta, n = self.theta.copy(), self.order
        theta[:n] = T @ theta[:n]
        theta[:, :n] = theta[:, :n] @ inverse
        same = System(theta, n)
        vars(same).update({key: known for key, known in vars(self).items() if key.endswith("poles")})
        return same

    @property
    def discount(self) -> float:
        """A factor that makes ``A`` stable."""
        return min(1.0, 0.9995 / max(self.radius, 0.5))

    def normalising(self) -> tuple[Floats, Floats]:
        """The change to a basis where every direction of the state shows equally in the outputs, and back."""
        values, vectors = np.linalg.eigh(gramian(self.discount * self.A, self.C.T @ self.C))
        roots = np.sqrt(np.maximum(values, 1e-14 * values[-1] + 1e-100))
        # The symmetric root leaves a basis that is already normal as it is.
        return (vectors * roots) @ vectors.T, (vectors / roots) @ vectors.T

    def stabilised(self) -> System:
        """Without a noise model, and with each pole outside the unit circle mirrored to the inside."""
        stable = self.with_gain(0)
        if self.radius >= 1:
            poles, vectors = np.linalg.eig(self.A)
            poles = poles / np.maximum(np.abs(poles), 1) ** 2
            stable.A[:] = ((vectors * poles) @ np.linalg.pinv(vectors)).real
        return stable

    def with_stable_predictor(self, noise: Floats, drift: float = 0.0) -> System:
        """The Kalman gain for this model's noise, plus state noise of ``drift`` times the outputs' noise."""
        spread = max(drift, 1e-10) * np.trace(noise) / len(noise) / max(float(np.sum(self.C**2)), 1e-100)
        P = riccati(self.F, self.C.T @ np.linalg.solve(noise, self.C), spread * np.eye(self.order))
        cross = self.A @ P @ self.C.T + self.K @ noise
        return self.with_gain(np.asarray(np.linalg.solve(self.C @ P @ self.C.T + noise, cross.T).T))


class Chart(NamedTuple):
    """Parameter ``j`` moves column ``columns[j]`` of theta along ``directions[:, j]``."""

    directions: Floats  # (states + outputs, parameters)
    columns: Ints

    @property
    def size(self) -> int:
        return len(self.columns)

    def moved(self, system: System, step: Floats) -> System:
        change = (self.directions * step) @ np.eye(system.theta.shape[1])[self.columns]
        return System(system.theta + change, system.order)

    def components(self, change: Floats) -> Floats:
        """A change of theta, or a gradient by it, along each direction."""
        return np.sum(self.directions * change[:, self.columns], axis=0)

    def only(self, chosen: Bools) -> Chart:
        return Chart(np.ascontiguousarray(self.directions[:, chosen]), self.columns[chosen])


def entry_chart(free: Bools) -> Chart:
    """One parameter for each marked entry of theta."""
    rows, columns = np.nonzero(free)
    return Chart(np.ascontiguousarray(np.eye(len(free))[:, rows]), np.ascontiguousarray(columns))


def minimal_chart(system: System, noise_model: bool, feedthrough: Bools) -> Chart:
    """Coordinates around an output-normal system that leave out every change of basis.

    ``[A; C]`` has orthonormal columns there, and moving it at right angles to them changes the model.
    """
    n, p, constant = system.order, system.outputs, system.constant
    unit = np.eye(n + p)
    across = complement(np.vstack([system.discount * system.A, system.C]))
    blocks = [across] * n + [unit if direct else unit[:, :n] for direct in feedthrough]
    blocks.append(complement(system.theta[:, :n] - unit[:, :n]))
    if noise_model:
        blocks += [unit[:, :n]] * p
    columns = np.repeat(np.arange(constant + 1 + p * noise_model), [block.shape[1] for block in blocks])
    return Chart(np.ascontiguousarray(np.hstack(blocks)), columns)
