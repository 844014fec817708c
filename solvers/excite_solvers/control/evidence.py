"""What a record and the user's statements establish about the plant, and the verdict on a gain."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from excite_solvers.control.algebra import (
    spectral_radius,
)
from excite_solvers.control.certificate import Certificate, certify
from excite_solvers.control.memory import Memory, find_memory
from excite_solvers.control.params import ControlParams, per_state
from excite_solvers.control.plant_set import (
    PlantSet,
    consistent_plants,
    equation_bound,
    likely_plants,
    nearby_plants,
)
from excite_solvers.control.transitions import Transitions
from excite_solvers.record import Record
from excite_solvers.results import Finding
from excite_solvers.results.control import ControllerResult
from excite_solvers.schema import Floats

Design = TypeVar("Design")

CONFIDENCE = 0.999


class Evidence:
    """The fit of a record, and ``plants``: the set that a certificate must cover, or None if none can.

    A stated ``noise_bound`` defines that set. Without one, a ``confidence`` makes it a confidence region.
    """

    def __init__(self, record: Record, params: ControlParams, confidence: float | None = None) -> None:
        self.params = params
        # Under a stated bound a spike is evidence against it, and is not ours to drop.
        self.data = Transitions(record, offset=params.offset, drop_spikes=params.noise_bound is None)
        self.bound = equation_bound(self.data, params)
        self.confidence = confidence if params.noise_bound is None else None

    @cached_property
    def plants(self) -> PlantSet | None:
        if self.bound is not None:
            return consistent_plants(self.data, self.bound, peak=self.params.noise_norm == "peak")
        if (
            self.confidence
            and self.data.freedom
            and self.params.noise_source == "process"
            and not self.memory
        ):
            return likely_plants(self.data, self.confidence)
        return None

    @cached_property
    def memory(self) -> Memory | None:
        return find_memory(self.data)

    def design(self, attempt: Callable[[PlantSet], Design | None]) -> Design | None:
        """The design for ``plants`` or, failing that, for the first smaller set that has one."""
        likely = [] if self.plants and self.confidence else [likely_plants(self.data, CONFIDENCE)]
        for plants in (self.plants, *likely, nearby_plants(self.data)):
            if plants and (design := attempt(plants)) is not None:
                return design
        return None

    def certify(self, K: Floats | None) -> Certificate | None:
        return certify(self.plants, K, self.data.reach) if self.plants and K is not None else None

    def result(
        self,
        K: Floats | None,
        certificate: Certificate | None,
        findings: tuple[Finding, ...] = (),
        **fields: Any,
    ) -> ControllerResult:
        """The result for a gain, or for none. It withdraws a certificate whose premises the data belie."""
        data = self.data
        notes = [*data.findings, *findings]
        if K is None:
            K = np.zeros((data.m, data.n))
            message = (
                "No gain was found, so K is zero. The inputs may not reach an unstable mode, or the record "
                "is too short or too noisy to show that they do."
            )
            notes.append(Finding(code="no_gain", message=message))
        if certificate is None:
            notes.append(self._why_uncertified())
        if self.memory:
            radius = self.memory.closed_loop_radius(K)
            notes.append(_memory_finding(self.memory, radius))
            certificate = certificate if radius < 1 else None
        radius = spectral_radius(data.closed_loop(K))
        if radius >= 1:
            message = f"The estimated plant is unstable under this gain, with a pole of size {radius:.4g}."
            notes.append(Finding(code="unstable_loop", message=message))
        if certificate:
            fields |= certificate._asdict()
        else:
            fields.pop("cost_bound", None)
        fir = fields.get("fir")
        return ControllerResult(
            dt=data.record.dt,
            inputs=list(data.record.inputs),
            outputs=list(data.record.outputs),
            K=K,
            x_op=data.operating_point[: data.n],
            u_op=data.operating_point[data.n :],
            certified=certificate is not None,
            assumptions=self._assumptions() if certificate or (fir and fir.certified) else [],
            equation_bound=self.bound,
            A=data.A,
            B=data.B,
            spectral_radius=radius,
            transitions=data.count,
            findings=[*notes, *self._large_gains(K)],
            **fields,
        )

    def _assumptions(self) -> list[str]:
        params = self.params
        plant = (
            f"The plant is x+ = A x + B u{' + c' if params.offset else ''} + w with constant coefficients: "
            "the outputs are its whole state, and u acts as recorded, without delay or saturation."
        )
        if params.noise_bound is None:
            return [
                plant,
                "The states are recorded exactly, and w is white, of constant variance, roughly Gaussian "
                "and independent of u.",
                f"The true plant lies in the least-squares confidence region of level {self.confidence:g}.",
            ]
        values = ", ".join(f"{each:g}" for each in per_state("noise_bound", params.noise_bound, self.data.n))
        when = "at every tick" if params.noise_norm == "peak" else "in root mean square over the samples used"
        within = f"within [{values}], state by state, {when}"
        noise = {
            "process": f"w stays {within}. It is the error of that equation for the states as recorded, so "
            "sensor noise v counts as v+ - A v.",
            "sensor": f"w is zero, and the sensor noise stays {within}.",
            "both": f"w and the sensor noise each stay {within}.",
        }
        return [plant, noise[params.noise_source]]

    def _why_uncertified(self) -> Finding:
        if self.bound is not None or self.plants:
            message = (
                "This gain is not proved to stabilise every plant that the record leaves possible. Excite "
                "the plant harder, record more, give a tighter noise_bound, or try s_lemma."
            )
            return Finding(code="not_certified", message=message)
        if self.params.noise_bound is not None:
            message = (
                "noise_bound allows sensor noise as large as the state's motion. Excite the plant harder."
            )
            return Finding(code="not_certified", message=message)
        sizes = ", ".join(f"{each:.3g}" for each in np.abs(self.data.residuals).max(axis=0))
        message = (
            "A certificate needs noise_bound, from what you know of the rig. For scale, the largest "
            f"equation errors of the fit are [{sizes}]; the true ones can be larger."
        )
        return Finding(code="no_noise_bound", message=message)

    def _large_gains(self, K: Floats) -> list[Finding]:
        data = self.data
        asked = np.ptp(data.regressors[:, : data.n] @ K.T, axis=0)
        ratios = asked / np.maximum(np.ptp(data.regressors[:, data.n :], axis=0), data.spread[data.n :])
        return [
            Finding(
                code="large_gain",
                channel=name,
                message=f"Over the recorded states, this gain asks {ratio:.3g} times the recorded range of "
                f"{name}. No certificate covers an input that saturates.",
            )
            for name, ratio in zip(data.record.inputs, ratios, strict=True)
            if ratio > 2
        ]


def _memory_finding(memory: Memory, radius: float) -> Finding:
    verdict = (
        "This gain stabilises a fit that includes them."
        if radius < 1
        else "This gain does not stabilise a fit that includes them, so it is not certified."
    )
    message = (
        f"Earlier samples help to predict {memory.channel}, which points to a hidden state, dead time, "
        f"sensor noise or a coloured disturbance. {verdict}"
    )
    return Finding(code="unmodelled_dynamics", channel=memory.channel, message=message)
