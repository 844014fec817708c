"""The C client: its rules through ctypes, and its example against the real bridge."""

import contextlib
import ctypes
import os
import select
import struct
import subprocess
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from excite_solvers.config import SessionConfig
from tests.bridge.rigs import (
    ABORTED,
    FINISHED,
    RUNNING,
    STOPPING,
    TOML,
    bridge_process,
    envelope,
    pseudo_terminal,
)
from tests.support.servers import wait_until

SOURCES = Path(__file__).parents[2] / "clients" / "c"
STRICT = ["cc", "-std=c99", "-O1", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]


def compile_c(output, *arguments):
    subprocess.run([*STRICT, "-o", output, *arguments, SOURCES / "excite.c"], check=True)
    return output


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    loaded = ctypes.CDLL(compile_c(tmp_path_factory.mktemp("c") / "excite.so", "-shared", "-fPIC"))
    loaded.excite_init.restype = loaded.excite_receive.restype = ctypes.c_bool
    loaded.excite_request.restype = ctypes.c_size_t
    loaded.excite_input.restype = ctypes.POINTER(ctypes.c_double)
    return loaded


class CClient:
    """Two inputs in [-1, 1] that rest at 0 and 0.5, of which the first moves by 0.25 a tick. One output."""

    def __init__(self, library, *, inputs=2, max_missed=3, delay=0, dither=False, serial=False):
        self.library, self.memory = library, (ctypes.c_double * 512)()
        limits = [-1, 1, 0, 0.25, -1, 1, 0.5, 0] + [0] * 8
        config = struct.pack("NN16dII??0d", inputs, 1, *limits, max_missed, delay, dither, serial)
        self.usable = library.excite_init(self.memory, config)

    @property
    def state(self):
        return struct.unpack_from("iI", self.memory)[0]

    @property
    def seq(self):
        return struct.unpack_from("iI", self.memory)[1]

    def request(self, y=0.0, applied=None):
        room = ctypes.create_string_buffer(128)
        applied = applied and struct.pack("2d", *applied)
        length = self.library.excite_request(self.memory, struct.pack("d", y), applied, room)
        return room.raw[:length]

    def receive(self, received):
        return self.library.excite_receive(self.memory, received, ctypes.c_size_t(len(received)))

    def tick(self, *received, applied=None):
        self.request(applied=applied)
        for each in received:
            self.receive(each)
        return self.library.excite_input(self.memory)[:2]


def answer(seq, first, second=0.5, state=RUNNING):
    return struct.pack("<IIdd", seq % 2**32, state, first, second)


def test_it_always_says_what_was_applied(library):
    client = CClient(library)
    assert client.request(1.5) == struct.pack("<Iddd", 0, 1.5, 0, 0.5)
    client.tick(answer(0, 0.25, -1))
    assert client.request(2.5) == struct.pack("<Iddd", 1, 2.5, 0.25, -1)
    assert client.request(2.5, applied=[0.125, -1]) == struct.pack("<Iddd", 1, 2.5, 0.125, -1)
    assert CClient(library, serial=True).request(1.5) == envelope(struct.pack("<Iddd", 0, 1.5, 0, 0.5))


def test_it_rests_until_the_bridge_is_there(library):
    client = CClient(library)
    assert [client.tick() for _ in range(10)] == [[0, 0.5]] * 10
    assert client.tick(answer(10, 0.25)) == [0.25, 0.5]


def test_without_answers_it_holds_and_then_ramps_for_good(library):
    client = CClient(library)
    for seq in range(3):
        client.tick(answer(seq, 0.25 * (seq + 1)))
    assert [client.tick(answer(client.seq - 1, 1))[0] for _ in range(3)] == [0.75, 0.75, 0.5]
    assert (client.state, client.request()) == (STOPPING, b"")
    assert [client.tick(answer(client.seq, 1))[0] for _ in range(3)] == [0.25, 0, 0]
    assert client.state == ABORTED


def test_a_final_answer_ramps_from_where_the_input_really_is(library):
    client = CClient(library)
    client.tick(answer(0, 0.25))
    assert client.tick(answer(1, 0, state=FINISHED), applied=[0.5, 0.5]) == [0.25, 0.5]
    assert client.state == STOPPING
    assert (client.tick(), client.state) == ([0, 0.5], FINISHED)


def test_with_a_delay_each_answer_acts_at_its_own_tick(library):
    client = CClient(library, delay=2)
    arrivals = [[answer(0, 0.1)], [], [answer(2, 0.3)], [answer(1, 0.2)], [], [], [answer(3, 0.4)]]
    assert [client.tick(*received)[0] for received in arrivals] == pytest.approx(
        [0, 0, 0.1, 0.2, 0.3, 0.3, 0.3]
    )


def test_in_dither_mode_the_total_input_is_required_and_does_not_move_the_dither(library):
    client = CClient(library, dither=True)
    assert client.tick(answer(0, 0.25), applied=[40, 40]) == [0.25, 0.5]
    assert (client.tick(answer(1, 0.5)), client.state) == ([0, 0.5], ABORTED)


