"""Each kind of driver gets what it deserves."""

import numpy as np
import pytest
from helpers import Puppet, Run, along, circle, eight, length, where

from routegym import Paths, SimulatorState
from routegym.metrics import ProgressionMetric
from routegym.wrappers import Outcome, RouteReward, Waypoints

STRAIGHT = np.array([(0, 0), (200, 0)], float)
OPEN = {
    "straight": STRAIGHT,
    "corner": np.array([(0, 0), (100, 0), (100, 100)], float),
    "zigzag": np.array([(0, 0), (100, 0), (100, 50), (200, 50), (200, 150)], float),
    "arc": circle(80, 0.6),
}
CLOSED = {
    "lap": circle(60),
    "square": np.array([(0, 0), (80, 0), (80, 80), (-20, 80), (-20, 0), (0, 0)], float),
    "three laps": circle(40, 3, 1000),
    "three short laps": circle(14, 3, 500),
    "eight": eight(80),
    "eight from a tip": np.roll(eight(80)[:-1], 150, axis=0)[[*range(599), 0]],
}
open_routes = pytest.mark.parametrize("route", OPEN.values(), ids=OPEN)
closed_routes = pytest.mark.parametrize("route", CLOSED.values(), ids=CLOSED)


def assert_drove_it_all(run):
    assert (run.outcome, run.progress, run.terminated, run.truncated) == (Outcome.GOAL, 1.0, True, False)
    assert run.total == pytest.approx(2.0)
    assert run.infos[-1]["is_success"]


@open_routes
@pytest.mark.parametrize("step", [0.1, 30])
@pytest.mark.parametrize("spacing", [0.01, 0.1, 50])
def test_following_the_route_earns_it_all_at_any_speed_and_spacing(route, step, spacing):
    route = along(route, spacing)
    assert_drove_it_all(Run(route, along(route, step)))


@pytest.mark.parametrize("step", [0.1, 1, 8])
@pytest.mark.parametrize("side", [1, -1])
def test_driving_inside_a_right_angle_is_on_route(step, side):
    track = along([(0, 3), (97, 3), (97, 100)], step)
    assert_drove_it_all(Run(OPEN["corner"] * [1, side], track * [1, side]))


@pytest.mark.parametrize("route", [*OPEN.values(), CLOSED["lap"], CLOSED["square"]])
def test_overshooting_the_goal_earns_the_same_and_no_more(route):
    heading = (route[-1] - route[-2]) / np.linalg.norm(route[-1] - route[-2])
    assert_drove_it_all(Run(route, [*along(route, 1)[:-4], route[-1] + 25 * heading]))


def test_passing_wide_of_the_goal_is_off_route():
    assert Run(STRAIGHT, [*along(STRAIGHT, 10)[:-1], (225, 30)]).outcome == Outcome.OFF_ROUTE


@pytest.mark.parametrize("turns", [0.05, 0.5, 1, 2])
@pytest.mark.parametrize("changes", [1, 2, 7])
def test_changing_between_parallel_lanes_earns_it_all(turns, changes):
    radius = 50 / min(turns, 1)
    lanes = [circle(radius + 4 * i, turns, 800) for i in range(4)]
    weave = radius + 6 - 6 * np.cos(np.linspace(0, changes * np.pi, 800))
    assert_drove_it_all(Run(lanes, circle(1, turns, 800) * weave[:, None]))


@closed_routes
@pytest.mark.parametrize("step", [0.5, 30])
@pytest.mark.parametrize("behind", [0, 2])
def test_laps_are_paid_evenly_with_no_early_goal(route, step, behind):
    track = along(route, step)
    track[0] = along(route[::-1], 1)[behind]
    run = Run(route, track)
    assert_drove_it_all(run)
    assert len(run.paid) >= (length(route) - behind - 1) / step - 1  # the lap ends where the car began
    assert run.paid[0] == pytest.approx((behind + step) / length(route), rel=1e-3)
    np.testing.assert_allclose(run.paid[1:-1], step / length(route), rtol=1e-3)


