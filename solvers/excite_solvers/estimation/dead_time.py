"""Guesses at each input's dead time, for the likelihood to choose among."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import fft

from excite_solvers.estimation.basis import ages, filtered
from excite_solvers.estimation.data import Data, interpolated, stretches
from excite_solvers.estimation.dense import inverse_root, whitening
from excite_solvers.estimation.likelihood import Fit
from excite_solvers.estimation.system import System
from excite_solvers.schema import Floats, Ints

LONGEST = 1000
ROWS = 4096
# Short enough to feel where a response begins, slow enough to follow it. The commonest scales come first.
INPUT_POLES = np.array([0, 0, 0.7, 0.95])
OUTPUT_POLES = np.array([0, 0, 0.7, 0, 0.9, 0, 0.97])
TAIL = 400  # Lags after which the slowest of INPUT_POLES has died out.


def scan_dead_time(data: Data, input_poles: Floats = INPUT_POLES) -> Ints:
    """For each input, the shift at which its past best predicts the outputs; 0 unless clearly better.

    One regression is slid along all the lags at once, by FFT.
    """
    data = data.liveliest(ROWS).delayed(np.zeros_like(data.delay))
    m, p = len(data.inputs), len(data.outputs)
    delay = np.zeros(m, dtype=np.int64)
    longest = min(LONGEST, int(np.diff(data.starts, append=data.rows).max()) // 3)
    y = interpolated(data.y)
    if data.stepped[0].any():  # The filters start from zero, which must not look like a step of its own.
        data, y = replace(data, applied=data.applied - np.nan_to_num(data.applied[0])), y - y[:3].mean(axis=0)
    length = np.diff(data.segments).max(initial=0)
    counted = (ages(data.segments, data.rows) >= min(4, length // 4)) & ~np.isnan(data.y).all(axis=1)
    counted &= data.weight > 0.01
    room = min(counted.sum() // 5, 160) - m * len(input_poles)
    if room < p or longest < 1:
        return delay
    past_y = filtered(OUTPUT_POLES[: room // p], y)
    for _ in range(2 if m > 1 else 1):
        banks = filtered(input_poles, data.delayed(delay).u)
        columns = np.hstack([banks, np.ones((data.rows, 1)), past_y, y]) * counted[:, None]
        gram, size = columns.T @ columns, fft.next_fast_len(data.rows + longest + TAIL, real=True)
        spectra = fft.rfft(columns.T, size)
        for j in range(m):
            others = np.delete(np.arange(len(gram)), np.arange(j, banks.shape[1], m))
            u = np.nan_to_num(data.applied[:, j])
            lagged = fft.irfft(spectra[others] * fft.rfft(u, size).conj(), size)[:, longest + TAIL :: -1]
            cross = filtered(input_poles, lagged.T)[::-1][: longest + 1]
            own = _shifted_grams(filtered(input_poles, u[:, None]), stretches(counted), longest)
            cross = cross.reshape(longest + 1, len(input_poles), -1)
            gain = counted.sum() * _gains(gram[others][:, others], cross, own, p)
            clearly = gain.max() - gain[0] > 8 + 2 * np.log(longest) + p * len(input_poles)
            # A periodic input predicts equally well a period later, so take the first of the best.
            near = gain >= gain.max() - max(2, 0.02 * (gain.max() - gain[0]))
            delay[j] = near.argmax() if clearly else 0
        if not delay.any():
            break
    return delay


def _shifted_grams(bank: Floats, spans: Ints, longest: int) -> Floats:
    """The Gram matrix of the bank over the counted rows, for each shift."""
    sums = np.zeros((longest + len(bank) + 1, bank.shape[1], bank.shape[1]))
    np.cumsum(bank[:, :, None] * bank[:, None], axis=0, out=sums[longest + 1 :])
    grams = np.zeros((longest + 1, *sums.shape[1:]))
    for first, end in spans:
        grams += sums[end : end + longest + 1] - sums[first : first + longest + 1]
    return grams[::-1]


def _gains(gram: Floats, cross: Floats, own: Floats, p: int) -> Floats:
    """The fall in log det of the last ``p`` columns' residual that each shifted bank brings."""
    root = inverse_root(gram[:-p, :-p], 1e-10)
    known, shared = gram[-p:, :-p] @ root, cross[:, :, :-p] @ root
    residual = gram[-p:, -p:] - known @ known.T + 1e-7 * np.diag(np.diag(gram)[-p:])
    cross = (cross[:, :, -p:] - shared @ known.T) @ inverse_root(residual)
    own = own - shared @ shared.mT + (1e-6 * np.trace(own[0]) + 1e-30) * np.eye(own.shape[1])
    left = np.eye(own.shape[1]) - np.linalg.solve(own, cross @ cross.mT)
    return -np.log(np.clip(np.linalg.det(left), 1e-30, 1))


def shifted(system: System, channel: int, ticks: int) -> System:
    """The system that keeps most of its response when an input's dead time grows by ``ticks``."""
    moved = system.copy()
    power = np.linalg.matrix_power(system.A, abs(ticks))
    if ticks > 0:
        moved.B[:, channel] = power @ system.B[:, channel]
    elif np.abs(system.poles).min() ** -ticks > 0.3:
        moved.B[:, channel] = np.linalg.solve(power, system.B[:, channel])
    return moved


def worth_delaying(fit: Fit, channel: int) -> bool:
    """Whether the input's first effect is small, beside the noise or beside what follows it."""
    system = fit.system
    first = system.C @ system.B[:, channel]
    later = system.C @ system.A @ system.B[:, channel]
    size, then = (each @ np.linalg.solve(fit.noise, each) for each in (first, later))
    return bool(size * fit.data.rows < 2000 or size < 0.02 * then or first @ first < 1e-6)


def absorbed_dead_time(fit: Fit) -> Ints:
    """For each input, the ticks for which the model's response all but waits before it jumps."""
    system, energies = fit.system, []
    state, seen = system.B, whitening(fit.noise) @ system.C
    for _ in range(2 * system.order):
        energies.append(np.sum((seen @ state) ** 2, axis=0))
        state = system.A @ state
    so_far = np.cumsum(energies, axis=0)
    jumps = (so_far[1:] > 5 * so_far[:-1]) & (so_far[1:] > 0.05 * so_far[-1])
    return np.asarray(
        np.where(jumps.any(axis=0), len(jumps) - jumps[::-1].argmax(axis=0), 0) * (system.order > 2)
    )
