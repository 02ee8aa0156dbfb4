"""Lidar, road edges and many road users, against Shapely."""

import json
from xml.etree import ElementTree

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from helpers import along, box, circle

from routegym.envs import Pose, Simulator, observations
from routegym.scenarios import Lane, Recording, Track, build, load


def sensors(context):
    edges, any_order = context.road_edges(30), context.road_users(40, ordered=False)
    return {
        "lidar": observations.lidar(context),
        "edges": observations.road_edges(context),
        "closest": edges.xy,
        "start": edges.start,
        "end": edges.end,
        "valid": edges.valid,
        "in order": jnp.where(context.road_users(30).valid, context.road_users(30).id, -1),
        "any order": jnp.where(any_order.valid, any_order.id, -1),
    }


def sensed(scenarios, count, seed=0):
    """What `sensors` gives at random steps of the logs, with the scenario, the pose and the step of each."""
    rng = np.random.default_rng(seed)
    index = rng.integers(len(scenarios), size=count)
    steps = np.array([rng.integers(len(scenarios[i].log)) for i in index])
    poses = np.array([scenarios[i].log[step] for i, step in zip(index, steps, strict=True)])
    simulator = Simulator(scenarios, observe=sensors)
    state = simulator.reset(index)[0]
    ended = state._replace(
        pose=Pose(*poses.T), timestep=jnp.asarray(steps), outcome=state.outcome + 1
    )  # so it only looks
    seen = jax.device_get(simulator.step(ended, np.zeros((count, 2)))[1].observation)
    for env, (i, pose, step) in enumerate(zip(index, poses.astype(float), steps, strict=True)):
        yield {name: array[env] for name, array in seen.items()}, scenarios[i], pose, step


def boxes(scenario, step):
    others = scenario.others(step)
    return np.array([box(*other) for other in zip(others.xy, others.yaw, others.size, strict=True)], object)


def cast(pose, obstacles):
    angles = pose[2] + np.arange(32) * np.pi / 16
    ends = pose[:2] + 40 * np.column_stack([np.cos(angles), np.sin(angles)])
    hits = shapely.intersection(shapely.linestrings([(pose[:2], end) for end in ends]), shapely.union_all(obstacles))
    return np.nan_to_num(shapely.distance(hits, shapely.Point(pose[:2])), nan=40)


def errors(scenarios, roads, count):
    """How far the rays, and the nearest edges, are from those of each scene's road as a polygon."""
    rays, edges = [], []
    for seen, scenario, pose, step in sensed(scenarios, count):
        boundary = shapely.transform(roads[scenario.scene].boundary, lambda xy, at=scenario.origin: xy - at)
        rays += abs(40 * seen["lidar"] - cast(pose, [boundary, *boxes(scenario, step)])).tolist()
        distances = np.linalg.norm(seen["closest"][seen["valid"]], axis=1)
        edges.append(abs(distances[0] - boundary.distance(shapely.Point(pose[:2]))))
        assert (np.diff(distances) > -2e-3 * distances[1:] - 1e-4).all()
        np.testing.assert_allclose(50 * seen["edges"][:, :2], seen["closest"][:16], atol=1e-3)
    return np.array(rays), np.array(edges)


@pytest.mark.slow
def test_on_argoverse_maps_they_meet_the_outline_of_the_drivable_area(av2):
    scenarios, roads = [], {}
    for file in av2.glob("*/*.json"):
        scenarios += load(file.parent, "recorded")
        areas = json.loads(file.read_text())["drivable_areas"].values()
        polygons = [shapely.Polygon([(p["x"], p["y"]) for p in area["area_boundary"]]) for area in areas]
        roads[scenarios[-1].scene] = shapely.union_all(polygons)
    rays, edges = errors(scenarios, roads, 60)
    assert edges.max() < 0.1
    assert np.mean(rays < 0.25) > 0.97  # the rest graze an edge


@pytest.mark.slow
def test_on_commonroad_maps_they_meet_the_outline_of_the_lanelets(commonroad):
    scenarios, roads = [], {}
    for name in ("DEU_Lohmar-13_1_T-1", "ARG_Carcarana-4_5_T-1", "ITA_Empoli-2_5_T-1", "ZAM_Tjunction-1_42_T-1"):
        scenarios += load(commonroad / f"{name}.xml", "recorded")
        polygons = []
        for lanelet in ElementTree.parse(commonroad / f"{name}.xml").findall("lanelet"):
            left, right = (
                [(float(p[0].text), float(p[1].text)) for p in side.findall("point")] for side in lanelet[:2]
            )
            polygons.append(shapely.make_valid(shapely.Polygon(left + right[::-1])).buffer(0.15))
        roads[scenarios[-1].scene] = shapely.union_all(polygons).buffer(-0.15)
    rays, edges = errors(scenarios, roads, 60)
    assert np.quantile(edges, 0.95) < 0.2
    assert np.median(rays) < 0.1
    assert np.mean(rays < 0.5) > 0.9


