"""The compiled simulator against geometry and against searches of everything."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from helpers import along, box, car, lane, python, scene

import routegym
from routegym import Paths, SimulatorState
from routegym.envs import Simulator, View, follow
from routegym.envs.dynamics import Pose, bicycle
from routegym.metrics import OffRouteMetric
from routegym.scenarios.builder import scenarios_of
from routegym.scenarios.recording import Recording, Task
from routegym.wrappers import Outcome

ROAD = [lane((-100, 0), (300, 0)), lane((-100, 3.5), (300, 3.5))]
DRIVE = car(along([(0, 0), (100, 0)], 1))


def crowded():
    rng = np.random.default_rng(0)
    starts, sizes = rng.uniform((-20, -25), (120, 25), (200, 2)), rng.uniform(0.5, (9, 2.5), (200, 2))
    moves = rng.normal(0, 0.5, (200, 1, 2)) * np.arange(40)[:, None]
    return scene(ROAD, DRIVE, *(car(a + m, size=tuple(s)) for a, m, s in zip(starts, moves, sizes, strict=True)))


@pytest.mark.parametrize("source", ["generated", "recorded"])
@pytest.mark.slow
def test_the_short_cuts_give_the_results_of_a_full_search(source, request):
    scenarios = request.getfixturevalue(source)
    scenarios = scenarios + crowded()[[0, 0]] if source == "generated" else scenarios
    simulator, rng, count = Simulator(scenarios, terminate_off_route=False), np.random.default_rng(1), 400
    index = rng.integers(len(scenarios), size=count)
    steps = [rng.integers(1, len(scenarios[i].log)) for i in index]
    poses = np.array([scenarios[i].log[t] for i, t in zip(index, steps, strict=True)])
    poses = (poses + rng.normal(0, (2.5, 2.5, 0.7, 0), (count, 4))).astype(np.float32)
    state = simulator.reset(index)[0]
    # As cars that were off route, so that whole paths count, as they do for the metric.
    lost = state.progress._replace(off_route=jnp.ones(count))
    state = state._replace(
        pose=Pose(*poses.T)._replace(speed=jnp.zeros(count)), timestep=jnp.asarray(steps) - 1, progress=lost
    )
    state, step = jax.device_get(simulator.step(state, jnp.zeros((count, 2))))
    seen, off_road = View.of(step.observation).users, []
    for env, (i, t, pose) in enumerate(zip(index, steps, poses.astype(float), strict=True)):
        scenario, centre = scenarios[i], shapely.Point(pose[:2])
        full = SimulatorState.from_positions(pose[:2] + scenario.origin, scenario.log[:, :2], scenario.sdc_paths)
        assert step.off_route_distance[env] == pytest.approx(OffRouteMetric().compute(full).value, abs=5e-3)

        others = scenario.others(t)
        boxes = np.array([box(*other) for other in zip(others.xy, others.yaw, others.size, strict=True)], object)
        touching = shapely.intersects(boxes, box(pose[:2], pose[2], np.array(scenario.size)))
        assert step.contact[env] == touching.any()
        gaps = np.sort(np.where(touching, 0, shapely.distance(boxes, centre)))[:8]
        shown = [box(u[:2], np.arctan2(u[5], u[4]), u[6:]) for u in seen[env] if u[6] > 0]
        assert len(shown) == (gaps < 80).sum()
        near = (gaps[: len(shown)] > 0) & (gaps[: len(shown)] < 70)  # beyond, the observation is clipped
        found = shapely.distance(np.array(shown, object), shapely.Point(0, 0))
        np.testing.assert_allclose(found[near], gaps[: len(shown)][near], atol=0.03)

        road = scenario.scene.road.astype(float)
        lines = shapely.linestrings(road[:, [0, 1, 3, 4]].reshape(-1, 2, 2))
        side = np.array([-np.sin(pose[2]), np.cos(pose[2])]) * min(scenario.size[1] / 2, 1.5)
        outside = -np.inf
        for flank in shapely.points([pose[:2] + side, pose[:2] - side]):
            share = np.nan_to_num(shapely.line_locate_point(lines, flank, normalized=True))
            half_width = road[:, 2] + share * (road[:, 5] - road[:, 2])
            outside = max(outside, (shapely.distance(lines, flank) - half_width).min())
        if step.outcome[env] != Outcome.COLLISION and not len(scenario.scene.kerbs):
            off_road.append(outside > 1)
            assert (step.outcome[env] == Outcome.OFF_ROAD) == off_road[-1]
    assert 0.05 < np.mean(off_road) < 0.95
    assert 0.02 < np.mean(step.off_route_distance > 0) < 0.95


@pytest.mark.slow
def test_the_sdc_is_blamed_for_every_contact_but_a_replayed_cars_own():
    t = np.arange(101)[:, None]
    others = {
        "a parked car ahead": (car([(50, 0)] * 101), Outcome.COLLISION),
        "a slower car ahead": (car((20, 0) + t * (0.5, 0)), Outcome.COLLISION),
        "a crossing car": (car((50, -50) + t * (0, 1)), Outcome.COLLISION),
        "an oncoming car": (car((90, 0) - t * (1, 0)), Outcome.COLLISION),
        "a car drifting in alongside": (car((-1, 4) + t * (1.01, -0.05)), Outcome.COLLISION),
        "a faster car that drives through from behind": (car((-15, 0) + t * (1.3, 0)), Outcome.GOAL),
        "a much faster one": (car((-60, 0) + t * (4, 0)), Outcome.GOAL),
        "a car that appears on top of the SDC": (car([(31, 0)] * 20, start=3.0), Outcome.GOAL),
        "a car passed at 5 cm": (car([(50, 1.95)] * 101), Outcome.GOAL),
    }
    scenarios = [scene(ROAD, DRIVE, other)[0] for other, _ in others.values()]
    parked = car([(50, 0)])._replace(times=None)  # and nothing else, so that the recording is one step long
    task = Task("task", 0.0, np.array([0, 0, 0, 10.0]), 10.0)
    scenarios += scenarios_of(Recording("made", "made", ROAD[:1], [parked], [task]), "default")
    *episodes, static = routegym.evaluate("log", scenarios, traffic="replay").episodes
    assert static.outcome == Outcome.COLLISION
    assert dict(zip(others, (e.outcome for e in episodes), strict=True)) == {k: v[1] for k, v in others.items()}
    assert episodes[0].steps == 46  # the first step at which the centres are under one length apart


@pytest.mark.slow
@pytest.mark.parametrize("source", ["generated", "recorded"])
def test_a_driver_that_takes_the_wrong_branch_ends_off_route(source, request):
    """Wherever a branch forks from the route well before the goal, and gets clear of it."""
    drives = []
    for scenario in request.getfixturevalue(source):
        route = shapely.MultiLineString([line.tolist() for line in scenario.on_route])
        for branch in scenario.off_route:
            gaps = shapely.distance(route, shapely.points(branch))
            fork = np.linalg.norm(scenario.log[:, :2] - branch[0], axis=1)
            if (
                gaps[0] < 0.3
                and gaps.max() > 6
                and fork.min() < 1.5
                and np.linalg.norm(scenario.log[-1, :2] - branch[0]) > 20
            ):
                xy = along([*scenario.log[: fork.argmin(), :2], *branch], 1)
                yaw = np.arctan2(*np.gradient(xy, axis=0).T[::-1])
                empty = dataclasses.replace(scenario.scene, traffic=scenario.scene.traffic[:0])
                log = np.column_stack([xy, yaw, 0 * yaw + 10]).astype(np.float32)
                drives.append(dataclasses.replace(scenario, log=log, scene=empty, time_limit=999))
    assert len(drives) >= 15
    assert {episode.outcome for episode in routegym.evaluate("log", drives).episodes} == {Outcome.OFF_ROUTE}


def test_the_car_obeys_its_limits():
    speeds, rng = jnp.linspace(0.5, 40, 200), np.random.default_rng(0)
    pose = Pose(*jnp.zeros((3, 200)), speeds)
    after = bicycle(pose, rng.choice([-1, 0.3, 1], (200, 2)))
    longitudinal, lateral = (after.speed - speeds) / 0.1, after.yaw / 0.1 * (after.speed + speeds) / 2
    assert np.hypot(longitudinal, lateral).max() == pytest.approx(8, abs=1e-3)
    assert 0 <= after.speed.min() <= after.speed.max() <= 40
    slow = Pose(0.0, 0.0, 0.0, 2.0)
    track = [slow := bicycle(slow, jnp.array([0.0, 1])) for _ in range(150)]
    assert np.ptp([p.y for p in track]) == pytest.approx(2 / 0.22, abs=0.01)  # the turning circle


@pytest.mark.slow
def test_the_observation_tells_the_present_and_nothing_of_the_future():
    t = np.arange(60)[:, None]
    futures = [np.where(t <= 1, (30, 3.5) + t * (0.5, 0), (30.5, 3.5) + (t - 1) * v) for v in ((0.5, 0), (0, 1))]
    simulator = Simulator([scene(ROAD, DRIVE, car(xy))[0] for xy in futures])
    state, _ = simulator.reset([0, 1])
    observation = simulator.step(state, jnp.zeros((2, 2)))[1].observation
    np.testing.assert_array_equal(observation[0], observation[1])
    view = View.of(np.asarray(observation[0]))
    np.testing.assert_allclose([view.speed, view.distance_left, *view.room], [10, 99, 5.25, 1.75], atol=1e-3)
    np.testing.assert_allclose(view.route, [(x, 0) for x in (0, 4, 8, 13, 20, 30, 45, 70)], atol=1e-3)
    np.testing.assert_allclose(view.users, [[29.5, 3.5, -5, 0, 1, 0, 4.5, 1.9]] + [[0] * 8] * 7, atol=1e-3)


@pytest.mark.slow
def test_the_pure_functions_work_under_vmap_and_scan_and_an_ended_episode_earns_nothing_more(generated):
    simulator, index = Simulator(generated), jnp.arange(6)
    actions = jax.random.uniform(jax.random.key(0), (150, 6, 2), minval=-0.3, maxval=0.5)

    def episode(simulator, index, actions):
        return jax.lax.scan(simulator.step, simulator.reset(index)[0], actions)[1]

    batched = jax.jit(episode)(simulator, index, actions)
    mapped = jax.jit(jax.vmap(episode, (None, 0, 1), 1))(simulator, index, actions)
    np.testing.assert_allclose(mapped.observation, batched.observation, atol=1e-3)
    np.testing.assert_array_equal(mapped.outcome, batched.outcome)
    assert batched.terminated[-1].all()
    np.testing.assert_allclose(batched.reward.sum(axis=0), batched.route_progress[-1] - 1, atol=1e-5)
    with pytest.raises(IndexError, match="0 to 27"):
        simulator.reset(28)
    with pytest.raises(TypeError, match="sample"):
        simulator.reset(jax.random.key(0))


@pytest.mark.slow
@pytest.mark.parametrize("bad", [(np.nan, 0), (0, np.nan), (np.inf, 0)])
def test_an_action_that_is_not_finite_fails_at_once_under_jit(bad):
    simulator = Simulator(scene(ROAD, car(along([(0, 0), (6, 0)], 1))))
    actions = jnp.zeros((8, 8, 2)).at[np.arange(8), np.arange(8)].set(jnp.array(bad))  # env i, at step i
    run = jax.jit(lambda s: jax.lax.scan(s.step, s.reset(jnp.zeros(8, int))[0], actions)[1])
    steps = run(simulator)
    assert steps.outcome[-1].tolist() == [Outcome.OFF_ROAD] * 5 + [Outcome.GOAL] * 3  # the goal is 5 steps away
    assert (steps.reward.sum(axis=0)[:5] < 0).all()
    assert np.isfinite(steps.observation).all()


@pytest.mark.slow
def test_an_ended_episode_gives_way_to_the_scenario_asked_for(generated):
    simulator = Simulator(generated)
    state, first = simulator.reset([0, 1])
    state, step = simulator.autoreset_step(state._replace(outcome=jnp.array([4, 0])), follow(first), 1)
    assert (state.scenario.tolist(), state.timestep.tolist(), step.reward[0]) == ([1, 1], [0, 1], 0)
    np.testing.assert_allclose(step.observation[0], first[1], atol=1e-6)
    counts = np.bincount(simulator.sample(jax.random.key(0), 28_000))
    assert len(counts) == 28
    assert 850 < counts.min() < counts.max() < 1150


@pytest.mark.slow
def test_a_sharded_rollout_gives_the_unsharded_numbers():
    code = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
from routegym.envs import Simulator
from routegym.scenarios import generate

simulator, key, mesh = Simulator(generate(14)), jax.random.key(0), Mesh(jax.devices(), "envs")
state = simulator.reset(simulator.sample(key, 128))[0]
inputs = jax.random.uniform(key, (60, 128, 2), minval=-1), simulator.sample(key, (60, 128))

def rollout(simulator, state, inputs):
    return jax.lax.scan(lambda state, x: simulator.autoreset_step(state, *x), state, inputs)[1]

expected = jax.jit(rollout)(simulator, state, inputs)
by_hand = jax.shard_map(rollout, mesh=mesh, in_specs=(P(), P("envs"), P(None, "envs")), out_specs=P(None, "envs"))
spread = jax.device_put(state, NamedSharding(mesh, P("envs")))
for result in jax.jit(by_hand)(simulator, state, inputs), jax.jit(rollout)(simulator, spread, inputs):
    np.testing.assert_array_equal(result.outcome, expected.outcome)
    np.testing.assert_allclose(result.reward, expected.reward, atol=1e-5)
    np.testing.assert_allclose(result.observation[..., :23], expected.observation[..., :23], atol=1e-3)
    print(len(result.reward.sharding.device_set), bool(expected.terminated.any()))"""
    assert python("-c", code).split() == ["4", "True"] * 2


def test_geometry_uses_no_matrix_product_that_a_gpu_would_round(generated):
    simulator = Simulator(generated, terminate_off_route=False)
    state = SimulatorState.from_positions((1, 1), [(0, 0), (9, 0)], Paths.from_polylines([[(0, 0), (9, 0)]]))
    step = jax.make_jaxpr(lambda s: s.step(s.reset(jnp.arange(99))[0], jnp.zeros((99, 2))))(simulator)
    metrics = [jax.make_jaxpr(m.compute)(state) for m in (OffRouteMetric(), routegym.metrics.ProgressionMetric())]
    assert not any(name in str(program) for program in (step, *metrics) for name in ("dot_general", "conv_general"))
