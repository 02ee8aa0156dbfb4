"""Each measure of `evaluate`, on motions that are worked out by hand."""

import dataclasses
import math

import numpy as np
import pytest
import shapely
from helpers import box
from scipy import stats

import routegym
from routegym.envs import NearbyUsers, Pose, intervals
from routegym.envs.comfort import Comfort
from routegym.envs.readings import time_to_collision
from routegym.scenarios import Lane, Light, Recording, Track, build
from routegym.wrappers import Outcome

SIZE = (4.0, 2.0)


def moving(name, xy, velocity, yaw=0.0):
    """A road user that keeps its velocity for 10 s."""
    times = np.arange(101) / 10
    return Track(name, times, xy + times[:, None] * velocity, np.full(101, yaw), np.tile(velocity, (101, 1)), SIZE)


def street(*others, limit=np.nan, light=None):
    """The log drives from x = 0 to 100 at 10 m/s, so the time limit is 14.6 s. The goal counts from x = 99."""
    tracks = [moving("sdc", (0, 0), (10, 0)), *others]
    lanes = [Lane([(-60, 0), (260, 0)], 8.0, speed_limit=limit)]
    lights = [Light(0, (60, 0), light)] if light else []
    return build(Recording("street", lanes=lanes, tracks=tracks, tasks=[0], lights=lights))[0]


def scripted(scenario, speed, y=0.0):
    """The scenario with a log that has this speed, or these speeds, along the street."""
    speed = np.resize(speed, 147) if np.ndim(speed) == 0 else np.pad(speed, (0, 147 - len(speed)), "edge")
    x = np.append(0, np.cumsum(speed[1:] + speed[:-1]) / 20)
    log = np.column_stack([x - scenario.origin[0], y + 0 * x - scenario.origin[1], 0 * x, speed])
    return dataclasses.replace(scenario, log=log.astype(np.float32))


CROWD = [moving(f"parked {i}", (3.0 * i, 6 * (-1) ** i), (0, 0)) for i in range(40)]
CASES = {
    "alone": scripted(street(), 10),
    "standing": scripted(street(), 0),
    "a little way": scripted(street(), 1.3),
    "half way": scripted(street(), 50 / 14.6),
    "gaining": scripted(street(moving("ahead", (34, 0), (8, 0))), 10),
    "gaining in a crowd": scripted(street(*CROWD, moving("ahead", (74, 0), (4, 0))), 10),
    "tailgating": scripted(street(moving("ahead", (25, 0), (8, 0))), 10),
    "crashing": scripted(street(moving("parked", (60.5, 0), (0, 0))), 10),
    "passed": scripted(street(moving("oncoming", (90, 2.1), (-10, 0), np.pi), moving("behind", (-40, 0), (12, 0))), 10),
    "braking hard": scripted(street(), [20] * 20 + list(np.arange(20, 9.9, -0.5))),
    "braking gently": scripted(street(), [20] * 20 + list(np.arange(20, 9.9, -0.25))),
    "at the limit": scripted(street(limit=10), 10),
    "speeding": scripted(street(limit=10), 11),
    "speeding for a while": scripted(street(limit=10), [12] * 21 + list(np.arange(11.9, 8.95, -0.1))),
    "racing": scripted(street(limit=10), 40),
    "green": scripted(street(light=[(9, "green"), (9, "red")]), 20),
    "red": scripted(street(light=[(4, "red"), (20, "green")]), 20),
    "astray": scripted(street(), 10, y=np.interp(np.arange(147), [20, 50, 55, 85], [0, 5.2, 5.2, 0])),
}


@pytest.fixture(scope="module")
def driven():
    result = routegym.evaluate("log", list(CASES.values()), terminate_off_route=False, traffic="replay")
    return dict(zip(CASES, result.episodes, strict=True))


def test_a_faultless_drive_scores_one(driven):
    assert driven["alone"][4:] == (Outcome.GOAL, False, 0, 0, math.inf, True, 0, 0, 1)


