"""The polynomial plants ``xdot = f(x) + g(x) u`` that agree with a record to within a bound."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from excite_solvers.errors import InvalidInputError, NotIdentifiableError
from excite_solvers.nonlinear.features import exponents_of
from excite_solvers.results.nonlinear import monomials
from excite_solvers.schema import Floats, Ints
from excite_solvers.switched.polytope import minimax_fit, minimise
from excite_solvers.switched.signals import Signals

# Of a derivative's spread. Differences of samples err smoothly, and more terms would mimic that.
RESOLUTION = 1e-3
_MOST_FACES = 80  # Of one row. Each costs a semidefinite block.


@dataclass(frozen=True)
class Samples:
    """Scaled equations ``rates = mean of (f(x) + g(x) u) over nodes``; a node is a row ``(x, u)``."""

    nodes: Floats  # (1 or 2, equations, states + inputs), in standard deviations from the mean
    rates: Floats  # (equations, states), in standard deviations a second
    center: Floats
    scale: Floats
    rule: str

    @classmethod
    def of(cls, signals: Signals, dt: float, rule: str) -> Samples:
        states = signals.outputs // 2 if rule == "measured" else signals.outputs
        channels = np.r_[:states, signals.outputs : len(signals.names)]
        here = signals.standard()[:, channels]
        if rule == "measured":
            nodes, rates = here[None], signals.values[:, states : 2 * states] / signals.scale[:states]
        else:
            steps = np.flatnonzero(signals.age > 0)
            here, following = here[steps - 1], here[steps, :states]
            rates = (following - here[:, :states]) / dt
            nodes = np.array(
                [here, np.hstack([following, here[:, states:]])][: 2 if rule == "trapezoid" else 1]
            )
        complete = np.isfinite(nodes).all(axis=(0, 2)) & np.isfinite(rates).all(axis=1)
        return cls(
            nodes[:, complete], rates[complete], signals.center[channels], signals.scale[channels], rule
        )

    @property
    def states(self) -> int:
        return int(self.rates.shape[1])

    def columns(self, terms: Ints, rest: Floats) -> Floats:
        return np.asarray(monomials(self.nodes - rest, terms).mean(axis=0))

    def outermost(self, rest: Floats) -> Floats:
        """Rest, and the recorded states furthest from it in many directions; scaled, and counted from it."""
        x = (self.nodes[0] - (rest - self.center) / self.scale)[:, : self.states]
        directions = np.random.default_rng(0).standard_normal((self.states, 64))
        return np.vstack([np.zeros(self.states), x[np.unique((x @ directions).argmax(axis=0))]])

    def misfit(self, terms: Ints, rest: Floats) -> float:
        """Description length (BIC) of the least-squares plant that has these terms in every row."""
        columns = self.columns(terms, rest)
        errors = self.rates - columns @ np.linalg.lstsq(columns, self.rates)[0]
        spreads = np.sqrt(np.mean(errors**2, axis=0) + RESOLUTION**2 * self.rates.var(axis=0) + 1e-100)
        return float(np.sum(len(errors) * np.log(spreads) + len(terms) * np.log(len(errors)) / 2))

    def nearest_rest(self, terms: Ints) -> Floats:
        """The equilibrium of the least-squares plant that lies nearest the mean of the data."""
        from scipy.optimize import least_squares

        mean = np.zeros(self.nodes.shape[2])
        theta = np.linalg.lstsq(self.columns(terms, mean), self.rates / self.rates.std(axis=0))[0]
        rest = mean
        for pull in (1e-2, 1e-6):
            rest = least_squares(
                lambda v, pull=pull: np.append(monomials(v, terms) @ theta, pull * v), rest
            ).x
        if np.abs(monomials(rest, terms) @ theta).max() > 1e-4:
            raise NotIdentifiableError(
                "The fitted plant has no equilibrium near the data. Give x_rest and u_rest."
            )
        return rest


def full_terms(states: int, inputs: int, degree: int, input_degree: int, *, constant: bool = False) -> Ints:
    """Exponents of ``(x, u)``: ``f`` to ``degree``, and ``g`` to ``input_degree``."""
    drift, gain = exponents_of(states, 0 if constant else 1, degree), exponents_of(states, 0, input_degree)
    driven = [np.hstack([gain, np.tile(unit, (len(gain), 1))]) for unit in np.eye(inputs, dtype=np.int64)]
    return np.vstack([np.pad(drift, ((0, 0), (0, inputs))), *driven])


class Row(NamedTuple):
    """The coefficients of one state's derivative: ``theta + axes @ w``, with ``faces @ w <= limits``.

    The faces follow from the data's, so the set holds every plant that agrees with all of them.
    Each such plant also has ``|w| <= 1``.
    """

    terms: Ints
    theta: Floats
    axes: Floats
    faces: Floats
    limits: Floats


def least_bound(columns: Floats, rates: Floats, name: str) -> float:
    """The least bound on the error under which some plant agrees with the data."""
    sizes = np.linalg.norm(columns, axis=0) + 1e-100
    if len(columns) < 2 * columns.shape[1] or np.linalg.cond(columns / sizes) > 1e8:
        raise NotIdentifiableError(
            f"The record does not determine the {columns.shape[1]} terms in the derivative of {name}. Record "
            "longer, over a wider range of states and inputs, or lower degree."
        )
    return float(np.abs(rates - columns @ minimax_fit(columns, rates)).max())


def consistent_row(terms: Ints, columns: Floats, rates: Floats, bound: float) -> Row:
    """The set for one derivative. It keeps the faces that bind along each coefficient and each axis."""
    basis, triangle = np.linalg.qr(columns / np.sqrt(len(columns)))
    basis *= np.sqrt(len(columns))
    weights = basis.T @ rates / len(columns)
    errors = (rates - basis @ weights) / bound
    inverse = np.linalg.inv(triangle)
    faces, limits = np.vstack([basis, -basis]), np.concatenate([1 + errors, 1 - errors])
    directions = np.vstack([np.eye(len(terms)), inverse / np.linalg.norm(inverse, axis=1, keepdims=True)])
    multipliers = np.array(
        [minimise(way, faces, limits, 1.01)[1] for way in np.vstack([directions, -directions])]
    )
    binding = multipliers.max(axis=0) > 1e-10
    if binding.sum() > _MOST_FACES:
        # Each direction's faces add up to one that is implied by them, however inexact the multipliers.
        faces, limits = multipliers @ faces, multipliers @ limits
        binding = multipliers.any(axis=1)
    return Row(terms, inverse @ weights, inverse * bound, faces[binding], limits[binding])


def checked_terms(rows: list[list[list[int]]], states: int, inputs: int) -> list[Ints]:
    if len(rows) != states or any(len(term) != states + inputs for row in rows for term in row):
        raise InvalidInputError(
            f"terms needs a list for each of the {states} states, of rows of {states + inputs} exponents: "
            "the states', then the inputs'."
        )
    if any(not any(term) or sum(term[states:]) > 1 for row in rows for term in row):
        raise InvalidInputError("A term may hold one input, to the first power, and must not be constant.")
    if not any(any(term[states:]) for row in rows for term in row):
        raise InvalidInputError("No term holds an input, so nothing can be controlled.")
    return [np.array(row, dtype=np.int64) for row in rows]
