"""A latent space in which the dynamics are linear and of low order, found by reweighted SDPs."""

from __future__ import annotations

from math import comb

import numpy as np
from pydantic import Field

from excite_solvers import convex
from excite_solvers.errors import InvalidInputError, NotIdentifiableError
from excite_solvers.nonlinear.features import (
    exponents_of,
    farthest_points,
    fit_percent,
    sorted_eigenvalues,
    streaks,
)
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.nonlinear import Dictionary, KoopmanResult, delayed
from excite_solvers.schema import Floats, Ints, Strict
from excite_solvers.switched.points import spread
from excite_solvers.switched.signals import Signals

MOST_FEATURES = 36
MOST_SAMPLES = 200_000
_LANDMARKS = 40
_NEIGHBOURS = 4
_PASSES = 6
_HORIZON = 100


class KoopmanParams(Strict):
    max_order: int = Field(default=5, ge=1, le=12, description="Highest order of the latent recursion.")
    delays: int | None = Field(
        default=None, ge=1, le=7, description="Outputs in the state. Default: 2 for one output, else 1."
    )
    degree: int | None = Field(
        default=None,
        ge=1,
        le=9,
        description="Of the encoder. Default: the highest that the data afford, to 5.",
    )
    distortion: float | None = Field(
        default=None,
        gt=1,
        le=100,
        description="The factor by which the encoder may change a distance. Default: 2, or 4 if better.",
    )

    def states(self, outputs: int) -> int:
        return outputs * (self.delays or (2 if outputs == 1 else 1))


def _limit(shape: Shape, params: KoopmanParams) -> str | None:
    states, degree = params.states(shape.outputs), params.degree or 2
    if (features := comb(states + degree, degree)) > MOST_FEATURES:
        return (
            f"{states} states at degree {degree} make {features} features, past the limit of "
            f"{MOST_FEATURES}. Use edmd, or fewer outputs or delays."
        )
    if shape.samples > MOST_SAMPLES:
        return f"koopman_convex takes up to {MOST_SAMPLES:,} samples. Use edmd, or a part of the record."
    return None


@batch_method("koopman_convex", params=KoopmanParams, limit=_limit)
def koopman_convex(record: Record, params: KoopmanParams) -> KoopmanResult:
    """Low-order Koopman model of a plant without inputs, by convex optimisation (provisional).

    Seeks latent points ``v_k`` that obey one scalar recursion and keep the data's distances to within
    the factor ``distortion``. Their kernel matrix is ``K = F Q F'``, with polynomial features ``F`` of the
    state and ``Q`` semidefinite, and a reweighted trace lowers the rank of the latent Hankel matrix's
    Gram matrix. This is a reconstruction of the idea in [1]_. Takes ``y`` (samples, outputs).

    The eigenvalues are approximate, and the gain is a low order, not accuracy. Nothing is held out, so
    ``fit`` flatters a short record. It misleads on a plant with several attractors or a chaotic one.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. IV.
    """
    signals = Signals.of(record)
    if signals.varies[signals.outputs :].any():
        raise InvalidInputError("koopman_convex is for a plant whose inputs stand still. Use edmd.")
    result = _learn(record, signals, params, params.distortion or 2.0)
    if params.distortion is None and result.fit.min() < 98:
        report_progress(0.5)
        looser = _learn(record, signals, params, 4.0)
        if 100 - looser.fit.min() < 0.8 * (100 - result.fit.min()):
            return looser
    return result


def _learn(record: Record, signals: Signals, params: KoopmanParams, distortion: float) -> KoopmanResult:
    y, delays = signals.values[:, : signals.outputs], params.states(signals.outputs) // signals.outputs
    # The number of complete states in a row that end at each sample.
    known = streaks(np.asarray(np.isfinite(y).all(axis=1)), signals.age) - delays + 1
    rows = np.flatnonzero(known > 0)
    x, known = delayed(y, rows, range(delays)), known[rows]
    bound = max(order for order in range(params.max_order + 1) if np.sum(known > order) >= 3 * order)
    if bound == 0 or len(x) < 3 * (x.shape[1] + 1):
        raise NotIdentifiableError(f"{len(x)} complete states are too few. Record longer runs.")

    center, scale = (np.tile(each[: signals.outputs], delays) for each in (signals.center, signals.scale))
    degree = params.degree or _affordable_degree(x.shape[1], len(x), 5)
    features = Dictionary(
        center=center, axes=np.diag(1 / scale), exponents=exponents_of(x.shape[1], 0, degree)
    )
    _, singular, directions = np.linalg.svd(features(x) / np.sqrt(len(x)), full_matrices=False)
    rank = np.count_nonzero(singular > 1e-6 * singular[0])
    whitener = directions[:rank].T / singular[:rank]
    phi = features(x) @ whitener

    kernel, gram = _embed(phi, (x - center) / scale, np.flatnonzero(known > bound), bound, distortion)
    spectrum = np.maximum(np.linalg.eigvalsh(gram)[::-1], 0.0)
    spectrum /= spectrum[0]
    values, vectors = np.linalg.eigh(kernel)
    keep = values > 1e-4 * values[-1]
    encoder = (whitener @ (vectors[:, keep] * np.sqrt(values[keep]))).T[::-1]
    latent = features(x) @ encoder.T
    latent_features = Dictionary(
        center=latent.mean(axis=0),
        axes=np.eye(len(encoder)) / latent.std(axis=0).max(),
        exponents=exponents_of(len(encoder), 0, _affordable_degree(len(encoder), len(x), 3)),
    )
    decoder = np.linalg.lstsq(latent_features(latent), y[rows], rcond=1e-6)[0].T

    # Eigenvalues at the level of the smallest are noise.
    order = min(bound, max(1, int(np.sum(spectrum > max(1e-4, 10 * spectrum[-1])))))
    alpha = _recursion(latent, np.flatnonzero(known > order), order)
    steps, simulated, horizon = _simulate(latent, known, alpha)
    fit = fit_percent(latent_features(simulated) @ decoder.T - y[rows[steps]], y[rows[steps]])
    findings = list(signals.findings)
    if fit.min() < 80:
        message = (
            f"No recursion of order {bound} or less explains the record: the fit is {fit.min():.0f} %, and "
            "the eigenvalues mean little. Raise max_order, delays or distortion, or use edmd."
        )
        findings.append(Finding(code="poor_fit", channel=record.outputs[fit.argmin()], message=message))
    return KoopmanResult(
        dt=record.dt,
        inputs=[],
        outputs=list(record.outputs),
        eigenvalues=sorted_eigenvalues(np.vstack([alpha, np.eye(order)[:-1]])),
        delays=delays,
        history=order + delays - 1,
        fit=fit,
        horizon=horizon,
        order=order,
        alpha=alpha,
        spectrum=spectrum,
        features=features,
        encoder=encoder,
        latent_features=latent_features,
        decoder=decoder,
        findings=findings,
    )


