"""Traffic that reacts to the SDC, on streets made by hand. All cases are in one set, so that they compile once."""

from typing import NamedTuple

import gymnasium as gym
import jax
import numpy as np
import pytest

import routegym
from routegym.envs import Pool, Simulator, View
from routegym.scenarios import Lane, Recording, Track, build
from routegym.state import RoadUsers
from routegym.wrappers import Outcome

LENGTH, WIDTH = 4.5, 1.9
STEPS = 260
T = np.arange(251) / 10
LANES = [
    Lane([(-200, 0), (500, 0)]),
    Lane([(-200, 3.5), (500, 3.5)]),
    Lane([(20, -200), (20, 200)]),  # a side street
]


def car(x, y=0.0, during=slice(None)):
    xy = np.column_stack(np.broadcast_arrays(x, y))
    return Track("car", T[during], xy[during], size=(LENGTH, WIDTH))


def street(*others, log=10 * T):
    return build(Recording("street", lanes=LANES, tracks=[car(log)._replace(name="sdc"), *others], tasks=[0]))[0]


def actions(*phases):
    """From (first step, last step + 1, m/s², steering) for each phase. Between them, the car coasts."""
    result = np.zeros((STEPS, 2), np.float32)
    for first, end, acceleration, steering in phases:
        result[first:end] = acceleration / 6, steering
    return result


# From 10 m/s, it stops at x = 10 + 10² / (2 * 2.5) = 30 after 5 s. From 12 s, it takes 5 s to regain its speed.
STOP_X, GOES_AT = 30, 120
STOP_AND_GO = actions((10, GOES_AT, -2.5, 0), (GOES_AT, GOES_AT + 50, 2, 0))
# 4 m/s² to the left for 0.9 s, and as long to the right, moves it 4 * 0.9² = 3.2 m: into the next lane by 2.8 s.
LANE_CHANGE = actions((10, 19, 0, 0.5), (19, 28, 0, -0.5))
# The log waits short of the side street for 6 s. At 3 m/s² instead, the car's nose is in it after 2.3 s.
WAITING_LOG = 9 + np.maximum(T - 6, 0) ** 2 / 4
PULL_OUT = actions((0, 30, 3, 0))
QUEUE_STARTS = (-15, -30, -45)

CASES = {
    "queue": (street(*(car(x + 10 * T) for x in QUEUE_STARTS), car(-20 + 10 * T, 3.5)), STOP_AND_GO),
    "on its log": (street(car(-6 + 10 * T), car(-12 + 10 * T)), actions()),
    "appears": (street(car(STOP_X + 10 * (T - 8), during=slice(80, None))), STOP_AND_GO),
    # At 2 s the car is half in the next lane. The other is 10 m/s faster, and needs 10² / 12 = 8.3 m to match that.
    "cuts in close": (street(car(-26 + 20 * T, 3.5)), LANE_CHANGE),
    "cuts in with room": (street(car(-70 + 20 * T, 3.5)), LANE_CHANGE),
    # The other needs 14² / 12 = 16.3 m to stop. At 2.3 s it is 5 m from the car's side, or 55 m.
    "pulls out close": (street(car(20, 14 * (T - 2.3) - 8.2), log=WAITING_LOG), PULL_OUT),
    "blocks with room": (
        street(car(20, 14 * (T - 2.3) - 58.2), log=WAITING_LOG),
        actions((0, 19, 3, 0), (19, STEPS, -3, 0)),  # stops 3 * 1.9² = 10.8 m on: across the side street
    ),
    # The other's log closes up to 1 m. At 1 s it is 3 m behind and 4 m/s faster, and the car brakes as hard as it can.
    "brakes too hard": (
        street(car(-11.5 + 10 * T + 4 * np.minimum(T, 1.5))),
        actions((10, 60, -6, 0), (60, 110, 2, 0)),
    ),
    "is caught up with": (street(car(-44.5 + 15 * T)), actions()),  # the two logs run through each other
}
SCENARIOS = [scenario for scenario, _ in CASES.values()]
ACTIONS = np.stack([own for _, own in CASES.values()], axis=1)


class Steps(NamedTuple):
    """Each array has a row for each step, so row `i` is at (i + 1) / 10 s. Positions are the map's."""

    xy: np.ndarray
    others: RoadUsers
    observation: np.ndarray
    contact: np.ndarray
    outcome: np.ndarray

    def user(self, number):
        """The positions and speeds of the case's road user `number`, from 0; NaN while it is not in the scene."""
        is_it = self.others.valid & (self.others.id == np.unique(self.others.id[self.others.valid])[number])
        assert is_it.sum(axis=1).max() == 1
        rows = np.arange(STEPS), is_it.argmax(axis=1)
        absent = np.where(is_it.any(axis=1), 0, np.nan)
        return self.others.xy[rows] + absent[:, None], np.linalg.norm(self.others.velocity[rows], axis=1) + absent


