"""Scripted drives along one straight lane, against what geometry says of them."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import circle

import routegym
from routegym.envs import Pool, Pose, Simulator, View, bicycle, observations
from routegym.scenarios import Lane, Recording, Track, build
from routegym.wrappers import Outcome

TIMES = np.arange(80) / 10
STEPS = 140
SPEED_M_S = 12  # from which full braking takes 20 steps and 12 m


def track(x, y, times=TIMES):
    return Track("car", times, np.column_stack(np.broadcast_arrays(x, y)))


def script(*phases):
    """An action for each step: phases of (steps, acceleration, steering), and then coasting."""
    actions = [action for steps, *action in phases for _ in range(steps)]
    return np.float32(actions + [(0, 0)] * (STEPS - len(actions)))


def aimed_at_the_tail(degrees):
    """A car at 10 m/s that heads for where the tail of a creeping SDC is after 6 s."""
    way, angle = 10 * (TIMES - 6), np.radians(degrees)
    return track(11.7 + way * np.cos(angle), way * np.sin(angle))


CRUISES = track(SPEED_M_S * TIMES, 0)
SETS_OFF_LATE = track(TIMES**2, 0, times=TIMES + 1)._replace(velocity=np.outer(TIMES, (2, 0)))
COMES_TO_REST = track(SPEED_M_S * np.minimum(TIMES, 4), 0)
WANDERER = track(20 + 3 * TIMES, 6 + 2 * TIMES)
CROSSING = track(13, 10 * (TIMES - 4))
RUNS_THROUGH_AND_SLOWS = track(np.minimum(18 * TIMES - 9, 11 * TIMES + 5), 0)
STOP, CREEP = script((20, -1, 0)), script((19, -1, 0), (1, -0.5, 0))  # the second ends at 0.3 m/s

DRIVES = {  # the tracks, of which the first is the SDC's log, and the actions
    "stops": ([CRUISES, WANDERER], STOP),
    "turns left": ([CRUISES], script((STEPS, 0, 0.5))),
    "coasts": ([COMES_TO_REST], script()),
    "stands in the way": ([CRUISES, CROSSING], STOP),
    "creeps in the way": ([CRUISES, CROSSING], CREEP),
    "hit from behind": ([CRUISES, aimed_at_the_tail(10)], CREEP),
    "hit at a slant": ([CRUISES, aimed_at_the_tail(42)], CREEP),
    "brakes behind a follower": ([CRUISES, RUNS_THROUGH_AND_SLOWS], script((19, 0, 0), (40, -0.5, 0))),
    "gains on a follower": ([CRUISES, RUNS_THROUGH_AND_SLOWS], script()),
    "meets a latecomer": ([CRUISES, track([62], 0, times=TIMES[-1:])], script((10, -1, 0))),
    "starts overlapped": ([SETS_OFF_LATE, Track("parked", None, (1, 1))], script((20, 1, 0))),
}
ENV = {name: index for index, name in enumerate(DRIVES)}


def observe(context):
    return {
        "default": observations.default(context),
        "edges": observations.road_edges(context, 2),
        "yaws": context.road_users(1).yaw,
    }


def one(context):
    return jnp.ones_like(context.pose.speed)


def speed_alone(context):
    return context.pose.speed[:, None]


@pytest.fixture(scope="module")
def scenarios():
    lanes = [Lane([(-100, 0), (200, 0)])]
    return [build(Recording(name, lanes=lanes, tracks=tracks, tasks=[0]))[0] for name, (tracks, _) in DRIVES.items()]


@pytest.fixture(scope="module")
def simulator(scenarios):
    return Simulator(scenarios, observe=observe, terms={"alive": one}, traffic="replay")


@pytest.fixture(scope="module")
def history(simulator):
    """The state and the result at each timestep. The reset is an autoreset, so that only one step is compiled."""
    index, actions = np.arange(len(DRIVES)), np.stack([actions for _, actions in DRIVES.values()], axis=1)
    shapes = jax.eval_shape(simulator.reset, index)[0]
    state = jax.tree.map(lambda field: np.ones(field.shape, field.dtype), shapes)  # episodes that have ended
    found = []
    for action in (actions[0], *actions):
        state, step = jax.device_get(simulator.autoreset_step(state, action, index))
        found.append((state, step))
    return found


def episode(history, name):
    """The states and the results of a drive from its reset to its end, with time on the first axis."""
    end = next(t for t, (state, _) in enumerate(history) if state.outcome[ENV[name]])
    return jax.tree.map(lambda *fields: np.stack(fields)[:, ENV[name]], *history[: end + 1])


def test_each_key_samples_its_own_scenarios(simulator):
    sample = jax.jit(lambda key: simulator.sample(key, 500))
    keys = [jax.random.key(0), jax.random.key(1), *jax.random.split(jax.random.key(0))]
    drawn = np.array([sample(key) for key in keys])
    np.testing.assert_array_equal(sample(jax.random.key(0)), drawn[0])
    agreement = (drawn[:, None] == drawn).mean(axis=-1)[np.triu_indices(len(keys), 1)]
    np.testing.assert_allclose(agreement, 1 / len(DRIVES), atol=0.05)


def test_a_pools_seed_decides_its_order(scenarios):
    first, again, other = (Pool(scenarios, size=4, seed=seed).indices.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_full_braking_is_six_metres_a_second_squared(history):
    pose, braking_s = episode(history, "stops")[0].pose, np.minimum(TIMES, 2)
    np.testing.assert_allclose(pose.speed[:80], SPEED_M_S - 6 * braking_s, atol=1e-4)
    np.testing.assert_allclose(pose.x[:80] - pose.x[0], SPEED_M_S * braking_s - 3 * braking_s**2, atol=1e-3)


def test_the_rear_axle_rolls_along_the_heading_and_never_slides():
    steering, zero = np.float32([-1, -0.4, 0.4, 1]), np.zeros(4, np.float32)
    after = jax.device_get(jax.jit(bicycle)(Pose(zero, zero, zero, zero + 3), np.column_stack([zero, steering])))
    axle_m = 1.35
    rolled = after.x + 1j * after.y - axle_m * np.exp(1j * after.yaw) + axle_m
    np.testing.assert_allclose(np.angle(rolled), after.yaw / 2, atol=0.01)  # the chord of an arc


def test_the_observed_yaw_rate_is_positive_in_a_left_turn(history):
    view = View.of(episode(history, "turns left")[1].observation["default"])
    assert view.yaw_rate[0] == 0
    np.testing.assert_allclose(view.yaw_rate[1:], 0.5 * 8 / SPEED_M_S, atol=1e-4)  # on half of the tyres' grip


def test_a_road_user_that_heads_to_the_left_is_seen_to(history):
    seen = episode(history, "stops")[1].observation
    yaw = np.arctan2(2, 3)
    expected = [20, 6, 3 - SPEED_M_S, 2, np.cos(yaw), np.sin(yaw), 4.5, 1.9]
    np.testing.assert_allclose(View.of(seen["default"][0]).users[0], expected, atol=1e-3)
    np.testing.assert_allclose(seen["yaws"], yaw, atol=1e-4)


def test_observed_road_edges_run_with_the_road_on_their_left(history):
    edges = episode(history, "stops")[1].observation["edges"][0]
    right_then_left = [(0, -1.75 / 50, 1, 0), (0, 1.75 / 50, -1, 0)]
    np.testing.assert_allclose(edges[edges[:, 1].argsort()], right_then_left, atol=2e-3)


def test_traffic_keeps_its_velocity_after_its_recording(history):
    seen = View.of(episode(history, "stops")[1].observation["default"]).users[70:, 0, :2]
    seconds = np.arange(70, 70 + len(seen)) / 10
    assert seconds[-1] > TIMES[-1] + 3
    np.testing.assert_allclose(seen, np.column_stack([20 + 3 * seconds - 12, 6 + 2 * seconds]), atol=0.01)


def test_an_episode_is_truncated_after_a_quarter_more_than_its_log_and_two_seconds(history):
    steps = episode(history, "stops")[1]
    assert np.flatnonzero(steps.truncated).tolist() == [80 + 20 + 20]
    assert (steps.outcome[-1], steps.terminated.any()) == (Outcome.TIME_LIMIT, False)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("stands in the way", Outcome.TIME_LIMIT),
        ("creeps in the way", Outcome.COLLISION),
        ("hit from behind", Outcome.TIME_LIMIT),
        ("hit at a slant", Outcome.COLLISION),
        ("brakes behind a follower", Outcome.TIME_LIMIT),
        ("gains on a follower", Outcome.COLLISION),
        ("meets a latecomer", Outcome.COLLISION),
        ("starts overlapped", Outcome.GOAL),
    ],
)
def test_a_contact_is_a_collision_unless_the_car_has_one_of_its_three_excuses(history, name, outcome):
    steps = episode(history, name)[1]
    assert (steps.contact.any(), steps.outcome[-1]) == (True, outcome)


def test_added_terms_are_paid_for_each_move_and_not_at_a_reset(history):
    paid = episode(history, "coasts")[1].reward_terms.alive
    assert paid.tolist() == [0] + [1] * 40  # 47 m to within a metre of the goal, at 1.2 m a step


def test_a_term_has_the_name_that_its_own_simulator_was_given(scenarios, history):
    renamed, state = Simulator(scenarios, observe=observe, terms={"awake": one}, traffic="replay"), history[0][0]
    step = jax.eval_shape(renamed.autoreset_step, state, np.zeros((len(DRIVES), 2)), state.scenario)[1]
    assert step.reward_terms._fields[-1] == "awake"


def test_the_simulator_state_tells_how_each_car_moves_and_how_it_failed(simulator, history):
    names = "turns left", "meets a latecomer", "coasts"
    drives = [episode(history, name)[0] for name in names]
    last = jax.tree.map(lambda *fields: np.stack([field[-1] for field in fields]), *drives)
    whole = jax.device_get(simulator.simulator_state(last))
    assert whole.off_road.tolist() == [True, False, False]
    assert whole.collided.tolist() == [False, True, False]
    np.testing.assert_allclose(whole.speed, [12, 6, 12], atol=1e-3)
    np.testing.assert_allclose(whole.yaw, [whole.timestep[0] / 10 * 4 / SPEED_M_S, 0, 0], atol=1e-4)


def expert_acceleration(simulator, history, name, ahead, speed, timestep):
    """What the expert does with a car that is `ahead` metres from its start."""
    state = history[0][0]
    pose = state.pose._replace(x=state.pose.x + ahead, speed=np.full_like(state.pose.speed, speed))
    action = simulator.expert_action(state._replace(pose=pose, timestep=state.timestep + timestep))
    return np.asarray(action)[ENV[name], 0]


def test_an_expert_far_behind_its_log_hurries_but_does_not_race(simulator, history):
    assert expert_acceleration(simulator, history, "stops", ahead=0, speed=SPEED_M_S + 3, timestep=50) > 0
    assert expert_acceleration(simulator, history, "stops", ahead=0, speed=SPEED_M_S + 5, timestep=50) < 0


def test_the_expert_waits_where_its_log_does_and_drives_on_once_that_has_ended(simulator, history):
    waiting = expert_acceleration(simulator, history, "coasts", ahead=48, speed=0, timestep=60)
    assert waiting == pytest.approx(0, abs=1e-3)
    assert expert_acceleration(simulator, history, "coasts", ahead=48, speed=0, timestep=85) > 0.5


def test_a_car_on_its_log_reports_the_steering_that_its_bend_takes():
    bend = circle(50, 0.25, 80)  # to the left, at 10 m/s: 2 m/s² of the tyres' 8
    scenarios = build(Recording("bend", lanes=[Lane(circle(50, 0.5))], tracks=[Track("car", TIMES, bend)]))
    terms = {"steering": lambda context: context.action[:, 1]}
    settings = {"observe": speed_alone, "terms": terms, "progress_weight": 0, "goal_bonus": 0}
    (drive,) = routegym.evaluate("log", scenarios, **settings).episodes
    assert drive.reward / drive.steps == pytest.approx(2 / 8, abs=0.02)


def root_of_throttle(pose, action):
    """Dynamics whose speed, and nothing else, is not finite under braking."""
    return pose._replace(x=pose.x + 0.1 * pose.speed, speed=10 * jnp.sqrt(action[:, 0]))


@pytest.fixture(scope="module")
def envs(scenarios):
    settings = {"observe": speed_alone, "dynamics": root_of_throttle, "max_episode_steps": 4}
    return gym.make_vec("routegym/Drive-v0", 1, scenarios=scenarios[:1], **settings)


def test_max_episode_steps_truncates_every_episode_at_that_step(envs):
    envs.reset(seed=0)
    truncated = [envs.step(np.float32([(1, 0)]))[3].item() for _ in range(10)]
    assert truncated == [False, False, False, True, False] * 2  # each fifth step is the autoreset


def test_dynamics_that_give_a_speed_that_is_not_finite_end_the_episode_off_road(envs):
    envs.reset(seed=0)
    observation, _, terminated, _, info = envs.step(np.float32([(-1, 0)]))
    assert (terminated.item(), info["off_road"].item()) == (True, True)
    assert np.isfinite(observation).all()
