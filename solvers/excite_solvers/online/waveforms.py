"""One period of the classical test signals, within [-1, 1], and where each input starts in it."""

from __future__ import annotations

from functools import cache

import numpy as np

from excite_solvers.config import SessionConfig
from excite_solvers.schema import Floats, Ints

PRBS_PERIOD = 2**16 - 1
LONGEST_PERIOD = 2**18


def waveform(config: SessionConfig) -> tuple[Floats, Ints]:
    m, kind = len(config.inputs), config.planner.kind
    rng = np.random.default_rng(config.seed)
    if kind == "prbs":
        return _maximal_sequence(), rng.integers(PRBS_PERIOD) + np.arange(m) * (PRBS_PERIOD // m)
    if kind not in ("multisine", "chirp"):
        return np.zeros((1, 1)), np.zeros(m, np.int64)
    band = np.array(config.planner.band_hz or (0, 0.5 / config.dt)) * config.dt  # Cycles a tick.
    # Long enough for a cycle of the lowest frequency, and for eight lines an input inside the band.
    needed = max(512, 8 * m / (band[1] - band[0]), 1 / band[0] if band[0] else 0)
    period = int(2 ** np.ceil(np.log2(min(needed, LONGEST_PERIOD))))
    if kind == "multisine":
        return _multisines(m, period, band, rng), np.zeros(m, np.int64)
    return _chirp(2 * period, band), np.arange(m) * (2 * period // m)


@cache
def _maximal_sequence() -> Floats:
    """From a Galois shift register with the primitive polynomial x^16 + x^14 + x^13 + x^11 + 1."""
    register, bits = 1, []
    for _ in range(PRBS_PERIOD):
        bits.append(register & 1)
        register = register >> 1 ^ (0xB400 if register & 1 else 0)
    return 2.0 * np.array([bits]) - 1


def _multisines(m: int, period: int, band: Floats, rng: np.random.Generator) -> Floats:
    """Each input gets its own lines, with random phases that clipping then tunes for a low crest factor."""
    first = min(max(1, int(np.ceil(band[0] * period))), period // 2 - m)
    lines = np.arange(first, max(first + m, min(int(band[1] * period) + 1, period // 2)))
    waves = np.zeros((m, period))
    for i in range(m):
        own, spectrum = lines[i::m], np.zeros(period // 2 + 1, complex)
        phases = rng.uniform(0, 2 * np.pi, len(own))
        for _ in range(min(40, 2**20 // (m * period)) + 1):
            spectrum[own] = np.exp(1j * phases)
            wave = np.fft.irfft(spectrum)
            level = 1.3 * wave.std()
            phases = np.angle(np.fft.rfft(np.clip(wave, -level, level))[own])
        waves[i] = wave / np.abs(wave).max()
    return waves


def _chirp(period: int, band: Floats) -> Floats:
    """A logarithmic sweep up the band. It holds a whole number of cycles, so it repeats without a jump."""
    cycles = np.cumsum(np.geomspace(band[0] or min(2 / period, band[1] / 10), min(band[1], 0.49), period))
    return np.sin(2 * np.pi * cycles * np.ceil(cycles[-1]) / cycles[-1])[None]
