"""Everything that the kernels read and write: m inputs, p outputs.

Python holds these tuples. A kernel gets a handle to the same arrays, which costs one pointer to pass.
Scalars that change live in the one record of ``now``.
"""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np
from numba.core import types
from numba.experimental import structref
from numpy.typing import NDArray

from excite_solvers.online.kernels.compiler import entry_point
from excite_solvers.schema import Floats, Ints

Records = NDArray[Any]

LOOKAHEAD, GREEDY, RANDOM, WAVE = range(4)
FINE, INVALID, ABOVE, BELOW, MISSING, FROZEN = range(6)
UNSEEN, ONSET_SEEN, WHOLLY_SEEN = range(3)

RIG_NOW = np.dtype(
    [
        ("tick", "i8"),  # Of the latest measurement; -1 before the first.
        ("observed", "i8"),  # Ticks measured.
        ("issued_until", "i8"),  # The first tick for which no input was issued.
        ("cut", "i8"),  # Lost ticks that the window leaves out, from gaps too long for it.
        ("lead", "i8"),  # How many ticks past the latest measurement the last reply reached.
        ("filled", "i8"),  # Rows of the window in use.
        ("ending", "i8"),  # Set once the run is on its way to rest, where clients may ramp by themselves.
        ("fault", "i8"),
        ("fault_channel", "i8"),
        ("fault_value", "f8"),
        ("suspect", "i8"),  # The output that may be frozen, or -1.
        ("strikes", "i8"),  # Ticks at which it should have been elsewhere.
        ("usage", "f8"),  # Recent peak of the outputs, as a share of their room.
        ("amplitude", "f8"),  # Recent peak of the inputs, as a share of full size.
        ("probe", "f8"),  # The share of full size that is safe without a model.
        ("mistrust", "f8"),  # Recent peak of the audit's error.
        ("last_error", "f8"),
        ("ceiling", "f8"),  # The share of the outputs' room that plans may use.
    ]
)
SENSOR = np.dtype(
    [
        ("last", "f8"),
        ("level", "f8"),  # A slow mean.
        ("resolution", "f8"),  # The smallest change seen; 0 until it has moved.
        ("same", "i8"),  # Ticks for which it has kept its value.
        ("longest", "i8"),  # The longest such spell that ended.
        ("beyond", "i8"),
        ("missing", "i8"),
    ]
)
ACTUATOR = np.dtype(
    [
        ("command", "f8"),  # The latest that took effect; the slew limit counts from it.
        ("mean", "f8"),
        ("envelope", "f8"),  # The share of full size that the soft start allows.
        ("differed", "i8"),  # Ticks at which what acted was not what was issued.
        ("issued_low", "f8"),
        ("issued_high", "f8"),
        ("applied_low", "f8"),
        ("applied_high", "f8"),
    ]
)
MODEL_NOW = np.dtype(
    [
        ("learned", "i8"),  # Rows absorbed.
        ("rows", "f8"),  # The same, less what was forgotten.
        ("skip", "i8"),  # Rows to pass over until the regressor can be believed.
        ("blind", "i8"),  # Ticks in a row without any output.
        ("surprises", "f8"),  # A leaking count of rejected samples.
        ("audited", "i8"),  # How many ticks ahead the audit is predicting; 0 between audits.
        ("refresh_at", "i8"),
        ("ready", "i8"),  # Whether theta, gain and outlook are usable.
    ]
)


class Rig(NamedTuple):
    """The rig's limits, and what the run has seen of it. Inputs are in the user's units."""

    low: Floats
    high: Floats
    rest: Floats
    center: Floats
    max_step: Floats
    max_norm: float
    span_low: Floats  # The box that is excited: as large as fits around center.
    span_high: Floats
    y_low: Floats
    y_high: Floats
    limited: Ints  # The outputs that have a limit.
    trip_samples: Ints
    max_missed: int
    delay: int
    dither: bool
    planner: int
    seed: int
    hold: int
    wave: Floats  # (1 or m, period), within [-1, 1]
    wave_shift: Ints
    now: Records
    sensors: Records
    actuators: Records
    queue: Floats  # The input issued for tick t is row t modulo its length; NaN if none was.
    acting: Floats  # What a block said acted from the latest tick on; infinite if none did.
    window: Floats  # Recent rows of [u, y, command], for the reviews.
    message: (
        Floats  # A step's y, applied as sent (infinite if not), the input taken as applied, and the reply.
    )


