import numpy as np
import pytest

from excite_solvers.config import SessionConfig
from excite_solvers.errors import InvalidInputError, SequenceError, TooLargeError, WriterError
from excite_solvers.online.log import decode, to_record
from tests.online.loops import LAG, experiment_on

SLOW = [{"name": "u", "min": -1, "max": 1, "max_step": 0.25}]
LIMITED = [{"name": "angle", "min": -2, "max": 2}]


def test_the_last_message_again_gets_its_reply_and_counts_once():
    experiment = experiment_on(LAG)
    experiment.step(0, [0.0])
    first, again = experiment.step(1, [None], [0.5]), experiment.step(1, [np.nan], [0.5])
    assert np.array_equal(first.u, again.u) and again.entry is None and experiment.samples == 2
    for seq, y, applied in ((0, [0.0], None), (1, [0.1], [0.5]), (1, [None], None)):
        with pytest.raises(SequenceError) as refusal:
            experiment.step(seq, y, applied)
        assert refusal.value.expected == 2


@pytest.mark.parametrize(
    "message",
    [
        (2, [1.0, 2.0]),
        (2, []),
        (2, [np.inf]),
        (2, [1e200]),
        (2, ["high"]),
        (2, [[1.0], [2.0]]),
        (2, None),
        (2, [0.0], [np.inf]),
        (2, [0.0], [1.0, 1.0]),
        (-1, [0.0]),
        (2.0, [0.0]),
    ],
)
def test_a_bad_step_changes_nothing(message):
    experiment, untouched = experiment_on(LAG), experiment_on(LAG)
    for each in (experiment, untouched):
        each.step(0, [0.0])
        each.step(1, [0.1])
    with pytest.raises(InvalidInputError):
        experiment.step(*message)
    assert experiment.snapshot() == untouched.snapshot()


def test_one_writer_owns_a_session_until_it_is_taken_over():
    experiment = experiment_on(LAG)
    experiment.step(0, [0.0])
    with pytest.raises(WriterError):
        experiment.step(1, [0.0], writer="b")
    assert experiment.take_over("b") and not experiment.take_over("b")
    experiment.step(1, [0.0], writer="b")
    with pytest.raises(WriterError):
        experiment.step(2, [0.0])


def test_a_gap_is_kept_and_what_acted_in_it_is_unknown():
    experiment = experiment_on(LAG)
    replies = [experiment.step(seq, [0.1 * n]) for n, seq in enumerate([0, 1, 4, 5, 2**50, 2**50 + 1])]
    assert (experiment.samples, experiment.next_seq) == (6, 2**50 + 2)
    first, second = to_record(experiment.config, [reply.entry for reply in replies]).runs
    np.testing.assert_array_equal(first.y[:, 0], [0, 0.1, np.nan, np.nan, 0.2])
    np.testing.assert_array_equal(first.u[:, 0], [replies[0].u[0], np.nan, np.nan, np.nan, replies[2].u[0]])
    assert len(second.y) == 1


def test_every_tick_of_a_long_gap_is_counted():
    experiment = experiment_on(LAG)
    for n, seq in enumerate([0, 1, 1002]):
        experiment.step(seq, [0.1 * n])
    gaps = [finding.message for finding in experiment.reading()().findings if finding.code == "gaps"]
    assert sum(int(next(word for word in each.split() if word.isdigit())) for each in gaps) == 1000


def test_with_a_delay_rest_acts_first_and_each_reply_later():
    experiment = experiment_on(LAG, delay=2)
    replies = [experiment.step(seq, [0.0]) for seq in range(6)]
    _, u, _ = decode(experiment.config, [reply.entry for reply in replies]).aligned()
    assert u[:5, 0].tolist() == [0, 0, *(reply.u[0] for reply in replies[:3])]


def test_the_slew_limit_counts_from_what_was_applied():
    experiment = experiment_on(LAG, inputs=SLOW)
    experiment.step(0, [0.0])
    assert 0.55 <= experiment.step(1, [0.0], [0.8]).u[0] <= 1


def test_a_stop_ramps_to_rest_and_then_stores_nothing():
    experiment = experiment_on(LAG, inputs=SLOW, planner={"kind": "prbs", "hold": 100})
    sign = [experiment.step(seq, [0.0]) for seq in range(5)][-1].u[0]
    assert experiment.stop() and experiment.state == "stopping" and experiment.stop() is None
    ramp = [experiment.step(seq, [0.0]) for seq in range(5, 10)]
    assert [sign * reply.u[0] for reply in ramp] == [0.75, 0.5, 0.25, 0, 0]
    assert [reply.state for reply in ramp] == ["stopping"] * 3 + ["finished"] * 2
    assert ramp[-1].entry is None and experiment.samples == 9


def test_a_rig_that_ramps_in_its_own_time_is_not_reported_as_differing():
    experiment = experiment_on(LAG, inputs=SLOW, planner={"kind": "prbs", "hold": 100})
    u = experiment.block(0, [], [], 20).u
    experiment.stop()
    for seq in (0, 10):
        experiment.block(seq, np.zeros(10), u[seq : seq + 10], 10)
    assert experiment.samples == 20 and not experiment.progress().findings