def _affordable_degree(variables: int, points: int, highest: int) -> int:
    most = min(max(21, comb(variables + 2, 2)), MOST_FEATURES, points / 2)
    return max(
        degree for degree in range(1, highest + 1) if degree == 1 or comb(variables + degree, degree) <= most
    )


def _embed(phi: Floats, x: Floats, ends: Ints, bound: int, distortion: float) -> tuple[Floats, Floats]:
    """``Q``, and the Gram matrix ``G`` of the latent windows of ``bound + 1`` points up to ``ends``."""
    import cvxpy as cp

    size = phi.shape[1]
    windows = delayed(phi, ends, range(bound + 1))
    # G[i, j] is the inner product of Q with products[i, j].
    products = (
        (windows.T @ windows / len(ends)).reshape(bound + 1, size, bound + 1, size).transpose(0, 2, 1, 3)
    )

    landmarks = farthest_points(x, _LANDMARKS)
    squares = np.sum((x[landmarks, None] - x[landmarks]) ** 2, axis=2)
    near = np.zeros(squares.shape, dtype=bool)
    np.put_along_axis(near, np.argsort(squares)[:, 1 : _NEIGHBOURS + 1], True, axis=1)
    first, second = np.triu_indices(len(landmarks), 1)
    gaps = (phi[landmarks[first]] - phi[landmarks[second]]) / np.sqrt(squares[first, second])[:, None]
    kernel, cost = cp.Variable((size, size), PSD=True), cp.Parameter((size, size))
    stretch = (gaps[:, :, None] * gaps[:, None, :]).reshape(len(gaps), -1) @ cp.vec(kernel, order="C")
    # Bounding neighbours alone would let the embedding fold distant points onto one another.
    constraints = [stretch >= distortion**-2, stretch[(near | near.T)[first, second]] <= distortion**2]
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, kernel))), constraints)

    weight = np.eye(bound + 1)
    for number in range(_PASSES):
        cost.value = np.tensordot(weight / np.linalg.norm(weight, 2), products, 2)
        convex.solve(problem, "The embedding", max_threads=1)
        gram = np.tensordot(products, np.asarray(kernel.value), 2)
        floor = np.linalg.norm(gram, 2) * max(0.01 * 0.3**number, 1e-5)
        weight = np.linalg.inv(gram + floor * np.eye(bound + 1))
    return np.asarray(kernel.value), gram


def _recursion(latent: Floats, ends: Ints, order: int) -> Floats:
    """``alpha``, from the null vector of the latent Hankel matrix."""
    hankel = np.column_stack([latent[ends - lag].ravel() for lag in range(order + 1)])
    null = np.linalg.eigh(hankel.T @ hankel)[1][:, 0]
    return np.asarray(-null[1:] / np.copysign(max(abs(null[0]), 1e-12), null[0]))


def _simulate(latent: Floats, known: Ints, alpha: Floats) -> tuple[Ints, Floats, int]:
    """Run the recursion from starts all over the record: the points reached, their values, the horizon."""
    steps = np.flatnonzero(known > len(alpha))
    steps = steps[spread(len(steps), 200)]
    past = np.array([latent[steps - 1 - lag] for lag in range(len(alpha))])
    known = np.append(known, 0)
    reached: list[Ints] = []
    values = []
    while len(steps) and len(reached) < _HORIZON:
        following = np.clip(np.tensordot(alpha, past, 1), -1e6, 1e6)
        reached.append(steps)
        values.append(following)
        goes_on = known[steps + 1] > 1
        steps, past = steps[goes_on] + 1, np.concatenate([following[None], past[:-1]])[:, goes_on]
    return np.concatenate(reached), np.vstack(values), len(reached)