@jax.jit
def driven(simulator, places, actions):
    def step(state, action):
        state, result = simulator.step(state, action)
        whole = simulator.simulator_state(state)
        others = whole.others._replace(xy=whole.others.xy + whole.origin[:, None])
        return state, Steps(whole.xy + whole.origin, others, result.observation, result.contact, result.outcome)

    return jax.lax.scan(step, simulator.reset(places)[0], actions)[1]


def by_case(simulator):
    steps = jax.device_get(driven(simulator, np.arange(len(CASES)), ACTIONS))
    return {name: jax.tree.map(lambda array, i=i: array[:, i], steps) for i, name in enumerate(CASES)}


# A car in the next lane or at a stop is not to end its episode for the route's sake.
SETTINGS = {"terminate_off_route": False}


@pytest.fixture(scope="module")
def reactive():
    return by_case(Simulator(SCENARIOS, **SETTINGS))


def test_a_queue_forms_behind_a_braking_car(reactive):
    steps = reactive["queue"]
    xy, speed = map(np.array, zip(*map(steps.user, range(3)), strict=True))
    gaps = -np.diff([steps.xy[:, 0], *xy[..., 0]], axis=0) - LENGTH
    assert steps.xy[GOES_AT - 1] == pytest.approx((STOP_X, 0), abs=0.01)
    assert not steps.contact.any()
    assert gaps.min() > 0.5
    assert gaps[:, GOES_AT - 1].max() < 4
    assert speed[:, GOES_AT - 1].max() < 0.1
    assert abs(xy[..., 1]).max() < 1e-3


def test_the_queue_moves_as_cars_can(reactive):
    running = reactive["queue"].outcome == Outcome.RUNNING
    for number in range(3):
        xy, speed = reactive["queue"].user(number)
        moved = np.diff(xy[running, 0]) * 10
        assert -6.05 < np.diff(moved).min() * 10 < -1
        assert np.diff(moved).max() * 10 < 3
        assert moved.min() > -1e-3 and moved.max() < 10.01
        assert speed[running][1:] == pytest.approx(moved, abs=0.61)  # a step's braking


def test_the_queue_drives_on_when_the_car_does(reactive):
    speeds = [reactive["queue"].user(number)[1][GOES_AT + 100] for number in range(3)]
    assert speeds == pytest.approx([10, 10, 10], abs=0.5)


def test_traffic_in_the_next_lane_passes_the_queue(reactive):
    xy, _ = reactive["queue"].user(3)
    assert xy[:200, 0] == pytest.approx(-20 + 10 * T[1:201], abs=0.01)


def test_close_followers_keep_to_their_logs_while_the_car_keeps_to_its_own(reactive):
    steps = reactive["on its log"]
    for number, start in enumerate((-6, -12)):
        assert steps.user(number)[0][:200, 0] == pytest.approx(start + 10 * T[1:201], abs=0.01)
    assert steps.outcome[-1] == Outcome.GOAL


def test_nobody_appears_on_top_of_the_car(reactive):
    steps = reactive["appears"]
    xy, _ = steps.user(0)
    enters = np.isfinite(xy[:, 0]).argmax()
    assert not steps.contact.any()
    assert enters > GOES_AT
    assert xy[enters] == pytest.approx((STOP_X, 0), abs=1.01)  # where its log begins, or a step on
    assert steps.xy[enters, 0] - xy[enters, 0] > LENGTH + 1


@pytest.mark.parametrize("case", ["cuts in close", "pulls out close", "brakes too hard"])
def test_leaving_another_no_room_to_brake_is_a_collision_at_the_first_touch(reactive, case):
    steps = reactive[case]
    first = steps.contact.argmax()
    assert steps.outcome[first - 1 : first + 1].tolist() == [Outcome.RUNNING, Outcome.COLLISION]
    assert steps.outcome[-1] == Outcome.COLLISION


def test_no_goal_follows_a_contact(reactive):
    assert [name for name, steps in reactive.items() if steps.contact.any() and Outcome.GOAL in steps.outcome] == []


def test_with_room_a_faster_car_falls_in_behind(reactive):
    steps = reactive["cuts in with room"]
    xy, speed = steps.user(0)
    assert not steps.contact.any()
    assert steps.xy[150, 1] == pytest.approx(3.5, abs=0.5)
    assert speed[150] == pytest.approx(10, abs=1)
    assert LENGTH + 1 < steps.xy[150, 0] - xy[150, 0] < 25


def test_crossing_traffic_keeps_its_right_of_way_until_the_car_is_in_its_way(reactive):
    _, speed = reactive["pulls out close"].user(0)
    assert speed[:20] == pytest.approx(14, abs=0.01)

    steps = reactive["blocks with room"]
    xy, speed = steps.user(0)
    assert not steps.contact.any()
    assert speed[150] < 0.1
    assert 0.5 < -xy[150, 1] - (LENGTH + WIDTH) / 2 < 4


