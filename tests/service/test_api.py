"""The HTTP and WebSocket interface of a real server."""

import contextlib
import json
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import excite
from excite.transport import Transport
from excite_service.settings import MAX_MESSAGE_BYTES
from tests.support.rigs import RecordingRig, lag_config
from tests.support.servers import run_excite, wait_until


def create(server, **settings):
    return "/v1/sessions/" + server.http.request("POST", "/v1/sessions", json=lag_config(**settings))["id"]


def stream(server, path, **options):
    return connect(f"ws://127.0.0.1:{server.port}{path}/stream", proxy=None, open_timeout=120, **options)


def ask(websocket, message):
    websocket.send(message if isinstance(message, str | bytes) else json.dumps(message))
    return json.loads(websocket.recv())


def refused(http, *arguments, **options):
    with pytest.raises(excite.Error) as caught:
        http.request(*arguments, **options)
    return caught.value.status, caught.value.code


def test_rest_and_websocket_drive_one_session(server):
    path, twin = create(server), excite.local(lag_config())
    with stream(server, path) as websocket:
        for seq, y in enumerate(np.linspace(0, 1, 20)):
            message = {"seq": seq, "y": [y]}
            over_rest = server.http.request("POST", f"{path}/steps", json=message)
            assert (
                over_rest
                == ask(websocket, message)
                == {"seq": seq, "u": [*twin.step([y])], "state": "running"}
            )
        block = {"seq": 20, "y": [[0.5], [None]], "u": [[1], [-1]], "next": 3}
        reply = ask(websocket, block)
    assert reply == server.http.request("POST", f"{path}/blocks", json=block)
    assert (reply["start"], len(reply["u"]), server.http.request("GET", path)["samples"]) == (22, 3, 22)


def test_a_plain_status_agrees_with_the_model_when_the_rig_pauses(server, client):
    session, rig = client.create_session(lag_config()), RecordingRig()
    for ticks in (100, 200):
        rig.drive(session, ticks)
        status = server.http.request("GET", f"/v1/sessions/{session.id}")
        assert status["accuracy"] == session.model().accuracy
    rig.drive(session, 50)
    session.stop()
    listed = lambda: next(each for each in client.sessions() if each.id == session.id)  # noqa: E731
    wait_until(lambda: listed().accuracy == session.model().accuracy)
    assert (listed().state, listed().samples, listed().verdict) == ("finished", 350, "trusted")


BAD_STEPS = [
    "",
    "[]",
    "nonsense",
    '{"seq": 1, "y": [NaN]}',
    '{"seq": 1, "y": [1e999]}',
    '{"seq": 1, "y": ["1"]}',
    '{"seq": 1, "y": [true]}',
    '{"seq": 1, "y": [1, 2]}',
    '{"seq": 1.5, "y": [1]}',
    '{"seq": -1, "y": [1]}',
    '{"seq": 1, "y": [1], "aplied": [1]}',
    '{"seq": 1, "y": [1], "applied": []}',
    '{"seq": 1, "y": [1], "writer": "\\ud800"}',
    '{"seq": 1, "y": [[1]], "u": [], "next": 1}',
    "[" * 100_000,
]


def test_bad_messages_get_a_problem_change_nothing_and_leave_the_socket_open(server):
    path = create(server)
    with stream(server, path) as websocket:
        ask(websocket, {"seq": 0, "y": [0]})
        for text in BAD_STEPS:
            assert ask(websocket, text)["error"]["code"] == "invalid_input", text
            assert refused(server.http, "POST", f"{path}/steps", body=text.encode()) == (422, "invalid_input")
        conflict = ask(websocket, {"seq": 0, "y": [1]})["error"]
        assert (conflict["status"], conflict["expected"]) == (409, 1)
        assert ask(websocket, {"seq": 1, "y": [1], "writer": "another"})["error"]["code"] == "writer_conflict"
        assert ask(websocket, {"seq": 1, "next": 10**9})["error"]["code"] == "too_large"
        assert ask(websocket, {"seq": 1, "y": [0]})["seq"] == 1
    assert server.http.request("GET", f"{path}/samples")["seq"] == [0, 1]


def test_no_frame_breaks_the_server(server):
    scalars = st.none() | st.booleans() | st.integers(-2, 2**70) | st.floats() | st.text(max_size=3)
    values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3), max_leaves=6)
    messages = st.dictionaries(st.sampled_from(["seq", "y", "u", "applied", "next", "writer"]), values)
    path = create(server)

    @settings(derandomize=True, deadline=None, max_examples=150)
    @given(messages | st.binary(max_size=20))
    def check(message):
        before = server.http.request("GET", path, params={"fresh": False})["next_seq"]
        if "error" in (answer := ask(websocket, message)):
            assert answer["error"]["status"] < 500
            assert server.http.request("GET", path, params={"fresh": False})["next_seq"] == before

    with stream(server, path) as websocket:
        check()


def test_past_the_size_limit_a_message_is_refused(server):
    path, body = create(server), b" " * (MAX_MESSAGE_BYTES + 1)
    assert refused(server.http, "POST", f"{path}/steps", body=body) == (413, "too_large")
    assert refused(server.http, "POST", f"{path}/steps", body=iter([body])) == (413, "too_large")
    with stream(server, path) as websocket, pytest.raises(ConnectionClosed):
        ask(websocket, body)
    assert server.http.request("POST", f"{path}/steps", json={"seq": 0, "y": [0]})["seq"] == 0


