"""One tick of the working model, forward and in adjoint."""

from __future__ import annotations

from excite_solvers.online.kernels.compiler import kernel
from excite_solvers.online.kernels.rls import dot
from excite_solvers.online.kernels.state import Model
from excite_solvers.schema import Floats


@kernel
def drive(model: Model, w: Floats) -> None:
    """Fill in the input that acts: the command, plus what the rig's own controller is expected to add."""
    feedback, nz = model.feedback, model.nz
    for i in range(len(feedback)):
        added = 0.0
        for j in range(model.nc):
            added += feedback[i, j] * w[nz + j]
        w[model.feedback_at + i] = added
        w[model.u_at + i] = w[model.command_at + i] + added


@kernel
def predict(model: Model, theta: Floats, w: Floats) -> None:
    for o in range(len(theta)):
        w[model.y_at + o] = dot(theta[o], w)


@kernel
def shift(model: Model, w: Floats) -> None:
    """Feed the input and the next outputs, both in their slots of ``w``, into the filters."""
    for o in range(model.feedback_at - model.echo_at):
        w[model.echo_at + o] = w[model.y_at + o]
    pairs, rotations = model.pairs, model.rotations
    for n in range(len(pairs)):
        i, j = pairs[n, 0], pairs[n, 1]
        a, b = w[i], w[j]
        w[i] = rotations[n, 0] * a + rotations[n, 1] * b
        w[j] = rotations[n, 2] * a + rotations[n, 3] * b


@kernel
def respond(model: Model, theta: Floats, w: Floats) -> None:
    """Advance ``w``, already driven, by one tick on its own prediction."""
    predict(model, theta, w)
    shift(model, w)


@kernel
def pull_back(model: Model, theta: Floats, toward: Floats, a: Floats, on_z: Floats, on_y: Floats) -> None:
    """The adjoint of a tick in which the command fades toward ``toward``.

    ``a`` is a linear function of the next ``w``. It becomes the same function of the present ``w``, plus
    ``on_z`` of the present regressor and ``on_y`` of the next outputs. ``on_y`` is left holding the whole
    dependence on those outputs.
    """
    pairs, rotations, feedback, decay = model.pairs, model.rotations, model.feedback, model.decay
    nz = model.nz
    for n in range(len(pairs) - 1, -1, -1):
        i, j = pairs[n, 0], pairs[n, 1]
        first, second = a[i], a[j]
        a[i] = rotations[n, 0] * first + rotations[n, 2] * second
        a[j] = rotations[n, 1] * first + rotations[n, 3] * second
    for o in range(model.feedback_at - model.echo_at):
        on_y[o] += a[model.echo_at + o]
        a[model.echo_at + o] = 0.0
    for j in range(len(on_z)):
        a[j] += on_z[j]
    for o in range(len(theta)):
        weight = on_y[o] + a[model.y_at + o]
        on_y[o], a[model.y_at + o] = weight, 0.0
        for j in range(nz):
            a[j] += weight * theta[o, j]
    for i in range(len(decay)):
        later, acting = a[model.command_at + i], a[model.u_at + i]
        a[0] += (1 - decay[i]) * toward[i] * later
        a[model.command_at + i] = decay[i] * later + acting
        added = acting + a[model.feedback_at + i]
        for j in range(model.nc):
            a[nz + j] += added * feedback[i, j]
        a[model.u_at + i] = a[model.feedback_at + i] = 0.0
