"""The built-in source for MetaDrive, against MetaDrive's own verdicts."""

import pickle
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, python
from map_helpers import distances, on_route

from routegym.wrappers import Outcome, RouteObservation, RouteReward
from routegym.wrappers.trace import TERMS

metadrive = pytest.importorskip("metadrive")
bench = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "metadrive_episodes.py"))
ARRIVED = Outcome.GOAL, "arrive_dest"


@pytest.mark.parametrize(("blocks", "repeat"), [("XO", 1), ("yYrR", 1), ("TC", 10)])
def test_its_own_driver_reaches_the_goal_and_is_paid_the_whole_route(blocks, repeat):
    with bench.make(map=blocks, repeat=repeat, **bench.EMPTY) as env:
        assert bench.correct(env, 0) == ARRIVED
        assert env.trace.table()[:, TERMS].sum() == pytest.approx(2)


def test_swinging_wide_out_of_a_roundabout_is_on_route():
    with bench.make(**bench.SETTINGS["any lanes"]) as env:
        assert bench.correct(env, 20) == ARRIVED


@pytest.mark.parametrize("block", "XTO")
def test_a_wrong_turn_is_off_route(block):
    with bench.make(map=block, **bench.EMPTY) as env:
        assert {bench.wrong_turn(env, seed)[0] for seed in range(2)} == {Outcome.OFF_ROUTE}


def test_a_crash_is_a_collision_and_crossing_a_solid_line_is_off_road():
    with bench.make(map="S", agent_policy=bench.EnvInputPolicy) as env:
        assert {bench.crash(env, seed) for seed in range(2)} == {(Outcome.COLLISION, "crash")}
        env.reset(seed=0)
        assert bench.finish(env, [0.2, 0.5]) == (Outcome.OFF_ROAD, "out_of_road")


def test_a_car_that_is_put_at_the_goal_on_its_first_step_earns_nothing():
    with bench.make(map="SS", traffic_density=0, agent_policy=bench.EnvInputPolicy) as env:
        env.reset(seed=0)
        car = env.unwrapped.agent
        last = car.navigation.final_lane
        car.set_position(last.position(last.length - 1, 0))
        _, reward, *_, info = env.step([0, 0])
        assert reward <= 0 and info["outcome"] != Outcome.GOAL


def test_an_env_that_allows_solid_lines_ends_in_the_oncoming_lane():
    with bench.make(map="S", traffic_density=0, agent_policy=bench.EnvInputPolicy, out_of_road_done=False) as env:
        env.reset(seed=0)
        assert bench.finish(env, [0.05, 0.5])[0] == Outcome.OFF_ROUTE


def test_every_lane_of_a_bottleneck_is_on_route():
    with bench.make(map="yY", traffic_density=0) as env:
        env.reset(seed=0)
        graph = env.unwrapped.current_map.road_network.graph
        lanes = [lane for start in graph if start[0] != "-" for road in graph[start].values() for lane in road]
        middles = [lane.position(lane.length / 2, 0) for lane in lanes]
        assert distances(on_route(env.route.route), middles).max() < 0.2


def test_the_route_is_observed_straight_ahead_of_a_car_on_a_straight_road():
    with RouteObservation(bench.make(map="S")) as env:
        ahead, left = env.reset(seed=0)[0]["route"][:16].reshape(2, 8)
        assert (ahead[1:] > 0).all() and np.allclose(left, 0, atol=0.01)


def test_a_recorded_scenario_is_driven_to_its_end(tmp_path):
    from metadrive.policy.replay_policy import ReplayEgoCarPolicy

    with bench.make(map="C", traffic_density=0) as env:
        scenarios = env.unwrapped.export_scenarios(lambda _: bench.IDLE, scenario_index=[0], return_done_info=False)
    (tmp_path / "sd_0.pkl").write_bytes(pickle.dumps(dict(scenarios[0])))
    config = {"agent_policy": ReplayEgoCarPolicy, "data_directory": str(tmp_path), "num_scenarios": 1}
    with RouteReward(metadrive.ScenarioEnv(config)) as env:
        assert bench.correct(env, 0) == ARRIVED


def test_several_agents_are_refused():
    with pytest.raises(ValueError, match=r"multi-agent MultiAgentRoundaboutEnv.*reward\.init"):
        RouteReward(metadrive.MultiAgentRoundaboutEnv())


def test_the_wrappers_load_no_simulator():
    code = "import sys, routegym.wrappers; print({'metadrive', 'traci', 'libsumo'} & set(sys.modules))"
    assert python("-c", code).strip() == "set()"


def test_the_example_reaches_the_goal(tmp_path):
    assert "GOAL, progress 100%" in python(ROOT / "examples" / "metadrive_route.py", cwd=tmp_path)