def test_pages_of_samples_join_up_across_blocks_steps_and_events(server, client):
    session = client.create_session(lag_config())
    rig = RecordingRig().drive(session, 30)
    client.session(session.id, take_over=True)
    session.take_over()
    for _ in range(3):
        session.block(np.arange(25.0), np.ones(25), next=25)
    rig.drive(session, 10)
    whole, path = session.samples(), f"/v1/sessions/{session.id}/samples"
    assert np.isfinite(whole.u[:-1]).all()
    for limit in (1, 7, 50):
        pages = [server.http.request("GET", path, params={"limit": limit})]
        while pages[-1]["next"]:
            pages.append(
                server.http.request("GET", path, params={"limit": limit, "cursor": pages[-1]["next"]})
            )
        assert {len(page["seq"]) for page in pages[:-1]} == {limit}
        np.testing.assert_array_equal(np.array([row for page in pages for row in page["u"]], float), whole.u)
    for last in (1, 40, 2000):
        page = server.http.request("GET", path, params={"last": last})
        np.testing.assert_array_equal(np.array(page["u"], float), whole.u[-last:])


def test_a_session_is_deleted_only_once_it_has_stopped(server, client):
    session = client.create_session(lag_config())
    session.step([0.0])
    path = f"/v1/sessions/{session.id}"
    assert refused(server.http, "DELETE", path) == (409, "in_use")
    with stream(server, path) as websocket:
        assert server.http.request("POST", f"{path}/stop")["state"] == "finished"
        session.delete()
        assert ask(websocket, {"seq": 1, "y": [0]})["error"]["code"] == "not_found"
    for suffix in ("", "/model", "/samples", "/samples?format=csv"):
        assert refused(server.http, "GET", path + suffix) == (404, "not_found")
    with pytest.raises(excite.NotFoundError):
        session.step([0.0])


def test_a_client_that_stops_reading_holds_up_nobody_else(server, client):
    path = create(server, planner={"kind": "random"})
    request = json.dumps({"seq": 0, "next": 10_000})  # Each repeat asks for the same large reply.
    slow = socket.create_connection(("127.0.0.1", server.port))
    with stream(server, path, sock=slow, max_queue=1, close_timeout=0.1) as websocket:
        for _ in range(300):
            websocket.send(request)
        RecordingRig().drive(client.create_session(lag_config()), 50)
        assert server.http.request("POST", f"{path}/stop")["state"] == "finished"


def test_health_metrics_and_unknown_paths(server):
    server.http.request("POST", f"{create(server)}/steps", json={"seq": 0, "y": [0]})
    assert server.http.request("GET", "/healthz") == {"status": "ok"}
    metrics = b"".join(server.http.download("/metrics")).decode()
    assert 'excite_reply_seconds_count{kind="step"}' in metrics
    assert refused(server.http, "GET", "/v2/sessions") == (404, "not_found")
    assert refused(server.http, "PUT", "/v1/sessions") == (405, "method_not_allowed")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rigs.example"},
        {"Host": "localhost.example"},
        {"Origin": "http://rigs.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(server, headers):
    path = create(server)
    assert refused(server.http, "POST", f"{path}/stop", headers=headers) == (403, "forbidden")
    address = f"ws://{headers.get('Host', f'127.0.0.1:{server.port}')}{path}/stream"
    with (
        socket.create_connection(("127.0.0.1", server.port)) as sock,
        pytest.raises(InvalidStatus, match="403"),
    ):
        connect(address, sock=sock, proxy=None, origin=headers.get("Origin"))
    assert server.http.request("GET", path, headers={"Origin": server.url})["state"] == "running"


def test_tokens(guarded_server):
    server, path = guarded_server, create(guarded_server)
    for token in ("", "wrong", "full-secret-"):
        stranger = Transport(server.url, token)
        assert stranger.request("GET", "/healthz")
        for target in (path, "/v1/sessions", "/metrics", "/v1/access"):
            assert refused(stranger, "GET", target) == (401, "unauthorized")
    with pytest.raises(InvalidStatus, match="401"):
        stream(server, path)
    with server.client(token="read-secret") as reader:
        session = reader.session(path.rpartition("/")[2])
        assert reader.transport.request("GET", "/v1/access") == {"write": False}
        for write in (session.stop, session.delete, session.take_over, lambda: session.step([0.0])):
            with pytest.raises(excite.ForbiddenError):
                write()
    assert server.http.request("GET", "/v1/access") == {"write": True}
    with server.client() as owner:
        owner.session(session.id).step([0.0])


def test_serve_refuses_unsafe_or_clashing_settings_in_one_line(server, tmp_path):
    cases = {
        "EXCITE_TOKEN": ["--host", "0.0.0.0", "--data", tmp_path, "--port", 0],
        "Another server": ["--data", server.data, "--port", 0],
        "--port": ["--data", tmp_path, "--port", server.port],
    }
    for words, options in cases.items():
        ended = run_excite("serve", *options)
        assert (ended.returncode, ended.stderr.count("\n")) == (1, 1), ended.stderr
        assert words in ended.stderr
    with contextlib.closing(server.client()) as client:
        client.create_session(lag_config()).step([0.0])
