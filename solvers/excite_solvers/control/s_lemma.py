"""The matrix S-lemma controller."""

from __future__ import annotations

from excite_solvers.control.algebra import (
    lower_root,
)
from excite_solvers.control.certificate import Candidate, recheck, solve_s_lemma
from excite_solvers.control.evidence import Evidence
from excite_solvers.control.params import ControlParams, size_limit
from excite_solvers.control.plant_set import PlantSet
from excite_solvers.record import Record
from excite_solvers.registry import batch_method
from excite_solvers.results.control import ControllerResult


@batch_method("s_lemma", params=ControlParams, limit=size_limit("s_lemma", states=20, inputs=10))
def s_lemma(record: Record, params: ControlParams) -> ControllerResult:
    """A gain that stabilises every plant consistent with the record and a noise bound.

    The outputs, (samples, n), are the state of ``x+ = A x + B u + c + w``. The bound confines each row of
    ``[A B]`` to an ellipsoid around its least-squares estimate. One SDP, whose size is free of the number of
    samples, finds ``K``, (m, n), and ``P <= I`` with the largest ``beta`` in
    ``P - (A + B K) P (A + B K)' >= beta I`` for all those plants.

    It seeks robustness alone, so its gains can be large. Under a bound on the noise's root mean square, a
    longer record does not shrink the set; a stronger input does.

    References
    ----------
    A reconstruction from the outline in Sznaier, "Control Oriented Learning in the Era of Big Data",
    section II-G (its reference 27).
    """
    evidence = Evidence(record, params)
    basis = lower_root(evidence.data.reach)

    def attempt(plants: PlantSet) -> Candidate | None:
        candidate = solve_s_lemma(plants, basis)
        return candidate if candidate and recheck(plants, candidate) else None

    design = evidence.design(attempt)
    if design is None:
        return evidence.result(None, None)
    certificate = recheck(evidence.plants, design) if evidence.plants else None
    return evidence.result(design.K, certificate or evidence.certify(design.K), objective=design.beta)
