import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from excite.bridge.envelope import SYNC, Unwrapper, wrap
from excite.bridge.frames import CorruptFrameError, FrameFormat
from excite_solvers.config import SessionConfig
from tests.bridge.rigs import envelope

CONFIG = SessionConfig.parse(
    {"dt": 1, "inputs": [{"name": "u", "min": -0.1, "max": 0.1}], "outputs": [{"name": "a"}, {"name": "b"}]}
)
FRAMES = FrameFormat(CONFIG)
fuzz = settings(derandomize=True, deadline=None, max_examples=200)


def test_the_bytes_are_as_documented():
    assert FRAMES.unpack(bytes.fromhex("07000000 000000000000f03f 00000000000000c0")) == (7, [1, -2], None)
    assert FRAMES.pack(7, "aborted", [0.0625]) == bytes.fromhex("07000000 03000000 000000000000b03f")
    labview = FrameFormat(CONFIG, "float32", "big")
    assert labview.unpack(bytes.fromhex("00000007 3f800000 c0000000 3d800000")) == (7, [1, -2], [0.0625])
    assert labview.pack(7, "stopping", [0.0625]) == bytes.fromhex("00000007 00000001 3d800000")
    assert wrap(b"123456789") == bytes.fromhex("eb90 0900") + b"123456789" + bytes.fromhex("2639f4cb")


@pytest.mark.parametrize("u", [-0.1, 0.1])
def test_rounding_to_float32_never_crosses_a_limit(u):
    (sent,) = struct.unpack("<8xf", FrameFormat(CONFIG, "float32").pack(0, "running", [u]))
    assert 0.1 - 1e-8 < abs(sent) <= 0.1


def test_a_frame_of_the_wrong_size_is_refused_with_the_right_sizes():
    with pytest.raises(CorruptFrameError, match=r"12 bytes.* 20 bytes, or 28 with applied"):
        FRAMES.unpack(bytes(12))


@fuzz
@given(st.binary(max_size=40) | st.builds(struct.Struct("<4xddd").pack, *[st.floats()] * 3))
def test_any_bytes_give_values_that_the_server_takes_or_are_refused(payload):
    try:
        _, y, applied = FRAMES.unpack(payload)
    except CorruptFrameError:
        return
    assert len(y) == 2 and not (np.abs(y) > 1e100).any()
    assert applied is None or (len(applied) == 1 and abs(applied[0]) <= 1e100)


def flipped(frame, bit):
    damaged = bytearray(frame)
    damaged[bit // 8 % len(frame)] ^= 1 << bit % 8
    return bytes(damaged)


# Payloads that hold the sync word and a valid length are the hard case.
payloads = st.sampled_from([20, 28]).flatmap(
    lambda size: st.binary(min_size=size, max_size=size) | st.just((SYNC + b"\x14\x00") * (size // 4))
)
damage = st.one_of(
    st.binary(max_size=30),
    st.just(SYNC + b"\x1c\x00"),
    st.builds(flipped, payloads.map(envelope), st.integers(0, 287)),
    st.builds(lambda frame, end: frame[:end], payloads.map(envelope), st.integers(0, 24)),
)


@fuzz
@given(st.lists(st.tuples(damage, payloads), max_size=6), st.integers(1, 70))
def test_the_line_loses_no_sound_frame_to_the_damage_around_it(parts, chunk):
    sound = [payload for _, payload in parts] + [bytes(28)]
    line = b"".join(junk + envelope(payload) for junk, payload in parts) + envelope(sound[-1])
    unwrapper = Unwrapper((20, 28))
    found = [
        payload for at in range(0, len(line), chunk) for payload in unwrapper.feed(line[at : at + chunk])
    ]
    assert found == sound
    assert unwrapper.skipped == sum(len(junk) for junk, _ in parts)


def test_endless_noise_is_not_kept():
    unwrapper = Unwrapper((20, 28))
    noise = np.random.default_rng(0).bytes(200_000) + (SYNC + b"\x1c\x00") * 2000
    assert unwrapper.feed(noise) == []
    assert unwrapper.skipped > len(noise) - 36
