"""The rules that a rig keeps by itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from excite.errors import MissedRepliesError
from excite.rig import Reply, RigRules
from excite_solvers.config import SessionConfig


def rules_for(**changes):
    inputs = [{"name": "u", "min": -1, "max": 1, "max_step": 0.25, "rest": -0.5}]
    config = {"dt": 0.01, "inputs": inputs, "outputs": [{"name": "y"}], "max_missed": 3}
    return RigRules(SessionConfig.parse(config | changes))


def play(rules, script):
    """Each item is a running reply's input, a final state, or None for a late reply."""

    def reply(seq, item):
        if isinstance(item, str):
            return Reply(seq, np.array([-0.5]), item)
        return None if item is None else Reply(seq, np.array([item]), "running")

    return [rules.answer(seq, reply(seq, item))[0] for seq, item in enumerate(script)]


def test_a_late_reply_holds_the_input_and_the_next_keeps_the_slew_limit():
    rules = rules_for()
    assert play(rules, [-0.25, None, None, 0.5, 0.5, 0.5]) == [-0.25, -0.25, -0.25, 0.0, 0.25, 0.5]
    assert (rules.missed, rules.state, rules.error) == (2, "running", None)


def test_max_missed_ramps_to_rest_for_good():
    rules = rules_for()
    inputs = play(rules, [-0.25, 0.0, 0.25, None, None, None, 1.0, 1.0, 1.0])
    assert inputs[3:] == [0.25, 0.25, 0.0, -0.25, -0.5, -0.5]
    assert rules.state == "aborted"
    assert isinstance(rules.error, MissedRepliesError)


def test_a_final_reply_after_a_missed_ramp_is_still_ramped():
    rules = rules_for()
    assert play(rules, [-0.25, 0.0, None, "finished"])[-1] == -0.25
    assert rules.state == "stopping"
    assert rules.answer(4, None)[0] == -0.5
    assert (rules.state, rules.error) == ("finished", None)


@pytest.mark.parametrize(("delay", "expected"), [(0, 0.25), (1, 0.0), (2, 0.0), (3, -0.25), (4, -0.5)])
def test_applied_follows_the_delay(delay, expected):
    rules = rules_for(delay=delay)
    play(rules, [-0.25, 0.0, None, 0.25])
    assert rules.applied(4)[0] == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.floats(-0.25, 0.25), max_size=40))
def test_whichever_replies_are_lost_the_inputs_keep_their_limits(moves):
    planned, script = -0.5, []
    for move in moves:
        planned = float(np.clip(planned + (0.25 if move is None else move), -1, 1))
        script.append(None if move is None else planned)
    inputs = np.array([-0.5, *play(rules_for(), script + [None] * 10)])
    assert np.abs(np.diff(inputs)).max() <= 0.25 + 1e-9
    assert np.abs(inputs).max() <= 1 + 1e-12
    assert inputs[-1] == -0.5
