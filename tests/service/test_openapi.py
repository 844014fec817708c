"""Schemathesis against the server's own OpenAPI document."""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.rigs import RecordingRig, lag_config

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "6"))
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


def test_every_answer_is_as_documented_and_a_refusal_changes_nothing(guarded_server):
    schema = schemathesis.openapi.from_dict(guarded_server.http.request("GET", "/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 13
    with guarded_server.client() as client:
        for operation in operations:
            session = client.create_session(lag_config())
            RecordingRig().drive(session, 40)
            client.transport.request("POST", f"/v1/sessions/{session.id}/take_over")
            fuzz(guarded_server, operation, session)


def fuzz(server, operation, session):
    modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
    takes_input = operation.body or operation.query or operation.path_parameters

    @settings(
        derandomize=True,
        deadline=None,
        max_examples=EXAMPLES,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(st.one_of(modes) if takes_input else modes[0])
    def check(case):
        ours = "/sessions/{id}" in operation.path and operation.method.upper() != "DELETE"
        if ours:
            case.path_parameters = {"id": session.id}
        before = standing(session)
        response = case.call(base_url=server.url, headers=server.http.headers, timeout=200)
        case.validate_response(response, checks=CHECKS)
        if response.status_code >= 400:
            assert standing(session) == before

    check()


def standing(session):
    status = session.status(fresh=False)
    return status.state, status.samples, status.next_seq