class Fit(NamedTuple):
    """A least-squares problem in square-root form."""

    R: Floats  # Upper triangular; R'R is the Gram matrix of [regressor, targets].
    ridge: Floats  # How much of each diagonal entry is regularisation.
    spread: Floats  # The largest standard deviation that each column has had.


class Model(NamedTuple):
    """The working model: ``y+ = theta z``, where ``z = [1, filtered past, u]`` leads the state ``w``.

    Signals are taken less ``origin``. The rest of ``w`` holds, at the offsets below, the regressor of the
    rig's own controller, slots that feed the filters, the command, and dead time.
    """

    nz: int
    u_at: int
    nc: int  # The size of the controller's regressor, which follows z; 0 in direct mode.
    y_at: int
    echo_at: int  # y again, for the controller's lags.
    feedback_at: int
    command_at: int
    pairs: Ints  # (rotations, 2): one tick of the filters rotates these pairs of entries of w in turn,
    rotations: Floats  # (rotations, 4): each by a 2 x 2 matrix.
    decay: Floats  # The factor by which a plan expects each command to fade in one tick.
    plain: bool  # z is the measured state and the input, and nothing else.
    known_B: bool
    keep: float  # The square root of the forgetting factor.
    settle: int  # Ticks until the filters have forgotten a break.
    reach: int  # Ticks that plans look ahead.
    horizons: Ints  # The ticks ahead at which output limits are checked.
    jacobian: Floats  # (groups, outputs, nz, parameters): how each group's parameters move predictions.
    group_of: Ints  # The group of each row of theta that has known entries; empty without a prior.
    known: Floats  # (p, nz), zero where unknown.
    loss: Floats  # The criterion's weight on the parameters' errors; empty for D.
    explore: float  # The share of the effort that goes to what the parameters leave out.
    broadband: float  # The share of ticks given to random signs, in which any missed mode would show.
    draws: Floats  # (members - 1, nz, p), standard normal.
    now: Records
    origin: Floats  # (m + p,)
    held: Floats  # The latest value of each output.
    w: Floats
    fit: Fit
    controller_fit: Fit
    theta: Floats  # (members, p, nz): the estimate, then small perturbations of it.
    feedback: Floats  # (m, nc)
    gain: Floats  # (m, len(w)): the rows of the plan's quadratic form that belong to the command.
    outlook: Floats  # (horizons, limited, members, len(w)): maps w to the outputs on the way to rest.
    noise: Floats  # (reach, limited): the spread of those predictions, by ticks ahead.
    evident: Ints  # (limited, m): how much of each input's effect on each limited output has been seen.
    shadow: Floats  # A copy of w in which a suspect sensor is replaced by its prediction.
    shadow_theta: Floats
    audit: Floats  # A copy of w that runs on the inputs alone.
    audit_theta: Floats
    row: Floats  # Scratch space.


@structref.register
class _RigType(types.StructRef):
    pass


@structref.register
class _ModelType(types.StructRef):
    pass


class _RigHandle(structref.StructRefProxy):
    pass


class _ModelHandle(structref.StructRefProxy):
    pass


structref.define_proxy(_RigHandle, _RigType, Rig._fields)
structref.define_proxy(_ModelHandle, _ModelType, Model._fields)


@entry_point
def _rig_handle(rig: Any) -> Any:
    return _RigHandle(*rig)


@entry_point
def _model_handle(model: Any) -> Any:
    return _ModelHandle(*model)


def rig_handle(rig: Rig) -> Rig:
    return cast(Rig, _rig_handle(rig))


def model_handle(model: Model) -> Model:
    return cast(Model, _model_handle(model))