@pytest.mark.parametrize(
    "settings", [{"inputs": 0}, {"inputs": 3}, {"inputs": 5}, {"max_missed": 0}, {"delay": 4}]
)
def test_an_unusable_configuration_is_refused(library, settings):
    assert CClient(library).usable
    assert not CClient(library, **settings).usable


any_answer = st.tuples(
    st.integers(-3, 1), st.floats() | st.floats(-1, 1), st.floats(), st.sampled_from([0] * 9 + [1, 2, 9])
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(any_answer | st.binary(max_size=30), max_size=3), max_size=20), st.integers(0, 3))
def test_whatever_arrives_the_input_keeps_its_limits_and_ends_at_rest(library, ticks, delay):
    client, inputs = CClient(library, delay=delay), [[0, 0.5]]
    for arrivals in [[(0, 0.25, 1, RUNNING)], *ticks] + [[]] * 12:
        received = [a if isinstance(a, bytes) else answer(client.seq + a[0], *a[1:]) for a in arrivals]
        inputs.append(client.tick(*received))
    assert np.abs(inputs).max() <= 1
    assert np.abs(np.diff(inputs, axis=0)[:, 0]).max() <= 0.25 * (1 + 2e-6)
    assert inputs[-1] == [0, 0.5] and client.state >= FINISHED


def test_on_a_serial_line_it_drops_a_damaged_answer_and_finds_the_next(library):
    frame = envelope(answer(0, 0.25))
    for bit in range(8 * len(frame)):
        damaged = bytearray(frame)
        damaged[bit // 8] ^= 1 << bit % 8
        client = CClient(library, serial=True)
        assert not client.receive(bytes(damaged) + frame[: bit // 16])
        assert not client.receive(frame[:9]) and client.receive(frame[9:])
        assert client.tick() == [0.25, 0.5]


def test_it_calls_no_allocator(tmp_path):
    listing = subprocess.check_output(["nm", "-u", compile_c(tmp_path / "excite.o", "-c")], text=True)
    assert all("mem" in line or "stack_chk" in line for line in listing.splitlines())


def test_the_examples_configuration_is_valid():
    assert SessionConfig.parse(tomllib.loads((SOURCES / "rig.toml").read_text())).inputs[0].max_step == 0.5


def example(tmp_path, max_missed, samples, *flags):
    """A busy machine may make any answer late, so the rig is patient."""
    config = tmp_path / "rig.toml"
    config.write_text(TOML.format(dt=0.01, max_missed=10_000, samples=samples))
    return compile_c(tmp_path / "rig", f"-DMAX_MISSED={max_missed}", *flags, SOURCES / "example.c"), config


def assert_log_obeys_the_plant(session):
    seq, u, y, *_ = session.samples()
    known = (np.diff(seq) == 1) & np.isfinite(u[:-1, 0])
    assert known.sum() >= 20
    assert np.abs(y[1:] - 0.9 * y[:-1] - 0.1 * u[:-1])[known].max() <= 0.002  # The example's sensor noise.


def test_the_example_runs_over_udp(server, client, tmp_path):
    rig, config = example(tmp_path, 10_000, 100)
    with bridge_process(server, config, "--udp", "127.0.0.1:0") as bridge:
        assert subprocess.check_output([rig, "udp", "127.0.0.1", str(bridge.port)], text=True).startswith(
            "finished"
        )
    assert_log_obeys_the_plant(client.session(bridge.session))


@contextlib.contextmanager
def null_modem():
    """Two devices, joined."""
    over = threading.Event()
    with pseudo_terminal() as (one, first), pseudo_terminal() as (other, second):

        def carry():
            while not over.is_set():
                for end in select.select([one, other], [], [], 0.05)[0]:
                    os.write(one + other - end, os.read(end, 4096))

        carrier = threading.Thread(target=carry)
        carrier.start()
        try:
            yield first, second
        finally:
            over.set()
            carrier.join()


def test_the_example_runs_over_a_serial_line_in_float32(server, client, tmp_path):
    rig, config = example(tmp_path, 10_000, 100, "-DEXCITE_FLOAT32")
    with (
        null_modem() as (near, far),
        bridge_process(server, config, "--serial", near, "--values", "float32") as bridge,
    ):
        assert subprocess.check_output([rig, "serial", far], text=True).startswith("finished")
    assert_log_obeys_the_plant(client.session(bridge.session))


def test_the_example_gives_up_when_the_bridge_is_killed(server, client, tmp_path):
    rig, config = example(tmp_path, 50, 100_000)
    with bridge_process(server, config, "--udp", "127.0.0.1:0") as bridge:
        process = subprocess.Popen(
            [rig, "udp", "127.0.0.1", str(bridge.port)], stdout=subprocess.PIPE, text=True
        )
        session = client.session(bridge.session)
        wait_until(lambda: session.status(fresh=False).samples > 100 or process.poll() is not None)
    try:
        assert process.communicate(timeout=120)[0].startswith("aborted")
    finally:
        process.kill()