@pytest.mark.parametrize(("case", "gap", "closing"), [("gaining", 30, 2), ("gaining in a crowd", 70, 6)])
def test_time_to_collision_is_the_gap_over_the_closing_speed(driven, case, gap, closing):
    episode = driven[case]
    assert episode.min_time_to_collision == pytest.approx(gap / closing - episode.steps / 10, abs=1e-3)
    assert episode.driving_score == 1


def test_the_next_lane_and_those_behind_have_no_time_to_collision(driven):
    assert driven["passed"].min_time_to_collision == math.inf


def test_each_fault_costs_its_share_of_the_score(driven):
    scores = {case: driven[case].driving_score for case in ("tailgating", "braking hard", "braking gently", "half way")}
    expected = {"tailgating": 11 / 16, "braking hard": 14 / 16, "braking gently": 1, "half way": 13.5 / 16}
    assert scores == pytest.approx(expected, abs=1e-4)


def test_nothing_is_scored_by_standing_by_ending_early_or_by_straying_where_that_ends_nothing(driven):
    assert [driven[case].driving_score for case in ("standing", "a little way", "crashing", "astray")] == [0] * 4
    assert driven["a little way"].route_progress == pytest.approx(0.19, abs=0.001)
    assert (driven["crashing"].contact, driven["crashing"].min_time_to_collision) == (True, 0)
    assert (driven["astray"].outcome, driven["astray"].failed) == (Outcome.GOAL, True)


def test_speeding_is_the_mean_excess_over_the_episode(driven):
    assert (driven["at the limit"].speeding, driven["at the limit"].driving_score) == (0, 1)
    assert (driven["speeding"].speeding, driven["speeding"].driving_score) == pytest.approx((1, 1 - 4 / 16 / 2.23))
    assert (driven["racing"].speeding, driven["racing"].driving_score) == (30, 12 / 16)
    episode = driven["speeding for a while"]  # 20 steps at 2 m/s over, 20 that fall to the limit, and then under it
    assert episode.speeding == pytest.approx((20 * 2 + 19) / episode.steps)


def test_a_red_light_takes_the_score_though_the_episode_goes_on(driven):
    assert (driven["green"].red_lights, driven["green"].driving_score) == (0, 1)
    assert (driven["red"].red_lights, driven["red"].driving_score, driven["red"].outcome) == (1, 0, Outcome.GOAL)


@pytest.mark.slow
def test_a_car_of_ones_own_is_measured_by_how_it_moves():
    def slide(pose, action):  # at 8 m/s, facing sideways, and with a pose that says that it stands
        return Pose(pose.x + 0.8, pose.y, 0 * pose.yaw + np.pi / 2, 0 * pose.speed)

    scenario = street(moving("parked", (120, 0), (0, 0)))
    (episode,) = routegym.evaluate("random", scenario, dynamics=slide).episodes
    gaps = [min(step, 100) - 0.8 * step for step in range(1, 125)]  # the log stops after 100 steps
    assert episode.steps == 124
    assert (episode.mean_log_distance, episode.final_log_distance) == pytest.approx((np.mean(gaps), 0.8), abs=1e-3)
    assert episode.min_time_to_collision == pytest.approx((120 - 2 - 1 - 99.2) / 8, abs=1e-3)
    assert not episode.comfortable


def test_time_to_collision_is_when_shapelys_boxes_first_meet():
    rng, count = np.random.default_rng(0), 150
    xy, yaw = rng.uniform((5, -9), (20, 9), (count, 2)), rng.uniform(-3, 3, count)
    velocity, size = rng.uniform(-4, 4, (count, 2)), rng.uniform(0.5, 5, (count, 2))
    heading = np.column_stack([np.cos(yaw), np.sin(yaw)])
    fields = xy, yaw, heading, velocity, size, 0 * yaw, 0 * yaw, np.ones(count, bool)
    users = NearbyUsers(*(field[:, None] for field in fields))
    found = np.asarray(time_to_collision(np.tile(SIZE, (count, 1)), (np.full(count, 8.0), np.zeros(count)), users))
    assert 20 < np.isfinite(found).sum() < count - 20

    def has_met(i, time):
        ends = [box(xy[i] + t * (velocity[i] - (8, 0)), yaw[i], size[i]) for t in (0, time)]
        return shapely.union_all(ends).convex_hull.intersects(box((0, 0), 0, SIZE))

    for i, time in enumerate(found.tolist()):
        if not has_met(i, 0):
            assert not has_met(i, min(time - 1e-3, 99))
            assert time == math.inf or has_met(i, time + 1e-3)


