from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest

from excite_solvers.online import schedule
from excite_solvers.online.experiment import Experiment
from excite_solvers.online.kernels import ticks
from excite_solvers.plants import SimulatedRig, published_plants
from tests.online.loops import LAG, experiment_on

PLANTS = published_plants()
CASES = {
    "state": (PLANTS["l1011_aircraft"], {"model": {"kind": "state"}, "delay": 2}),
    "known_B": (
        PLANTS["two_masses"],
        {"model": {"kind": "state", "B": PLANTS["two_masses"].B}, "planner": {"kind": "greedy"}},
    ),
    "io": (PLANTS["flexible_shaft"], {"outputs": [{"name": "speed", "min": -3, "max": 3}]}),
    "accuracy": (
        LAG,
        {"stop": {"accuracy": 0.01}, "inputs": [{"name": "u", "min": -1, "max": 1, "max_step": 0.4}]},
    ),
}


def messages_and_log(plant, settings, samples=500):
    """A run with steps, blocks, a gap and a missing value. Each message is a function of an experiment."""
    experiment, rig = experiment_on(plant, **settings), SimulatedRig(plant)
    sent, replies, u, tick = [], [], np.zeros(plant.B.shape[1]), 0
    while tick < samples:
        if tick % 150 == 40:
            y = [(rig.measure(), rig.apply(u))[0] for _ in range(3)]
            sent.append(lambda e, seq=tick, y=y, u=u: e.block(seq, y, [u] * 3, 20, "rig"))
            replies.append(sent[-1](experiment))
            tick += 3
            continue
        y = rig.measure() * (np.nan if tick == 70 else 1)
        if tick != 90:
            sent.append(lambda e, seq=tick, y=y, u=u: e.step(seq, y, u, "rig"))
            replies.append(sent[-1](experiment))
            u = replies[-1].u
        rig.apply(u)
        tick += 1
    return experiment, sent, replies


@pytest.mark.parametrize("case", CASES)
def test_a_snapshot_and_the_tail_of_the_log_resume_with_the_same_replies(case):
    unbroken, sent, replies = messages_and_log(*CASES[case])
    log = [reply.entry for reply in replies]
    for saved_at, killed_at in ((0, 30), (64, 66), (100, 260), (300, 301)):
        experiment = Experiment(unbroken.config)
        for entry in filter(None, log[:saved_at]):
            experiment.replay(entry)
        with ThreadPoolExecutor(1) as reviewer, pytest.MonkeyPatch.context() as patch:
            patch.setattr(schedule, "REAL_TIME", (0, 0))
            experiment = Experiment.restore(unbroken.config, experiment.snapshot(), reviewer)
            for entry in filter(None, log[saved_at:killed_at]):
                experiment.replay(entry)
            for message, expected in list(zip(sent, replies, strict=True))[killed_at - 1 :]:
                assert np.array_equal(message(experiment).u, expected.u)
                experiment.tidy()
        assert (experiment.state, experiment.reason) == (unbroken.state, unbroken.reason)
        assert experiment.progress() == unbroken.progress()


def test_replay_never_plans(monkeypatch):
    unbroken, _, replies = messages_and_log(*CASES["state"], samples=100)
    planned = []
    for name in ("step", "issue"):
        kernel = getattr(ticks, name)
        monkeypatch.setattr(
            ticks, name, lambda *args, kernel=kernel: (planned.append(args[-1]), kernel(*args))[1]
        )
    experiment = Experiment(unbroken.config)
    for reply in replies:
        experiment.replay(reply.entry)
    assert experiment.samples == unbroken.samples and planned and not any(planned)


def test_stops_and_take_overs_are_replayed():
    experiment = experiment_on(LAG)
    log = [experiment.step(0, [0.0], writer="a").entry, experiment.take_over("b"), experiment.stop("by hand")]
    resumed = Experiment(experiment.config)
    for entry in log:
        resumed.replay(entry)
    assert (resumed.writer, resumed.state, resumed.reason) == ("b", "finished", "by hand")


def test_a_snapshot_from_other_code_is_not_used():
    experiment = experiment_on(LAG)
    assert Experiment.restore(experiment.config, b"x" + experiment.snapshot()) is None


class Stalled(Executor):
    def submit(self, work):
        self.work, self.future = work, Future()
        return self.future


def test_a_rig_in_real_time_never_waits_for_a_review_and_the_log_says_so(monkeypatch):
    monkeypatch.setattr(schedule, "REAL_TIME", (0, np.inf))
    reviewer, rig, log = Stalled(), SimulatedRig(LAG), []
    experiment = experiment_on(LAG, reviewer)
    for seq in range(95):
        if seq == 90:
            assert experiment.progress().samples == 0
            reviewer.future.set_result(reviewer.work())
        assert experiment.awaited(seq) is None
        log.append(experiment.step(seq, rig.measure()))
        rig.apply(log[-1].u)
    resumed = Experiment(experiment.config)
    for reply in log:
        resumed.replay(reply.entry)
    assert experiment.progress().samples == 64 and resumed.snapshot() == experiment.snapshot()


def test_the_state_stays_bounded_while_the_accuracy_keeps_improving():
    plant, sizes = PLANTS["two_masses"], []
    experiment, rig = experiment_on(plant, model={"kind": "state"}), SimulatedRig(plant)
    for seq in range(70_000):
        rig.apply(experiment.step(seq, rig.measure()).u)
        if seq % 1000 == 0:
            sizes.append(len(experiment.snapshot()))
    (early, first), (late, last) = experiment.progress().history[-7], experiment.progress().history[-1]
    assert max(sizes[40:]) < 1.1 * max(sizes[:25])
    assert last / first == pytest.approx(np.sqrt(early / late), rel=0.2)
