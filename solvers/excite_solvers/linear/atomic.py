"""Atomic-norm identification by randomised Frank-Wolfe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.linalg import block_diag

from excite_solvers.estimation.data import Data
from excite_solvers.estimation.finish import Realisation, linear_limit
from excite_solvers.estimation.likelihood import evaluate
from excite_solvers.estimation.structure import Family
from excite_solvers.estimation.system import System
from excite_solvers.linear.atoms import Dictionary, Mixture, promising_poles, uniform_poles
from excite_solvers.linear.realisation import Order, balanced_truncations, finished
from excite_solvers.linear.refit import fitted, residuals
from excite_solvers.linear.stable_fit import SEARCH_ROWS, reduced, stable_pilot
from excite_solvers.linear.windows import Survey
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results.linear import LinearResult
from excite_solvers.schema import Complexes, Floats, Strict

MAX_VALUES = 40_000_000
MAX_PAIRS = 64
_MOST_ATOMS = 250


class Params(Strict):
    """Parameters of ``atomic``."""

    order: Order = None
    algorithm: Literal["corrective", "printed"] = Field(
        default="corrective",
        description="corrective: re-solve over the atoms in use at each round. printed: Algorithm 1.",
    )
    refine: bool | None = Field(
        default=None,
        description="Move the reduced model's poles to fit the record. Default: only for corrective "
        "with no tau given.",
    )
    tau: float | None = Field(
        default=None,
        gt=0,
        le=1e9,
        description="The bound on each output's atomic norm, with all channels scaled to unit spread. "
        "Default: the least that reaches the noise level.",
    )
    rho: float | None = Field(default=None, gt=0, lt=1, description="No pole lies beyond this radius.")
    steps: int = Field(default=500, ge=1, le=5000, description="Steps of the printed algorithm.")
    seed: int = Field(default=0, ge=0)


def realise(data: Data, params: Params) -> Realisation:
    survey, pilot = stable_pilot(data)
    of_order, highest, details = _convex_solution(data, survey, pilot, params)
    refine = params.refine
    if refine is None:
        refine = params.algorithm == "corrective" and params.tau is None
    system = reduced(of_order, highest, data, survey, params.order, params.rho, refine)
    return Realisation(system.A, system.B, system.C, system.D, system.K, details=details)


def _convex_solution(
    data: Data, survey: Survey, pilot: System, params: Params
) -> tuple[Callable[[int], System], int, dict[str, float]]:
    """Its balanced truncations, their highest order, and the figures to report."""
    u, y, noise = _one_run_from_rest(data, survey, pilot)
    radius = params.rho or float(np.clip(1 - (1 - pilot.radius) / 3, 0.95, max(1 - 0.3 / data.rows, 0.95)))
    rng, parts, taus, atoms = np.random.default_rng(params.seed), [], [], 0
    known = pilot.poles[pilot.poles.imag >= 0]
    for output, energy in zip(y.T, noise, strict=True):
        dictionary = Dictionary(u, output, radius, bool(survey.direct.any()))
        tau = params.tau
        if params.algorithm == "corrective" or tau is None:
            mixture, tau = _corrective(dictionary, tau, energy, known, rng)
        if params.algorithm == "printed":
            mixture = Mixture(dictionary)
            for _ in range(params.steps):
                mixture.step(dictionary.atoms(uniform_poles(rng, radius, 50)), tau)
        parts.append(mixture.realisation())
        taus.append(tau)
        atoms += len(mixture.atoms)
    A, B, C, D = zip(*parts, strict=True)
    of_order, values = balanced_truncations(
        sparse.block_diag(A, format="csr"), np.vstack(B), block_diag(*C), np.vstack(D) * survey.direct
    )
    return of_order, len(values), {"tau": max(taus), "rho": radius, "atoms": atoms}


def _one_run_from_rest(data: Data, survey: Survey, pilot: System) -> tuple[Floats, Floats, Floats]:
    """The runs end to end, as if from rest with no offset, and the energy of each output's noise.

    The pilot model supplies only what the atoms cannot: initial states, offsets and missing values.
    """
    family = Family(survey.direct, noise_model=False)
    system = fitted(pilot, data.liveliest(SEARCH_ROWS), family, pilot.order).system.copy()
    errors, u = residuals(evaluate(system, data, np.eye(system.outputs))), np.nan_to_num(data.u)
    system.offsets[:] = 0
    joined = replace(
        data,
        applied=u,
        measured=errors,
        spikes=data.spikes & False,
        starts=data.starts[:1],
        delay=0 * data.delay,
    )
    forced = evaluate(system, joined, np.eye(system.outputs), np.zeros((1, system.order))).prediction
    return u, forced + errors, np.sum(errors**2, axis=0)


def _corrective(
    dictionary: Dictionary, tau: float | None, noise: float, known: Complexes, rng: np.random.Generator
) -> tuple[Mixture, float]:
    """Solve for the ``tau`` given, or raise it until the residual's energy is that of the ``noise``."""
    mixture, samples = Mixture(dictionary), dictionary.samples
    goal = max(noise * (1 + np.sqrt(2 / samples)), 1e-5 * dictionary.energy) / 2
    variance = 2 * goal / samples

    def solve(tau: float, draws: int, share: float) -> None:
        for _ in range(draws):
            before = mixture.objective
            enough = max(share * (before - goal), variance / 10)
            poles = promising_poles(rng, dictionary.radius, np.unique(np.append(mixture.atoms.pole, known)))
            mixture.correct(dictionary.atoms(poles), tau, 4, variance / 10)
            if before - mixture.objective < enough or len(mixture.atoms) > _MOST_ATOMS:
                return

    if tau is not None:
        solve(tau, 100, 0.0)
        return mixture, tau
    # Scaled inputs give an atom about unit energy per sample at most.
    tau = max(0.3 * np.sqrt(dictionary.energy / samples), 1e-9)
    for _ in range(40):
        before = mixture.objective
        solve(tau, 6, 0.1)
        if (
            mixture.objective <= goal
            or before - mixture.objective < variance
            or len(mixture.atoms) > _MOST_ATOMS
        ):
            break
        tau *= 1.3
    return mixture, float(tau)


def _limit(shape: Shape, params: Params) -> str | None:
    pairs = shape.inputs * shape.outputs
    if pairs > MAX_PAIRS or shape.samples * (shape.inputs + shape.outputs) > MAX_VALUES:
        return (
            f"atomic takes at most {MAX_PAIRS} pairs of an input and an output, and {MAX_VALUES:,} values "
            "in all. Use subspace."
        )
    return linear_limit(shape, params)


@batch_method("atomic", params=Params, limit=_limit)
def atomic(record: Record, params: Params) -> LinearResult:
    """Stable low-order model as a sparse sum of poles, by randomised Frank-Wolfe.

    For each output, minimises ``|y - g * u|^2 / 2`` over the impulse responses ``g`` of atomic norm at most
    ``tau``. An atom is ``(1 - |p|^2) p^(k - 1)``, real or imaginary part, from one input, for any pole ``p``
    within ``rho``; the feed-through is free (Sznaier, Control oriented learning in the era of big data,
    section II-E and Algorithm 1). The solution holds tens of atoms. Balanced truncation merges them, and
    the poles left are refined on the simulation error, which is a local search.

    The model is always stable: an integrator comes out as a very slow lag, and an unstable plant is
    refused. Without refinement, ``tau`` lowers the gain and feedback biases the model.
    """
    return finished(record, lambda data: realise(data, params))
