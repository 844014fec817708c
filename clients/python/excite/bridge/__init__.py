"""Connects a rig that speaks packed UDP or serial frames to a session."""

from excite.bridge.frames import FrameFormat
from excite.bridge.ports import PortError, SerialPort, UdpPort
from excite.bridge.relay import Bridge, RigError

__all__ = ["Bridge", "FrameFormat", "PortError", "RigError", "SerialPort", "UdpPort"]