@pytest.mark.slow
def test_replayed_traffic_keeps_to_its_logs_and_drives_through_the_car():
    replay = by_case(Simulator(SCENARIOS, traffic="replay", **SETTINGS))
    steps = replay["queue"]
    for number, start in enumerate(QUEUE_STARTS):
        assert steps.user(number)[0][:200, 0] == pytest.approx(start + 10 * T[1:201], abs=0.01)
    assert steps.contact.any() and steps.outcome[-1] != Outcome.COLLISION
    assert replay["appears"].contact[79]
    assert replay["is caught up with"].contact.any() and replay["is caught up with"].outcome[-1] == Outcome.GOAL


def test_the_observation_shows_the_queue_where_the_state_has_it(reactive):
    steps = reactive["queue"]
    for step in (40, GOES_AT - 1, GOES_AT + 40):  # braking, standing and driving on
        view = View.of(steps.observation[step])
        x, y, relative_vx = view.users[abs(view.users[:, 1]) < 1][:3, :3].T  # in the car's lane
        xy, speed = (np.array(field)[:, step] for field in zip(*map(steps.user, range(3)), strict=True))
        assert np.column_stack([x, y]) == pytest.approx(xy - steps.xy[step], abs=0.01)
        assert relative_vx + view.speed == pytest.approx(speed, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["queue", "appears"])
def test_the_gymnasium_env_has_everyone_where_the_pure_functions_do(reactive, case):
    steps, index = reactive[case], list(CASES).index(case)
    env = gym.make("routegym/RouteDrive-v0", scenarios=SCENARIOS, **SETTINGS)
    env.reset(options={"scenario": index})
    for step in range(200):
        observation, *_ = env.step(ACTIONS[step, index])
        state = env.unwrapped.simulator_state
        found = state.others._replace(xy=state.others.xy + state.origin)
        expected = jax.tree.map(lambda field, step=step: field[step], steps.others)
        assert observation == pytest.approx(steps.observation[step], abs=1e-3)
        assert listed(found) == pytest.approx(listed(expected), abs=0.01)


def listed(others):
    rows = np.column_stack([others.id, others.xy, others.yaw, others.velocity])[others.valid]
    return rows[rows[:, 0].argsort()]


@pytest.mark.slow
def test_a_pool_that_holds_part_of_the_set_has_the_same_traffic(reactive):
    pool, seen = Pool(SCENARIOS, size=2, **SETTINGS), set()
    while len(seen) < len(CASES):
        places = pool.first + np.arange(2) % pool.count
        indices = pool.indices[places]
        steps = jax.device_get(driven(pool.simulator, places, ACTIONS[:, indices]))
        for env, index in enumerate(indices):
            expected = reactive[list(CASES)[index]]
            assert steps.observation[:, env] == pytest.approx(expected.observation, abs=1e-3)
            assert steps.outcome[:, env].tolist() == expected.outcome.tolist()
        seen.update(indices.tolist())
        assert pool.refresh([])


@pytest.mark.slow
def test_a_new_episode_starts_with_nobody_held_up():
    env = gym.make("routegym/RouteDrive-v0", scenarios=SCENARIOS, **SETTINGS)
    first, _ = env.reset(options={"scenario": 0})
    for action in STOP_AND_GO[:100]:
        env.step(action)
    assert env.reset(options={"scenario": 0})[0].tolist() == first.tolist()


@pytest.mark.parametrize("traffic", ["idm", "Reactive", None, True])
def test_an_unknown_kind_of_traffic_is_refused(traffic):
    for front in (
        lambda: Simulator(SCENARIOS, traffic=traffic),
        lambda: Pool(SCENARIOS, traffic=traffic),
        lambda: gym.make("routegym/Drive-v0", scenarios=SCENARIOS, traffic=traffic),
        lambda: gym.make_vec("routegym/RouteDrive-v0", 2, scenarios=SCENARIOS, traffic=traffic),
        lambda: routegym.evaluate("follow", SCENARIOS, traffic=traffic),
    ):
        with pytest.raises(ValueError, match=f"traffic must be 'reactive' or 'replay', not {traffic!r}"):
            front()


@pytest.mark.slow
def test_an_episode_is_truncated_before_a_queue_grows_too_long_to_react():
    def stand(observation):
        return np.tile([-0.5, 0], (len(observation), 1))

    def queue(count):
        times = [0, 60]
        tracks = [Track(f"car {i}", times, [(-15 * i, 0), (600 - 15 * i, 0)]) for i in range(count + 1)]
        return build(Recording(f"{count}", lanes=[Lane([(-500, 0), (700, 0)])], tracks=tracks, tasks=[0]))[0]

    short, long = routegym.evaluate(stand, [queue(20), queue(30)]).episodes
    assert (short.outcome, long.outcome) == (Outcome.TIME_LIMIT, Outcome.TIME_LIMIT)
    assert not short.contact and not long.contact
    assert short.steps > 600  # the log's 60 s
    # Each follower has 15 - 6 m more to drive than the one before it, at 10 m/s, until it stands in the queue.
    assert long.steps == pytest.approx(24 * 9, rel=0.25)