def is_comfortable(speed, along, yaw_rate, seconds=3.0):
    """For an acceleration and a yaw rate that are functions of time. The env has just had a violent ride."""
    time = (np.arange(round(10 * seconds)) + 0.5) / 10
    speeds = speed + np.append(0, np.cumsum(along(time) + 0 * time)) / 10
    yaws = np.angle(np.exp(1j * (3 + np.append(0, np.cumsum(yaw_rate(time) + 0 * time)) / 10)))
    comfort = Comfort(1)
    for step in range(20):
        comfort.add(*np.array([[step], [step**2], [0], [step]], float))
    for step, (speed, yaw) in enumerate(zip(speeds, yaws, strict=True)):
        comfort.add(*np.array([[step], [speed * np.cos(yaw)], [speed * np.sin(yaw)], [yaw]]))
    return comfort.of(0, len(time))


RIDES = {  # each at `k` times its bound
    "forward": lambda k: is_comfortable(5, lambda t: 2.40 * k, lambda t: 0),
    "braking": lambda k: is_comfortable(20, lambda t: -4.05 * k, lambda t: 0),
    "across": lambda k: is_comfortable(10, lambda t: 0, lambda t: 0.489 * k),
    "yaw rate": lambda k: is_comfortable(2, lambda t: 0, lambda t: -0.95 * k),
    "jerk along": lambda k: is_comfortable(20, lambda t: 2.3 - 4.13 * k * t, lambda t: 0, 1.5),
    "jerk in all": lambda k: is_comfortable(20, lambda t: 0, lambda t: 8.37 / 20 * k * (t - 0.75), 1.5),
    "yaw acceleration": lambda k: is_comfortable(1, lambda t: 0, lambda t: 1.93 * k * (t - 0.5), 1.0),
    "one step": lambda k: is_comfortable(5, lambda t: 2.40 * k, lambda t: 0, 0.1),
    "two steps": lambda k: is_comfortable(5, lambda t: 4.13 * k * t, lambda t: 0, 0.2),
}


@pytest.mark.parametrize("ride", RIDES)
def test_comfort_ends_at_each_bound(ride):
    assert RIDES[ride](0.98)
    assert not RIDES[ride](1.02)


def test_one_steps_jolt_is_smoothed_away_and_an_early_fault_is_remembered():
    assert is_comfortable(10, lambda t: -6 * (abs(t - 1.05) < 0.01), lambda t: 0)
    assert not is_comfortable(10, lambda t: 3 * (t < 0.5), lambda t: 0, seconds=8)


def test_means_carry_students_interval_and_medians_the_sign_tests():
    values = np.random.default_rng(0).uniform(5, 9, 30)
    assert intervals.mean(values) == pytest.approx((values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()))
    sign_test = stats.quantile_test(values).confidence_interval()
    assert intervals.median(values) == pytest.approx((np.median(values), *sign_test))
    assert intervals.mean([3.0]) == intervals.median([3.0]) == (3, 0, math.inf)


@pytest.mark.parametrize(("count", "failing"), [(1, 0.3), (14, 0.05), (14, 0.5), (300, 0.1)])
def test_the_scores_interval_covers_the_truth_however_rare_failures_are(count, failing):
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.8, 1, (1000, count)) * (rng.random((1000, count)) > failing)
    _, low, high = np.array([intervals.mean_score(sample) for sample in scores]).T
    truth = 0.9 * (1 - failing)
    assert ((low <= truth) & (truth <= high)).mean() >= 0.935
    assert (high - low).mean() < 2 / math.sqrt(count)
