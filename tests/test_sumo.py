"""The built-in source for SUMO, against SUMO's own verdicts."""

import copy
import runpy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, python
from map_helpers import sumo_tool, written

from routegym.reward import RewardTerms
from routegym.wrappers import Outcome, RouteReward, SumoSource, VectorRouteReward
from routegym.wrappers.trace import TERMS

libsumo = pytest.importorskip("libsumo")
pytest.importorskip("sumo")
bench = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "sumo_episodes.py"))
ARRIVED = Outcome.GOAL, "arrived"
EAST = "A0B0 B0C0 C0D0"
SLOW = '<vType id="slow" maxSpeed="2"/>'


@pytest.fixture(scope="module", params=bench.NETWORKS)
def net(request, tmp_path_factory):
    return bench.network(tmp_path_factory.mktemp("net"), bench.NETWORKS[request.param])


class Scripted(bench.Town):
    """The trips of a route file."""

    def reset(self, *, seed=None, options=None):
        self.close()
        libsumo.start(self.command)
        self.verdict = None
        return 0, {}


@pytest.fixture
def scripted(tmp_path):
    def make(trips, *options, grid="", convert=(), source=None, **settings):
        net = bench.network(tmp_path, f"--grid --grid.number=4 {grid}")
        if convert:
            sumo_tool("netconvert", "-s", net, *convert, "-o", net)
        routes = written(tmp_path, "trips.xml", f"<routes>{trips}</routes>")
        town = Scripted(net, options=("-r", str(routes), *options), **settings)
        return RouteReward(town, source or SumoSource("ego"))

    yield make
    if libsumo.isLoaded():
        libsumo.close()


def car(edges=EAST, attributes="", inner="", name="ego", depart=0):
    return f'<vehicle id="{name}" depart="{depart}" {attributes}><route edges="{edges}"/>{inner}</vehicle>'


def progress(env):
    return RewardTerms(*env.trace.table()[1:, TERMS].T).progress


@pytest.mark.parametrize("seconds", [0.1, 1.0])
def test_its_own_driver_arrives_a_wrong_turn_is_off_route_and_a_crash_is_a_collision(net, seconds):
    with bench.make(net, seconds=seconds, others=0) as env:
        for seed in range(3):
            assert bench.correct(env, seed) == ARRIVED
            assert progress(env).sum() == pytest.approx(1)
            assert bench.wrong_turn(env, seed)[0] == Outcome.OFF_ROUTE
            assert bench.crash(env, seed) == (Outcome.COLLISION, "crashed")


def test_sumos_own_rerouting_is_followed_and_the_trip_is_still_worth_one(net):
    rerouted = 0
    with bench.make(net, options=bench.REROUTING, others=0) as env:
        for seed in range(4):
            assert bench.rerouted(env, seed) == ARRIVED
            assert progress(env).sum() == pytest.approx(1) and progress(env).min() >= 0
            length = env.route.route.length
            bench.depart(env, seed)
            rerouted += env.route.route.length != length
    assert rerouted


def test_a_rerouter_that_closes_a_road_is_followed(scripted, tmp_path):
    closed = '<rerouter id="r" edges="A0B0"><interval end="999"><closingReroute id="B0C0"/></interval></rerouter>'
    additional = written(tmp_path, "closed.xml", f"<additional>{closed}</additional>")
    env = scripted(car("A1A0 " + EAST), "-a", str(additional))
    assert bench.correct(env, 0) == ARRIVED
    x, y = env.trace.track.T
    assert y[x > 90].max() > 90  # it went round by the next street


def test_an_envs_step_may_hold_several_of_sumos(net):
    with bench.make(net, others=0, repeat=5) as env:
        for seed in range(2):
            assert bench.correct(env, seed) == ARRIVED
            assert bench.crash(env, seed) == (Outcome.COLLISION, "crashed")


def test_a_u_turn_within_one_step_is_on_route(scripted):
    for repeat in (6, 7, 8):
        assert bench.correct(scripted(car("A0B0 B0A0 A0A1"), repeat=repeat), 0) == ARRIVED


def test_a_trip_earns_nothing_until_it_departs_and_then_by_the_metre(scripted):
    env = scripted('<trip id="ego" depart="5" from="A0B0" to="C0D0" departPos="40" departSpeed="max"/>')
    assert bench.correct(env, 0) == ARRIVED
    assert not progress(env)[:6].any()
    metres = np.diff(env.trace.track[:, 0])[6:-1]
    assert progress(env)[6:-1] == pytest.approx(metres / env.route.route.length, abs=1e-4)


def test_a_trip_has_a_rerouting_device_and_can_still_take_a_wrong_turn(scripted):
    assert bench.wrong_turn(scripted('<trip id="ego" depart="0" from="A0B0" to="C0D0"/>'), 0)[0] == Outcome.OFF_ROUTE


