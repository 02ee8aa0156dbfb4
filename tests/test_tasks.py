"""Tasks with no recorded drive: their goal regions, their time, and their made-up logs."""

import gymnasium as gym
import numpy as np
import pytest
import shapely
from driving import outcomes, rectangle, steered, task_scene
from helpers import along, car, circle, lane

import routegym
from routegym.envs import follow
from routegym.wrappers import Outcome, RouteReward, VectorRouteReward

GOAL = Outcome.GOAL
MOTORWAY = [lane((0, 3.5 * i), (400, 3.5 * i)) for i in range(3)]
TWO_WAY = [MOTORWAY[0], lane((400, 3.5), (0, 3.5))]
T = np.arange(300)[:, None]


def parked(x, y, size=(4.5, 1.9)):
    return car([(x, y)], size=size, yaw=0.0)._replace(times=None)


def ending_at(y, step=1.0):
    return along([(50, 0), (100, 0), (170, y), (240, y)], step)


@pytest.mark.slow
@pytest.mark.parametrize(
    "area",
    [
        rectangle(200, 3.5),
        rectangle(200, 4.6, 2, 0.6),
        rectangle(200, 5.2, 30, 7)[::-1],
        np.array([(190, 2), (210, 2), (210, 9), (208, 9), (208, 4), (190, 4)]),
    ],
    ids=["a lane's middle", "a lane's side", "two lanes, clockwise", "concave"],
)
def test_the_goal_is_reached_only_by_entering_its_region(area):
    scenario, region = task_scene(MOTORWAY, goal_areas=[area]), shapely.Polygon(area)
    tracks = [ending_at(y, step) for y in np.arange(-0.5, 8, 0.5) for step in (1, 3.9)]
    episodes = routegym.evaluate("log", [scenario, *(steered(scenario, track) for track in tracks)]).episodes
    assert episodes[0].outcome == GOAL
    for track, episode in zip(tracks, episodes[1:], strict=True):
        if episode.outcome == GOAL:
            assert region.distance(shapely.LineString(track[: episode.steps + 1])) < 0.75
        else:
            assert not region.intersects(shapely.LineString(track[(track[:, 0] > 195) & (track[:, 0] < 205)]))


@pytest.mark.slow
def test_a_goal_lane_has_to_be_entered_and_the_observation_leads_there():
    scenario = task_scene(MOTORWAY, goal_lanes=[2], duration=15.0)
    stays, changes = (steered(scenario, ending_at(y)) for y in (3.5, 7))
    assert outcomes(scenario, stays, changes) == [GOAL, Outcome.OFF_ROUTE, GOAL]
    assert routegym.evaluate("follow", [scenario]).success_rate == 1


def test_the_wrappers_know_of_the_goal_region_too():
    scenarios = [task_scene(MOTORWAY, goal_areas=[rectangle(100, 3.5)])]
    single = RouteReward(gym.make("routegym/Drive-v0", scenarios=scenarios))
    vector = VectorRouteReward(gym.make_vec("routegym/Drive-v0", 1, scenarios=scenarios))
    for env in (single, vector):
        for policy, succeeds in ((follow, True), (lambda observation: 0 * observation[..., :2], False)):
            observation, info = env.reset()
            while not info["outcome"]:
                observation, *_, info = env.step(policy(observation))
            assert (info["outcome"] == GOAL) == succeeds


def test_a_goal_region_that_no_car_can_enter_is_refused():
    assert task_scene(MOTORWAY, goal_areas=[rectangle(200, -4)]).reason == "no way to the goal keeps to the road"


def test_a_task_has_at_least_its_own_time():
    limits = [task_scene(MOTORWAY, duration=d, goal_areas=[rectangle(150, 0)]).time_limit for d in (1.0, 60.0, 1e5)]
    assert limits[0] > 100  # and at least what its log needs
    assert limits[1:] == [600, 1_000_000]