@closed_routes
def test_a_dense_log_is_followed_to_find_the_start_and_the_goal(route):
    twice, log = np.concatenate([route, route]), along(np.concatenate([route, route]), 1)
    log = log[20 : int(1.5 * length(route))]
    paths = Paths.from_polylines([twice])
    env = RouteReward(Puppet(log[0]), lambda env: SimulatorState.from_positions(where(env), log, paths))
    env.reset()
    progress = [env.step(xy)[4]["route_progress"] for xy in log[1:-2]]
    np.testing.assert_allclose(progress, np.arange(1, len(log) - 2) / (len(log) - 1), atol=1e-6)


@pytest.mark.parametrize("route", [*OPEN.values(), *CLOSED.values()])
def test_map_coordinates_change_nothing(route):
    near, far = (Run(route + shift, along(route, 0.7) + shift) for shift in (0, 5e6))
    assert_drove_it_all(far)
    np.testing.assert_allclose(far.rewards, near.rewards, atol=1e-8)


@open_routes
@pytest.mark.parametrize("habit", ["parks", "circles", "weaves", "shuttles"])
def test_each_metre_is_paid_once(route, habit):
    line, t = along(route, 0.5), np.arange(400)
    loop, farthest = {
        "parks": (line[[60] * 400], 30),
        "circles": (line[60] + circle(3, 10), 33),
        "weaves": (line[60] + np.outer(3 * np.sin(t), (line[61] - line[59])[::-1] * [1, -1]), 30),
        "shuttles": (line[60 + abs((t + 40) % 80 - 40)], 50),
    }[habit]
    run = Run(route, [*line[:60], *loop])
    assert run.outcome == Outcome.RUNNING
    assert run.total == pytest.approx(farthest / length(route), abs=1e-3)


@pytest.mark.parametrize("before_bend", [10, 25, 80])
@pytest.mark.parametrize("spacing", [0.5, 1000])
@pytest.mark.parametrize("terminate", [True, False])
def test_creeping_across_a_hairpin_does_not_pay(before_bend, spacing, terminate):
    corners = np.array([(0, 0), (100, 0), (100, 4), (0, 4)], float)
    route = np.concatenate([along(corners[i : i + 2], spacing) for i in range(3)])
    x = 100 - before_bend
    run = Run(route, along([(0, 0), (x, 0), (x, 4), (-3, 4)], 0.1), terminate_off_route=terminate)
    assert run.outcome != Outcome.GOAL
    assert run.progress == pytest.approx(x / 204)


@pytest.mark.parametrize("route", [[(0, 0), (50, 0), (0, 0)], [(0, 0), (50, 0), (50, 30), (50, 0), (100, 0)]])
@pytest.mark.parametrize("step", [0.7, 3])
def test_a_route_that_retraces_itself_can_be_driven(route, step):
    assert_drove_it_all(Run(route, along(route, step)))


def test_a_path_that_leads_away_from_the_goal_is_no_way_to_it():
    paths = Paths.from_polylines([STRAIGHT, [(200, 4), (0, 4)]])
    env = RouteReward(Puppet(), lambda env: SimulatorState.from_positions(where(env), STRAIGHT, paths))
    env.reset()
    assert env.step((2, 4))[1:3] == (pytest.approx(0.01), False)


@pytest.mark.parametrize("degrees", [10, 45, 90, -90])
def test_the_wrong_branch_ends_off_route(degrees):
    branch = [(0, 0), (50, 0), (50 + 100 * np.cos(np.radians(degrees)), 100 * np.sin(np.radians(degrees)))]
    run = Run(STRAIGHT, along(branch, 0.5), off_route=[branch])
    assert (run.outcome, run.rewards[-1], run.terminated) == (Outcome.OFF_ROUTE, -1, True)
    assert 2 < run.infos[-1]["off_route_distance"] <= 2.5


