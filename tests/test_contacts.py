"""Who is to blame when the SDC and a replayed road user touch."""

import gymnasium as gym
import numpy as np
import pytest
from driving import steered
from helpers import along, car, circle, lane, scene

import routegym
from routegym.envs import Simulator
from routegym.wrappers import Outcome

ROAD = [lane((-200, 0), (400, 0)), lane((-200, 3.5), (400, 3.5))]
T = np.arange(151)
GOAL, COLLISION = Outcome.GOAL, Outcome.COLLISION


def track(x, y):
    return np.column_stack(np.broadcast_arrays(x, y))


def change(begin, steps=20):
    """The y of a change to the left lane."""
    return 3.5 * np.clip((T - begin) / steps, 0, 1)


def judged(cases, road=ROAD, log=None):
    """Check the outcome and the contact of each case: the SDC's track, a road user, and the outcome to expect."""
    log = car(track(T, 0) if log is None else log)
    scenarios = [steered(scene(road, log, other)[0], own) for own, other, _ in cases.values()]
    episodes = routegym.evaluate("log", scenarios, traffic="replay").episodes
    found = {name: (episode.outcome, episode.contact) for name, episode in zip(cases, episodes, strict=True)}
    assert found == {name: (outcome, True) for name, (*_, outcome) in cases.items()}


def test_only_a_square_hit_from_behind_in_a_lane_long_held_is_excused():
    faster = car(track(-44.5 + 1.5 * T, 3.5))  # reaches the SDC's tail at step 80
    judged(
        {
            "changed lane long before": (track(T, change(10)), faster, GOAL),
            "cut in just before": (track(T, change(55)), faster, COLLISION),
            "still cutting in": (track(T, change(68)), faster, COLLISION),
            "swerved out and back": (track(T, change(0) - change(45, 12) + change(62, 12)), faster, COLLISION),
            "into a lorry alongside": (track(T, change(10)), car(track(1.1 * T - 6, 3.5), size=(16, 2.5)), COLLISION),
            "into a car alongside": (track(T, change(10)), car(track(1.1 * T - 5, 3.5)), COLLISION),
            "clipped on a corner": (track(T, 0), car(track(-44.5 + 1.5 * T, 1.7)), COLLISION),
            "by one that cut in behind": (track(T, 0), car(track(-44.5 + 1.5 * T, 3.5 - change(55))), GOAL),
            "right after the start": (track(T, 0), car(track(-7 + 1.5 * T, 0)), GOAL),
        }
    )


@pytest.mark.slow
def test_a_standing_car_is_excused_for_as_long_as_it_stands():
    waits = track(np.minimum(T, 30) + np.maximum(T - 90, 0) * 2.1, 0)  # stands at x = 30 from step 30 to 90
    creeps = track(np.minimum(T, 30) + np.clip(T - 30, 0, 60) * 0.01 + np.maximum(T - 90, 0) * 2.1, 0)
    judged(
        {
            "hit from the side": (waits, car(track(30, T - 60)), GOAL),
            "hit head-on": (waits, car(track(90 - T, 0)), GOAL),
            "drives on through what hit it": (waits, car(track(32, np.minimum(T - 60, 0)), yaw=np.pi / 2), COLLISION),
            "drives on through a follower that stopped": (waits, car(track(np.minimum(T - 20, 34.3), 0)), COLLISION),
            "waits for a follower to pass": (waits, car(track(np.maximum(T - 20, 3 * T - 160), 0)), GOAL),
            "creeps into a parked car": (creeps, car(track(34.8 + 0 * T, 0)), COLLISION),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("radius", [12, 40])
def test_a_hit_from_behind_is_excused_in_bends_too(radius):
    bend = circle(radius, 0.25)
    line = [(radius, -120), *bend, *(2 * bend[-1] - bend[::-1]), (-radius, 2 * radius + 90)]  # left, then right
    fine = along(line, 0.1)
    own = fine[900::8][:150]
    cases = {f"at step {at}": (own, car(fine[900 - 45 - 4 * at :: 12][:150]), GOAL) for at in range(35, 125, 10)}
    judged(cases, [lane(*fine)], own)


def test_pulling_out_in_front_of_a_faster_car_is_a_collision():
    turn = along([(-10, -30), *(circle(10, 0.25) * (-1, 1) + (0, -10)), (100, 0)], 0.8)
    road = [lane(*turn), lane((-200, 0), (100, 0))]
    judged({"pulled out": (turn, car(track(1.8 * (T - 55) + 3.5, 0)), COLLISION)}, road, turn)


@pytest.mark.slow
def test_contact_is_reported_at_every_step_of_a_touch():
    scenarios = scene(ROAD, car(track(T, 0)), car(track(-14.25 + 1.5 * T, 0)))
    expected = (abs(0.5 * T - 14.25) < 4.5)[1:61].tolist()
    env = gym.make("routegym/RouteDrive-v0", scenarios=scenarios, traffic="replay")
    simulator = Simulator(scenarios, traffic="replay")
    assert env.reset()[1]["contact"] is False
    assert [env.step([0, 0])[4]["contact"] for _ in expected] == expected
    state, found = simulator.reset(0)[0], []
    for _ in expected:
        state, step = simulator.step(state, np.zeros(2))
        found.append(bool(step.contact))
    assert found == expected
