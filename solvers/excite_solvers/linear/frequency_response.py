"""The frequency response and coherence, by prewhitened averaging of segments."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy import fft
from scipy.linalg import solve_triangular
from scipy.special import fdtri

from excite_solvers.config import Size
from excite_solvers.errors import InvalidInputError, NotIdentifiableError
from excite_solvers.estimation.batch import MOST_TRAINING, split_of
from excite_solvers.estimation.data import Data, interpolated, prepare
from excite_solvers.estimation.dead_time import scan_dead_time
from excite_solvers.estimation.estimate import sketch
from excite_solvers.estimation.excitation import require_excitation
from excite_solvers.estimation.finish import linear_limit
from excite_solvers.estimation.identify import identify
from excite_solvers.estimation.question import Question
from excite_solvers.estimation.simulate import RUN_UP, Validation
from excite_solvers.estimation.verdict import FEWEST_TRUSTED, INSUFFICIENT, LOOSEST_TRUSTED
from excite_solvers.linear.response_fit import validate_response
from excite_solvers.linear.windows import Survey, regress, root
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method, report_progress
from excite_solvers.results import Finding, Verdict
from excite_solvers.results.spectrum import SpectrumResult
from excite_solvers.schema import Complexes, Floats, Ints, Strict

MAX_ENTRIES = 20_000_000  # Of the spectral matrices, over all frequencies.
_LONGEST_CHOSEN_SEGMENT = 4096
_FEWEST_FREQUENCIES = 128


class Params(Strict):
    """Parameters of ``frequency_response``."""

    order: int | None = Field(
        default=None,
        ge=0,
        le=200,
        description="Lags of the prewhitening filter; 0 gives Welch's plain H1 estimate. Default: chosen.",
    )
    band_hz: tuple[Annotated[float, Field(ge=0)], Size] | None = Field(
        default=None, description="The band to return and to judge. Default: up to the Nyquist frequency."
    )
    segment: int | None = Field(
        default=None,
        ge=4,
        le=2**17,
        description="Samples in a segment. Longer ones resolve more and average less. Default: chosen.",
    )


def _limit(shape: Shape, params: Params) -> str | None:
    most = 2 * MAX_ENTRIES // (2 * shape.inputs + shape.outputs) ** 2
    if (params.segment or 0) > most:
        return (
            f"With these channels, segment is at most {most:,}. Shorten it, or take fewer outputs at a time."
        )
    if (params.order or 0) * (shape.inputs + shape.outputs) > 2000:
        return f"With these channels, order is at most {2000 // (shape.inputs + shape.outputs)}."
    return linear_limit(shape, params)


@batch_method("frequency_response", params=Params, limit=_limit)
def frequency_response(record: Record, params: Params) -> SpectrumResult:
    """Frequency response with coherence and error bars, free of any model order.

    A regression ``A(q) y = B(q) u + e`` first takes out what would leak between frequencies: resonances,
    slow modes and initial states. Welch's average over Hann windows then finds what ``e`` still holds of
    the input, so that ``G = A^-1 (B + S_er S_ur^-1)``, (frequencies, outputs, inputs). ``r`` is the input
    or, under feedback, the part of it that no output predicts. Coherence is that of each output with ``r``.

    Where coherence is low, trust the error bars and not the curve. Detail finer than a segment resolves
    comes from the regression alone, and its bars are rough. Between the lines of a periodic
    input nothing is measured.
    """
    data = prepare(record)
    require_excitation(data)
    if params.order != 0 and scan_dead_time(data).any():
        # Only a model tells dead time from a slow rise. A wrong guess would cost variance, not bias.
        with suppress(NotIdentifiableError):
            data = data.delayed(identify(data.liveliest(4096), Question(feedthrough=None))[0].fit.data.delay)
    survey, taps, spectra, by_input, missed, length, segments, rows = _averaged(data, params)
    m, p = len(data.inputs), len(data.outputs)
    lags = taps.shape[1] - 1
    report_progress(0.5)
    angles = np.arange(1, len(spectra) + 1) * np.pi / len(spectra)
    share = 1.0
    if params.band_hz:
        low, high = (2 * np.pi * data.dt * edge for edge in params.band_hz)
        inside = (low <= angles) & (angles <= high * (1 + 1e-9))
        if not inside.any():
            raise InvalidInputError(
                f"band_hz holds no frequency: they lie {angles[0] / (2 * np.pi * data.dt):.3g} Hz apart, up "
                f"to {0.5 / data.dt:g} Hz. Widen it, or ask for a longer segment."
            )
        spectra, by_input, missed, angles = (each[inside] for each in (spectra, by_input, missed, angles))
        share = float(inside.mean())

    shifts = np.exp(-1j * np.outer(angles, np.arange(lags, -1, -1)))
    polynomial = np.einsum("fk,pkq->fpq", shifts, taps)
    colour, r = np.linalg.inv(polynomial[..., m:]), slice(-m, None)
    response = colour @ (missed - polynomial[..., :m])

    noise = _power(
        colour @ np.concatenate([np.broadcast_to(np.eye(p), colour.shape), -missed], axis=2), spectra
    )
    spread = _power(by_input.conj().transpose(0, 2, 1), spectra[:, r, r])
    # Half-overlapping Hann windows are all but independent. Filled values and the filter count against them.
    useful = min(1.0, data.counts.min() / data.covered.sum()) - lags * (m + p) / rows
    spare = max(segments / 1.056 * useful - m, 0.5)
    # Segments correct the filter's own error only as far as they outlast it.
    uncorrected = lags * (m + p) / rows * segments * min(0.6, 2 * lags / length)
    variance = noise[:, :, None] * spread[:, None] * (1 + uncorrected) / spare
    if lags:
        variance = np.maximum(variance, _filter_variance(survey, shifts, colour, response))
    to_output = np.concatenate([colour, -colour @ polynomial[..., :m]], axis=2)
    explained = _power(to_output @ spectra[:, : p + m, r], _inverse(spectra[:, r, r]))
    accuracy = _accuracy(response, variance, share * length / 4)
    verdict, findings = _judged(data, accuracy, biased=survey.feedback and lags == 0)
    validation = _held_out(data, params)
    if validation is None or validation.fit is None:
        message = "The fit could not be measured: the record is too short, or its end is unlike the rest."
        findings.append(Finding(code="not_validated", message=message))
    return SpectrumResult(
        dt=data.dt,
        inputs=list(data.inputs),
        outputs=list(data.outputs),
        frequency_hz=angles / (2 * np.pi * data.dt),
        response=response * np.exp(-1j * np.outer(angles, data.delay))[:, None] * data.scaling.gain,
        error=np.sqrt(variance * fdtri(2, 2 * spare, 0.95)) * data.scaling.gain,
        coherence=np.clip(explained / (_power(to_output, spectra) + 1e-300), 0, 1),
        delay=data.delay.tolist(),
        order=lags,
        segment=length,
        segments=segments,
        fit=validation.fit if validation else None,
        horizon=validation.horizon if validation else None,
        accuracy=accuracy,
        verdict=verdict,
        findings=findings,
    )


class _Averages(NamedTuple):
    survey: Survey
    taps: Floats  # [-B, A]: (outputs, lags + 1, channels), oldest first.
    spectra: Complexes  # Of e, u and, under feedback, r.
    by_input: Complexes  # S_ur^-1
    missed: Complexes  # S_er S_ur^-1
    length: int
    segments: int
    rows: int


def _averaged(data: Data, params: Params) -> _Averages:
    survey = Survey.of(data, 256, params.order or 1)
    m, p = len(data.inputs), len(data.outputs)
    # More lags than predict best: what the filter leaves of a sharp feature, the segments cannot resolve.
    generous = max(survey.memory, min(2 * survey.memory + 2, survey.longest.lags // 2))
    lags = generous if params.order is None else params.order
    filters = _filters(survey, lags)
    signals = survey.signals.filtered(filters)[0]
    spans = survey.signals.spans[:, 1] - survey.signals.spans[:, 0] - lags
    length, firsts = _segments(spans[spans > 0], params.segment, m, len(filters))
    spectra = _spectra(signals, firsts, length)
    by_input = _inverse(spectra[:, p : p + m, -m:])
    taps, missed = filters[:p].reshape(p, lags + 1, m + p), spectra[:, :p, -m:] @ by_input
    return _Averages(survey, taps, spectra, by_input, missed, length, len(firsts), len(signals))


def _inverse(spectra: Complexes) -> Complexes:
    return np.linalg.inv(spectra + 1e-14 * np.abs(spectra).max() * np.eye(spectra.shape[1])).astype(complex)


def _held_out(data: Data, params: Params) -> Validation | None:
    """The same estimate without the last rows, and how it simulates them."""
    split = split_of(data)
    training = data.part(max(split - MOST_TRAINING, 0), split)
    if _explores_anew(training, data.part(split, data.rows)):
        return None
    try:
        require_excitation(training)
        averages = _averaged(training, params)
    except NotIdentifiableError:
        return None
    first = max(split - RUN_UP - averages.length, 0)
    with np.errstate(all="ignore"):
        return validate_response(averages.taps, averages.missed, data.part(first, data.rows), split - first)


def _explores_anew(training: Data, held_out: Data) -> bool:
    """Whether the held-out input lies where nothing was measured before, as the end of a sweep does."""

    def power(data: Data) -> Floats:
        u, length = interpolated(data.applied), min(held_out.rows, training.rows, 128)
        firsts = np.arange(0, data.rows - length + 1, max(length // 2, 1))
        return np.diagonal(_spectra(u - u.mean(axis=0), firsts, length), axis1=1, axis2=2).real / len(firsts)

    known, asked = power(training), power(held_out)
    return bool((np.sum(asked * (asked > 100 * known), axis=0) > 0.1 * asked.sum(axis=0)).any())


def _filters(survey: Survey, lags: int) -> Floats:
    """Rows that turn a window into ``e``, ``u`` and, under feedback, ``r``."""
    windows = survey.windows(lags)
    unit, past = np.eye(len(windows.gram)), windows.both_at(range(1, lags + 1))
    u, y = windows.u_at([0]), windows.y_at([0])

    def residual(target: Ints, given: Ints) -> Floats:
        return unit[target] - regress(windows.block(given, target), len(given))[0] @ unit[given]

    if lags == 0:
        return unit[np.append(y, u)]
    rows = [residual(y, np.append(past, u[survey.direct])), unit[u]]
    return np.vstack([*rows, residual(u, np.append(past, y))] if survey.feedback else rows)


def _filter_variance(survey: Survey, shifts: Complexes, colour: Complexes, response: Complexes) -> Floats:
    """What the regression's own uncertainty does to the response.

    Where the input has next to no power, as beyond a sweep, the segments see only leakage: they can neither
    correct that error nor show it.
    """
    windows = survey.windows(shifts.shape[1] - 1)
    given = np.append(windows.both_at(range(1, windows.lags + 1)), windows.u_at([0])[survey.direct])
    factor, size, m = root(windows.block(given, windows.y_at([0]))), len(given), windows.inputs
    shocks = sketch(size, 32)
    draws = np.zeros((len(windows.gram), shocks.shape[1]))
    draws[given] = solve_triangular(factor[:size, :size], shocks, lower=True, trans="T")
    spread = np.zeros((len(shifts), m))
    for draw in draws.T:
        moved = shifts @ draw.reshape(-1, windows.channels)
        spread += np.abs(moved[:, :m] + np.einsum("fp,fpm->fm", moved[:, m:], response)) ** 2
    noise = np.sum(np.abs(colour @ factor[size:, size:]) ** 2, axis=2) / max(windows.rows - size, 1)
    return np.asarray(noise[:, :, None] * spread[:, None])


def _segments(runs: Ints, length: int | None, inputs: int, channels: int) -> tuple[int, Ints]:
    """The length of a segment, and the first row of each, for runs of these lengths laid end to end."""

    def firsts(length: int) -> Ints:
        offsets = np.cumsum(runs) - runs
        each = [
            at + np.arange(0, rows - length + 1, length // 2) for at, rows in zip(offsets, runs, strict=True)
        ]
        return np.concatenate(each)

    if length is None:
        longest = min(
            _LONGEST_CHOSEN_SEGMENT,
            MAX_ENTRIES // channels**2,
            max(min(runs.sum() // 16, 4 * runs.sum() ** 0.5), 16),
        )
        usual = np.sort(runs)[np.searchsorted(np.cumsum(np.sort(runs)), 0.3 * runs.sum())]
        length = int(max(min(2 ** int(np.log2(longest)), usual), 4))
        while length >= 8 and len(firsts(length)) < 4 * inputs + 4:
            length //= 2
    if len(firsts(length)) < inputs + 2:
        raise NotIdentifiableError(
            f"The record holds {len(firsts(length))} segments of {length} samples, and coherence needs "
            f"{inputs + 2}. Record for longer, or ask for a shorter segment."
        )
    return length, firsts(length)


def _spectra(signals: Floats, firsts: Ints, length: int) -> Complexes:
    """The signals' spectral matrix at each frequency above zero, in arbitrary units."""
    size = max(length + length % 2, 2 * _FEWEST_FREQUENCIES)
    window = np.sin(np.pi * np.arange(length) / length)[:, None, None] ** 2
    total = np.zeros((size // 2, signals.shape[1], signals.shape[1]), complex)
    for some in np.array_split(firsts, len(firsts) * size * signals.shape[1] // 2**21 + 1):
        transforms = fft.rfft(window * signals[np.arange(length)[:, None] + some], size, axis=0)[1:]
        total += transforms.transpose(0, 2, 1) @ transforms.conj()
    return total


def _power(mix: Complexes, spectra: Complexes) -> Floats:
    """The spectrum of each row of ``mix`` times the leading signals."""
    used = mix.shape[2]
    return np.abs(np.sum(mix @ spectra[:, :used, :used] * mix.conj(), axis=2))


def _accuracy(response: Complexes, variance: Floats, values: float) -> float:
    """The worst output's relative H2 error at 95 %, with that many independent frequencies."""
    error, size = variance.sum(axis=(0, 2)), np.sum(np.abs(response) ** 2, axis=(0, 2))
    # A few frequencies may hold most of the error, and neighbours move together.
    parts = np.clip(error**2 / (np.sum(variance**2, axis=(0, 2)) + 1e-300), 1, None)
    parts = np.clip(parts * values / len(variance), 1, None)
    return float(
        np.sqrt(error * fdtri(2 * parts, 1e6, 0.95) / np.maximum(size - error, 1e-12 * error + 1e-300)).max()
    )


def _judged(data: Data, accuracy: float, biased: bool) -> tuple[Verdict, list[Finding]]:
    findings = data.findings
    for name, ticks in zip(data.inputs, data.delay, strict=True):
        if ticks:
            message = f"{name} acts after a dead time of {ticks} ticks ({ticks * data.dt:.4g} s)."
            findings.append(Finding(code="dead_time", channel=name, message=message))
    if biased:
        message = "The input follows the output, and feedback biases a plain estimate. Leave order unset."
        findings.append(Finding(code="feedback", message=message))
    if accuracy > LOOSEST_TRUSTED:
        message = "Part of the response is uncertain: see error and coherence, and set band_hz."
        findings.append(Finding(code="weak_response", message=message))
    if accuracy > INSUFFICIENT or data.counts.min() < FEWEST_TRUSTED:
        return "insufficient", findings
    return "doubtful" if biased or accuracy > LOOSEST_TRUSTED else "trusted", findings
