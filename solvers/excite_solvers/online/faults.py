"""What the kernels have noticed about a rig, in words."""

from __future__ import annotations

from excite_solvers.config import SessionConfig
from excite_solvers.online.kernels.state import ABOVE, BELOW, MISSING, Rig
from excite_solvers.online.kernels.ticks import LONGEST_GAP
from excite_solvers.results import Finding


def abort_reason(config: SessionConfig, rig: Rig) -> str:
    fault, channel, value = (rig.now[0][key] for key in ("fault", "fault_channel", "fault_value"))
    output = config.outputs[channel]
    if fault in (ABOVE, BELOW):
        limit = f"above its max of {output.max:g}" if fault == ABOVE else f"below its min of {output.min:g}"
        return f"output {output.name!r} measured {value:g}, {limit}"
    if fault == MISSING:
        return f"output {output.name!r}, which has a limit, was missing for {value:.0f} ticks in a row"
    return f"output {output.name!r} is frozen at {value:g}, although the input should have moved it"


def rig_findings(config: SessionConfig, rig: Rig) -> list[Finding]:
    """What a review cannot see: the rest of a long gap, and inputs that did not act as issued."""
    findings = []
    if cut := rig.now["cut"][0]:
        message = f"Another {cut:,} ticks were lost, in gaps of over {LONGEST_GAP} ticks."
        findings.append(Finding(code="gaps", message=message))
    for channel, seen in zip(config.inputs, rig.actuators, strict=True):
        if not seen["differed"]:
            continue
        shortfall = max(seen["applied_low"] - seen["issued_low"], seen["issued_high"] - seen["applied_high"])
        if shortfall > 0.01 * (channel.max - channel.min):
            code = "input_clipped"
            message = (
                f"was clipped to [{seen['applied_low']:g}, {seen['applied_high']:g}] at {seen['differed']} "
                "ticks. The model uses what was applied; set min and max to what the actuator can do."
            )
        else:
            code = "input_differs"
            message = (
                f"was not as issued at {seen['differed']} ticks. The model uses what was applied; "
                "if the rig is always late, set delay."
            )
        findings.append(Finding(code=code, channel=channel.name, message=f"Input {channel.name!r} {message}"))
    return findings