@pytest.mark.slow
def test_in_a_crowd_on_a_ring_they_are_those_of_a_search_of_everything():
    rng, times = np.random.default_rng(0), np.arange(151) / 10
    crowd = [
        Track(str(i), None, xy, rng.uniform(-3, 3), size=(2, 1)) for i, xy in enumerate(rng.normal(0, 45, (150, 2)))
    ]
    drive = Track("sdc", times, along(circle(30), 1)[:151])
    scenarios = build(Recording("ring", lanes=[Lane(circle(30), 4, [0])], tracks=[drive, *crowd], tasks=[0]))
    for seen, scenario, pose, step in sensed(scenarios, 20):
        others, car = boxes(scenario, step), box(pose[:2], pose[2], np.array(scenario.size))
        gaps = np.where(shapely.intersects(others, car), 0, shapely.distance(others, shapely.Point(pose[:2])))
        np.testing.assert_allclose(gaps[seen["in order"] - 1], np.sort(gaps)[:30], rtol=1e-3)
        np.testing.assert_allclose(np.sort(gaps[seen["any order"] - 1]), np.sort(gaps)[:40], rtol=1e-3)

        turn = np.array([[np.cos(pose[2]), np.sin(pose[2])], [-np.sin(pose[2]), np.cos(pose[2])]])
        start, end = (seen[name] @ turn + pose[:2] + scenario.origin for name in ("start", "end"))
        radius, anticlockwise = np.linalg.norm(start, axis=1), start[:, 0] * end[:, 1] > start[:, 1] * end[:, 0]
        np.testing.assert_allclose(radius, np.where(anticlockwise, 34, 26), atol=0.2)  # the road is on the left
        rims = [shapely.Point(-scenario.origin).buffer(r, quad_segs=64).boundary for r in (26, 34)]
        assert np.quantile(abs(40 * seen["lidar"] - cast(pose, [*rims, *others])), 0.85) < 0.5


@pytest.mark.slow
def test_in_a_jam_the_nearest_road_users_include_those_who_are_held_up():
    wanted = {"5 in order": (5, True), "30 in order": (30, True), "12": (12, False), "150": (150, False)}

    def observe(context):
        found = {name: context.road_users(k, ordered) for name, (k, ordered) in wanted.items()}
        return {name: jnp.where(users.valid, users.id, -1) for name, users in found.items()}

    def street(cars_in_lane):
        starts = [(-14 * row, 4 * lane) for row in range(cars_in_lane) for lane in range(8)]
        tracks = [Track(f"{x}, {y}", [0, 12], [(x, y), (x + 120, y)]) for x, y in starts]
        lanes = [Lane([(-200, 4 * lane), (200, 4 * lane)]) for lane in range(8)]
        return build(Recording("street", lanes=lanes, tracks=tracks, tasks=[0]))

    rng, count = np.random.default_rng(0), 203  # so that the cores' shares are uneven
    envs = gym.make_vec("routegym/RouteDrive-v0", count, scenarios=[*street(3), *street(11)], observe=observe)
    envs.reset(seed=0)
    braking = np.column_stack([rng.uniform(-0.5, 0, count), np.zeros(count)])
    for _ in range(60):
        seen, *_ = envs.step(braking)
    assert (envs.unwrapped.episodes.batch.delays().lag > 5).sum(axis=1).max() > 3
    for env, state in enumerate(envs.call("simulator_state")):
        others = state.others
        outlines = [box(*other) for other in zip(others.xy, others.yaw, others.size, strict=True)]
        gaps = dict(zip(others.id.tolist(), shapely.distance(outlines, shapely.Point(state.xy)), strict=True))
        in_range = np.sort([gap for gap in gaps.values() if gap < 79.5])
        for name, (k, ordered) in wanted.items():
            found = [gaps[user] for user in seen[name][env].tolist() if user >= 0]
            found = found if ordered else sorted(found)
            np.testing.assert_allclose(found[: len(in_range)], in_range[:k], rtol=4e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("x", "z"), [(10, 8), (38, 5), (38, -5)])
def test_a_bridge_neither_opens_the_road_below_nor_blocks_it(x, z):
    lanes = [Lane([(-100, 0, 0), (100, 0, 0)]), Lane([(x, -100, z), (x, 100, z)])]
    drive = Track("sdc", np.arange(21) / 10, along([(0, 0), (20, 0)], 1))
    for seen, *_ in sensed(build(Recording("bridge", lanes=lanes, tracks=[drive])), 8):
        sideways = abs(np.sin(np.arange(32) * np.pi / 16))
        np.testing.assert_allclose(40 * seen["lidar"], np.minimum(1.75 / (sideways + 1e-9), 40), rtol=0.02)