def test_a_rig_that_gave_up_needs_no_ramp():
    experiment = experiment_on(LAG, inputs=SLOW, planner={"kind": "prbs", "hold": 100})
    for seq in range(5):
        experiment.step(seq, [0.0])
    assert experiment.stop("Ctrl-C", abandoned=True) and experiment.stop("again", abandoned=True) is None
    assert (experiment.state, experiment.reason) == ("aborted", "Ctrl-C")


def test_max_samples_ends_at_rest_without_a_ramp_if_one_tick_is_enough():
    inputs = [{"name": "u", "min": 2, "max": 4, "rest": 2.5}]
    experiment = experiment_on(LAG, inputs=inputs, stop={"max_samples": 30})
    replies = [experiment.step(seq, [0.0]) for seq in range(30)]
    assert [reply.state for reply in replies] == ["running"] * 29 + ["finished"]
    assert replies[-1].u == [2.5] and "max_samples" in experiment.reason


@pytest.mark.parametrize(
    ("settings", "ys", "words"),
    [
        ({}, [0, 2.1], "above its max"),
        ({"outputs": [LIMITED[0] | {"trip_samples": 2}]}, [0, -3, 0, -3, -3], "below its min"),
        ({"max_missed": 3}, [0, None, None, 0, None, None, None], "missing"),
    ],
)
def test_a_breach_or_a_missing_limited_output_aborts_for_good(settings, ys, words):
    experiment = experiment_on(LAG, **{"outputs": LIMITED} | settings)
    states = [experiment.step(seq, [y]).state for seq, y in enumerate([*ys, 0])]
    assert states == ["running"] * (len(ys) - 1) + ["aborted"] * 2
    assert "angle" in experiment.reason and words in experiment.reason


def test_blocks_continue_where_the_issued_inputs_end():
    experiment = experiment_on(LAG)
    first = experiment.block(0, [], [], 200)
    second = experiment.block(0, np.zeros(100), first.u[:100], 100)
    third = experiment.block(100, np.zeros(100), first.u[100:], 100)
    assert [(reply.start, len(reply.u)) for reply in (first, second, third)] == [
        (0, 200),
        (200, 100),
        (300, 100),
    ]
    again = experiment.block(100, np.zeros(100), first.u[100:], 100)
    assert again.start == 300 and np.array_equal(again.u, third.u) and experiment.samples == 200
    seq, u, _ = decode(experiment.config, [first.entry, second.entry, third.entry]).aligned()
    assert np.array_equal(seq, np.arange(200)) and np.array_equal(u, first.u)
    with pytest.raises(TooLargeError):
        experiment.block(200, [], [], 10_001)


def test_a_breach_in_any_row_of_a_block_replaces_the_queue_by_a_ramp():
    experiment = experiment_on(LAG, inputs=SLOW, outputs=LIMITED)
    experiment.block(0, [], [], 20)
    reply = experiment.block(0, [0, 5, 0], [0.25, 0.5, 0.75], 4)
    assert (reply.state, reply.start, reply.u[:, 0].tolist()) == ("stopping", 3, [0.5, 0.25, 0, 0])
    assert experiment.block(3, [0, 0, 0], reply.u[:3], 4).state == "aborted"


def test_dither_needs_the_total_input():
    experiment = experiment_on(LAG, mode="dither")
    experiment.step(0, [0.0])
    with pytest.raises(InvalidInputError, match="applied"):
        experiment.step(1, [0.0])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"plannner": {}}, "plannner: unknown key"),
        ({"outputs": [{"name": "y", "max": False}]}, "outputs.0.max: cannot be true or false"),
        ({"inputs": [{"name": "u", "min": 1, "max": 2}]}, "give rest"),
        ({"inputs": [{"name": "u", "min": np.nan, "max": 2}]}, "inputs.0.min"),
        ({"planner": {"criterion": "A"}}, "state"),
        ({"planner": {"band_hz": [1, 6]}}, "5 Hz"),
        ({"model": {"kind": "state", "B": [[1, 2]]}}, "1 rows of 1"),
        ({"outputs": [{"name": "u0"}]}, "two channels"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(change, words):
    with pytest.raises(InvalidInputError, match=words):
        SessionConfig.parse(LAG.config(**change))
    with pytest.raises(InvalidInputError, match=words):
        SessionConfig(**LAG.config(**change))


def test_a_stored_configuration_has_its_defaults_and_reads_back():
    config = SessionConfig.parse(
        LAG.config(inputs=[{"name": "u", "min": 0, "max": 4}], stop={"max_samples": 9})
    )
    assert SessionConfig.model_validate_json(config.model_dump_json()).model_dump() == config.model_dump()
    assert (config.inputs[0].center, config.stop.accuracy) == (2, None)