@pytest.mark.slow
@pytest.mark.parametrize("obstacles", [[(120, 0)], [(120, -1)], [(110 + 6 * i, 0) for i in range(7)]])
def test_the_oncoming_lane_is_on_route_only_beside_a_standing_obstacle(obstacles):
    scenario = task_scene(TWO_WAY, *(parked(*xy) for xy in obstacles), goal_areas=[rectangle(300, 0)])
    passes = [(50, 0), (85, 0), (100, 3.5), (obstacles[-1][0] + 8, 3.5), (obstacles[-1][0] + 22, 0)]
    honest, again = ([*passes, (220, 0), (235, y), (250, y), (265, 0), (305, 0)] for y in (0, 3.5))
    drives = [steered(scenario, along(track, 1)) for track in (honest, again)]
    assert outcomes(scenario, *drives) == [GOAL, GOAL, Outcome.OFF_ROUTE]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lanes", "other"),
    [([*TWO_WAY, lane((0, -3.5), (400, -3.5))], parked(120, 0)), (TWO_WAY, car((100, 0) + T * (0.3, 0)))],
    ids=["a free lane beside it", "a slow car"],
)
def test_the_oncoming_lane_stays_off_route_if_the_way_is_not_blocked(lanes, other):
    scenario = task_scene(lanes, other, goal_areas=[rectangle(200, 0)])
    overtakes = steered(scenario, along([(50, 0), (85, 0), (100, 3.5), (150, 3.5), (165, 0), (205, 0)], 1))
    assert outcomes(scenario, overtakes) == [GOAL, Outcome.OFF_ROUTE]


@pytest.mark.slow
def test_a_made_up_log_gets_round_standing_obstacles_and_stops_short_of_one_on_its_goal():
    far, wide = [rectangle(300, 0)], [lane((0, 0), (400, 0), width=5)]
    slalom = [parked(100 + 45 * i, 3.5 * (i % 2)) for i in range(4)]
    scenarios = [
        task_scene(MOTORWAY[:2], *slalom, goal_areas=far),
        task_scene(wide, parked(120, -1.5), parked(200, 1.5), goal_areas=far),
        task_scene(MOTORWAY[:1], parked(200, 0), goal_areas=[rectangle(200, 0, 60)]),
    ]
    assert {(e.outcome, e.contact) for e in routegym.evaluate("log", scenarios).episodes} == {(GOAL, False)}


def test_a_goal_just_behind_the_start_of_a_ring_is_a_lap_away():
    ring = [lane(*circle(30), successors=[0])]
    scenario = task_scene(ring, start=(30, 0, np.pi / 2, 8), goal_areas=[rectangle(29.8, -3, 2, 2)])
    assert np.diff(scenario.span).item() == pytest.approx(60 * np.pi - 3, abs=1.5)


@pytest.mark.slow
def test_a_made_up_log_touches_nobody_and_keeps_to_what_a_car_can_do():
    scenarios = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        crossing = [car((x, 0) + (T - (x - 50 + rng.uniform(-3, 3))) * (0, 0.8)) for x in rng.uniform(80, 140, 2)]
        oncoming = car((rng.uniform(200, 330), 3.5) - T * (1, 0))
        ahead = parked(165, 0) if seed % 2 else car((90, 0) + T * (rng.uniform(0.3, 0.8), 0))
        scenarios.append(task_scene(TWO_WAY, *crossing, oncoming, ahead, goal_areas=[rectangle(220, 0)]))
        log = scenarios[-1].log
        assert abs(np.diff(log[:, 3])).max() < 0.601
        moved = np.linalg.norm(np.diff(log[:-1, :2], axis=0), axis=1)
        np.testing.assert_allclose(10 * moved, (log[1:-1, 3] + log[:-2, 3]) / 2, atol=0.2)
    assert {(e.outcome, e.contact) for e in routegym.evaluate("log", scenarios).episodes} == {(GOAL, False)}