@pytest.mark.parametrize("route", [STRAIGHT, CLOSED["lap"], CLOSED["square"], CLOSED["three laps"]])
def test_backing_off_the_start_ends_off_route(route):
    back = along(route[::-1], 0.5)[:21] if route is not STRAIGHT else along([(0, 0), (-10, 0)], 0.5)
    run = Run(route, back)
    assert (run.outcome, run.total) == (Outcome.OFF_ROUTE, -1)


@pytest.mark.parametrize("route", [*OPEN.values(), CLOSED["lap"]])
@pytest.mark.parametrize(("skipped", "outcome"), [(0.05, Outcome.GOAL), (0.3, Outcome.OFF_ROUTE)])
def test_a_part_that_is_skipped_is_never_paid(route, skipped, outcome):
    line = along(route, length(route) / 400)
    back = 100 + int(400 * skipped)
    detour = [line[100] + 500, line[back] + 500]
    run = Run(route, [*line[:101], *detour, *line[back:100:-1], *line[101:]], terminate_off_route=False)
    assert run.outcome == outcome
    assert run.progress == pytest.approx(1 - skipped, abs=0.01)
    assert run.total == pytest.approx(run.progress + (1 if outcome == Outcome.GOAL else -1))


def test_a_car_that_strays_on_its_last_lap_rejoins_that_lap():
    line = along(CLOSED["three laps"], 1)
    run = Run(CLOSED["three laps"], [*line[:600], (0, 0), *line[630:]], terminate_off_route=False)
    assert run.outcome == Outcome.GOAL
    assert run.progress == pytest.approx(1 - 31 / length(line), abs=1e-3)


@pytest.mark.parametrize("distance", [6, 40])
def test_parking_off_route_costs_its_distance_once(distance):
    run = Run(STRAIGHT, [(0, 0), *[(0, distance)] * 1000], terminate_off_route=False)
    assert (run.outcome, run.total) == (Outcome.RUNNING, pytest.approx(-0.01 * distance))


@open_routes
def test_the_wrapped_envs_own_endings_cost_and_earn_nothing(route):
    ended, timed_out = (Run(route, along(route, 1), env={key: 10}) for key in ("ends_at", "limit"))
    assert (ended.outcome, ended.terminated, ended.truncated) == (Outcome.ENV_ENDED, True, False)
    assert (timed_out.outcome, timed_out.terminated, timed_out.truncated) == (Outcome.TIME_LIMIT, False, True)
    assert ended.total == timed_out.total == pytest.approx(10 / length(route))


@pytest.mark.parametrize(
    ("collided", "off_road", "y", "outcome"),
    [
        (1, 1, 50, "COLLISION"),
        (0, 1, 50, "OFF_ROAD"),
        (0, 0, 50, "OFF_ROUTE"),
        (1, 0, 0, "COLLISION"),
        (0, 0, 0, "GOAL"),
    ],
)
def test_the_gravest_ending_counts_and_every_failure_costs_the_same(collided, off_road, y, outcome):
    source = {"collided": lambda _: collided, "off_road": lambda _: off_road}
    run = Run(STRAIGHT, [(0, 0), (200, y)], env={"ends_at": 1, "limit": 1}, source=source)
    assert (run.outcome.name, run.total) == (outcome, 2 if outcome == "GOAL" else -1)


@pytest.mark.parametrize("seed", range(8))
def test_progress_is_the_running_maximum_of_the_metric(seed):
    rng = np.random.default_rng(seed)
    route = np.cumsum(rng.uniform((15, -8), (30, 8), (12, 2)), axis=0)
    line = along(route, 0.5)
    track = line[np.clip(np.cumsum(rng.integers(-6, 9, 200)), 0, len(line) - 20)] + rng.uniform(-2, 2, (200, 2))
    run = Run(route, [route[0], *track])
    state = SimulatorState.from_positions(track, route[[0, -1]], Paths.from_polylines([route]))
    expected = np.maximum.accumulate(ProgressionMetric().compute(state).value)
    np.testing.assert_allclose([info["route_progress"] for info in run.infos], expected, atol=1e-9)