@pytest.mark.parametrize("edges", ["A0B0 B0C0", "A0B0 B0B1 B1A1 A1A0 A0B0", "A0B0"])
def test_a_trip_that_ends_early_on_its_last_edge_is_complete(scripted, edges):
    env = scripted(car(edges, 'arrivalPos="20"'))
    assert bench.correct(env, 0) == ARRIVED and progress(env).sum() == pytest.approx(1)


@pytest.mark.parametrize("cheat", [("remove",), ("changeTarget", "A0B0"), ("moveTo", "C0D0_0", 70)])
def test_a_car_that_is_removed_stops_short_or_is_moved_to_the_end_has_not_reached_the_goal(scripted, cheat):
    env = scripted(car())
    bench.depart(env, 0)
    for _ in range(3):
        env.step(0)
    getattr(libsumo.vehicle, cheat[0])("ego", *cheat[1:])
    assert bench.finish(env)[0] != Outcome.GOAL
    assert progress(env).sum() < 0.4


@pytest.mark.parametrize("blocked", ["B0C0", "C0D0"])
def test_a_teleport_earns_nothing(scripted, blocked):
    stands = car(blocked, 'departPos="30"', f'<stop lane="{blocked}_0" endPos="35" duration="999"/>', "other")
    env = scripted(stands + car(), "--time-to-teleport=5")
    outcome, verdict = bench.correct(env, 0)
    assert verdict == "arrived" and outcome != Outcome.GOAL and progress(env).sum() < 0.85


@pytest.mark.parametrize("action", ["teleport", "remove", "warn"])
def test_being_hit_is_a_collision_whatever_sumo_does_about_it(scripted, action):
    env = scripted(
        SLOW + car(attributes='type="slow" departPos="50"') + car(name="other"), "--collision.action", action
    )
    bench.depart(env, 0)
    libsumo.vehicle.setSpeedMode("other", 0)
    libsumo.vehicle.setSpeed("other", 8)
    assert bench.finish(env) == (Outcome.COLLISION, "crashed")


def test_parking_beside_the_road_is_on_route(scripted, tmp_path):
    area = '<parkingArea id="p" lane="B0C0_0" startPos="20" endPos="40"><space x="130" y="-30"/></parkingArea>'
    additional = written(tmp_path, "parking.xml", f"<additional>{area}</additional>")
    env = scripted(car(inner='<stop parkingArea="p" duration="5"/>'), "-a", str(additional))
    assert bench.correct(env, 0) == ARRIVED


def test_overtaking_where_sumo_allows_it_is_on_route(scripted):
    trips = SLOW + car(attributes='type="slow" departPos="60"', name="other") + car()
    env = scripted(trips, grid="--grid.length=300", convert=["--opposites.guess"])
    bench.depart(env, 0)
    while libsumo.vehicle.getPosition("ego")[1] < 0:
        env.step(0)
    assert bench.finish(env) == ARRIVED


def test_a_bicycle_keeps_to_its_own_lanes(scripted):
    trips = '<vType id="bike" vClass="bicycle"/>' + car("A0B0 B0B1", 'type="bike"')
    assert bench.correct(scripted(trips, grid="-L 3 --bikelanes.guess"), 0) == ARRIVED


def test_the_state_has_the_heading_in_radians_from_east(scripted):
    env = scripted(car("A0A1 A1A2"), source=SumoSource(lambda env: "ego", lambda env: env.unwrapped.api))
    bench.depart(env, 0)
    assert env.simulator_state.yaw == pytest.approx(np.pi / 2)
    assert env.simulator_state.map_xy == pytest.approx(libsumo.vehicle.getPosition("ego"))


def test_bad_arguments_are_named(scripted):
    with pytest.raises(TypeError, match="vehicle must be an id"):
        SumoSource(0)
    with pytest.raises(TypeError, match="sumo must be traci"):
        SumoSource("ego", "libsumo")
    with pytest.raises(ValueError, match="vehicle is 'eg0', which SUMO has not loaded"):
        scripted(car(), source=copy.deepcopy(SumoSource("eg0", libsumo))).reset()
    with pytest.raises(TypeError, match="wrap each sub-env in RouteReward"):
        VectorRouteReward(gym.make_vec("CartPole-v1", 2), SumoSource("ego"))


def test_the_example_reaches_the_goal(tmp_path):
    assert "GOAL, progress 100%" in python(ROOT / "examples" / "sumo_route.py", cwd=tmp_path)


def test_a_car_that_is_moved_to_the_end_as_it_departs_has_not_reached_the_goal(scripted):
    env = scripted(car())
    bench.depart(env, 0)
    libsumo.vehicle.moveTo("ego", "C0D0_0", 70)
    assert bench.finish(env)[0] == Outcome.OFF_ROUTE


def test_a_nearer_destination_that_is_chosen_before_departure_is_not_the_goal(scripted):
    env = scripted(car(depart=3))
    env.reset()
    libsumo.vehicle.setRoute("ego", ["A0B0"])
    assert bench.finish(env)[0] != Outcome.GOAL
    assert progress(env).sum() == pytest.approx(0.3, abs=0.06)  # one of three equal streets
