"""`expert_action` and `simulator_state`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import along, car, circle, lane, scene

import routegym
from routegym.envs import Simulator
from routegym.metrics import OffRouteMetric, ProgressionMetric
from routegym.wrappers import Outcome


@jax.jit
def expert_drives(simulator, state):
    def step(state, _):
        state, result = simulator.step(state, simulator.expert_action(state))
        return state, (state.pose, result.outcome)

    return jax.lax.scan(step, state, length=450)[1]


@pytest.mark.slow
def test_the_expert_drives_nearly_all_recorded_drives_to_their_goal(recorded):
    assert routegym.evaluate("expert", recorded).success_rate >= 0.9


@pytest.mark.slow
def test_the_expert_drives_generated_scenarios_to_their_goal(generated):
    assert routegym.evaluate("expert", generated).success_rate == 1


@pytest.mark.slow
def test_the_expert_returns_to_the_log_from_wherever_the_car_is_and_keeps_to_its_lap():
    log = along(circle(30, 2.1, 2000), 0.9)
    simulator = Simulator(scene([lane(*circle(30), successors=[0], width=9)], car(log)))
    state = simulator.reset(np.zeros(30, int))[0]
    noise = np.random.default_rng(0).uniform(-1, 1, (4, 30)) * np.array([[2.5], [3], [0.25], [4]])
    pose = type(state.pose)(*(np.array(state.pose) + noise).astype(np.float32))
    poses, outcomes = expert_drives(simulator, state._replace(pose=pose))
    assert set(outcomes[-1].tolist()) == {Outcome.GOAL}
    gaps = np.hypot(poses.x[100:400] - log[101:401, :1], poses.y[100:400] - log[101:401, 1:])
    assert gaps.max() < 0.5


@pytest.mark.slow
def test_the_metrics_of_the_simulator_state_agree_with_the_reward(generated):
    apart = generated[[not s.name.startswith(("u-turn", "roundabout")) for s in generated]]
    simulator, count = Simulator(apart, terminate_off_route=False), len(apart)

    @jax.jit
    def run(simulator):
        def step(state, wobble):
            state, result = simulator.step(state, simulator.expert_action(state) + wobble)
            whole = simulator.simulator_state(state)
            return state, (result, ProgressionMetric().compute(whole), OffRouteMetric().compute(whole))

        wobble = jnp.zeros((150, count, 2)).at[60:, ::2, 1].set(1.5)  # half of the cars leave their lane
        return jax.lax.scan(step, simulator.reset(jnp.arange(count))[0], wobble)[1]

    steps, progress, off_route = jax.device_get(run(simulator))
    assert progress.valid.all()
    assert (steps.off_route_distance > 0).any()
    np.testing.assert_allclose(off_route.value, steps.off_route_distance, atol=2e-3)
    honest = (steps.outcome == Outcome.RUNNING) & (np.cumsum(steps.off_route_distance, axis=0) == 0)
    np.testing.assert_allclose(np.maximum.accumulate(progress.value)[honest], steps.route_progress[honest], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("timestep", [0, 30, 900])
def test_the_simulator_state_holds_the_scenario(generated, timestep):
    simulator = Simulator(generated)
    state = simulator.reset(np.arange(28).reshape(4, 7))[0]
    whole = jax.device_get(simulator.simulator_state(state._replace(timestep=state.timestep + timestep)))
    assert whole.shape == (4, 7)
    for i, scenario in enumerate(generated):
        own, others = whole.map_fields(lambda array, _, i=i: array[divmod(i, 7)]), scenario.others(timestep)
        np.testing.assert_array_equal(own.log_xy[own.log_valid], scenario.log[:, :2])
        np.testing.assert_array_equal(own.origin, scenario.origin)
        for name in ("xy", "velocity", "size", "kind", "id"):
            np.testing.assert_allclose(getattr(own.others, name)[own.others.valid], getattr(others, name), atol=1e-3)
        np.testing.assert_allclose(np.cos(own.others.yaw[own.others.valid] - others.yaw), 1, atol=1e-6)
        for on_route, lines in ((True, scenario.on_route), (False, scenario.off_route)):
            for found, line in zip(own.sdc_paths.polylines(on_route), lines, strict=True):
                np.testing.assert_array_equal(found[:, :2], line)