def test_weights_scale_the_terms_but_not_the_progress():
    run = Run(STRAIGHT, along(STRAIGHT, 50), progress_weight=10, goal_bonus=3, env_reward_weight=0.5)
    assert run.infos[-1]["reward_terms"] == {"progress": 2.5, "goal": 3, "failure": 0, "off_route": 0, "env": 3.5}
    assert (run.rewards[-1], run.progress) == (9, 1)


def test_info_keeps_the_envs_own_and_holds_only_plain_values():
    info = Run(STRAIGHT, [(0, 0), (1, 0)]).infos[0]
    assert {type(value) for value in info.pop("reward_terms").values()} == {float}
    kinds = {"own": int, "route_progress": float, "off_route_distance": float, "is_success": bool, "outcome": int}
    assert {key: type(value) for key, value in info.items()} == kinds


@pytest.mark.parametrize(
    "route",
    [
        [(0, 0), (100, 0), (200, 0)],
        [[0, 0, 5], [200, 0, 9]],
        np.array([(0, 0), (200, 0)], np.uint8),
        [(0, 0), (0, 0), (80, 0), (80, 0), (200, 0), (200, 0)],
        [[(0, 0), (200, 0)]],
        [(-300, 0), (200, 0)],
        lambda env: STRAIGHT,
    ],
)
def test_routes_as_people_bring_them_give_the_clean_result(route):
    np.testing.assert_allclose(Run(route, along(STRAIGHT, 20)).rewards, [0.1] * 9 + [1.1])


@pytest.mark.parametrize(("side_lane", "leave_at"), [([(0, 4), (60, 4)], 60), ([(100, 4), (200, 4)], 200)])
def test_a_short_side_lane_is_worth_only_its_length(side_lane, leave_at):
    begin = side_lane[0][0]
    run = Run([STRAIGHT, side_lane], along([(0, 0), (begin + 1, 0), (begin + 1, 4), (leave_at - 5, 4)], 1))
    assert (run.outcome, run.progress) == (Outcome.RUNNING, pytest.approx((leave_at - 5) / 200, abs=1e-3))


@pytest.mark.parametrize(
    ("route", "track", "message"),
    [
        ([], [(0, 0)], "route is empty"),
        ([(1, 1)], [(0, 0)], "only one point"),
        ([(1, 1), (1, 1)], [(0, 0)], "only one point"),
        ([(0, 0), (np.nan, 0)], [(0, 0)], "route is not finite"),
        ([0, 1, 2], [(0, 0)], "route must have shape"),
        ([{"x": 0, "y": 0}], [(0, 0)], "sequence of"),
        ([STRAIGHT, [(200, 4), (0, 4)]], [(0, 0)], r"route\[1\] does not run alongside"),
        ([circle(40), circle(44)[::-1]], [(40, 0)], "same direction"),
        ([STRAIGHT, [(200, 0), (300, 0)]], [(0, 0)], "join the pieces"),
        (STRAIGHT, [(-500, 0)], "starts off route, 500.0 m"),
        (STRAIGHT, [(199.5, 0)], "already at the goal"),
        (STRAIGHT, [(np.nan, 0)], "position is not finite"),
        (STRAIGHT, [(0, 0), (np.inf, 0)], "position is not finite"),
    ],
)
def test_what_cannot_be_driven_is_named(route, track, message):
    with pytest.raises(ValueError, match=message):
        Run(route, track)


@pytest.mark.parametrize(
    "settings",
    [
        {"goal_bonnus": 1},
        {"failure_penalty": -1},
        {"max_distance": 0},
        {"goal_tolerance": np.nan},
        {"terminate_off_route": "no"},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        RouteReward(Puppet(), Waypoints(STRAIGHT, where), **settings)


def test_an_unknown_env_is_pointed_to_waypoints():
    with pytest.raises(ValueError, match="Waypoints"):
        RouteReward(Puppet()).reset()
