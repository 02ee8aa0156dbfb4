"""OpenDRIVE maps and routes on them, against CARLA's offline client."""

import heapq
import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ROOT, python
from map_helpers import distances, drive, generated_network, reaches_goal, shared_map, sumo_tool
from scipy.spatial import cKDTree

from routegym.reward import Outcome
from routegym.scenarios import load_map

carla = pytest.importorskip("carla")
FILES = ["Town01", "Town02", "curves_elevation", "e6mini-lht", "fabriksgatan_traffic_lights", "soderleden"]
ROUTES = "leaderboard_routes_training.xml"


def xyz(waypoint):
    location = waypoint.transform.location
    return np.array([location.x, -location.y, location.z])


def both_maps(file):
    return load_map(file), carla.Map(file.stem, file.read_text("utf-8"))


@pytest.fixture(scope="module", params=[*FILES, "netconvert"])
def maps(request, tmp_path_factory):
    if request.param != "netconvert":
        return both_maps(shared_map(f"{request.param}.xodr"))
    folder = tmp_path_factory.mktemp("converted")
    network = generated_network(folder, "--rand", "--rand.iterations=15", "-L", "2", "--no-turnarounds")
    sumo_tool("netconvert", "-s", network, "--opendrive-output", folder / "converted.xodr")
    return both_maps(folder / "converted.xodr")


def driving_lanes(town):
    return [lane for lane in town.lanes if lane.routable and not lane.reserved]


def test_lane_centres_and_heights_are_carlas(maps):
    town, theirs = maps
    points, lanes = np.array([xyz(waypoint) for waypoint in theirs.generate_waypoints(1.0)]), driving_lanes(town)
    assert distances([lane.centre for lane in lanes], points).max() < 0.1
    ours = np.concatenate([np.column_stack([lane.centre, lane.z]) for lane in lanes])
    assert cKDTree(points).query(ours)[0].max() < 1.5


def test_lanes_run_the_way_that_carlas_do(maps):
    town, theirs = maps
    for waypoint in theirs.generate_waypoints(10.0):
        yaw = -np.radians(waypoint.transform.rotation.yaw)
        assert len(town.graph.near(xyz(waypoint)[:2] - town.scene.origin, 1.1, yaw)[0])


def test_lanes_connect_as_carlas_do(maps):
    town, theirs = maps
    starts = {i: lane.centre[0] for i, lane in enumerate(town.lanes) if lane.routable and not lane.reserved}
    ours = [[*start, *starts[j]] for i, start in starts.items() for j in town.lanes[i].successors if j in starts]
    links = {(lane_of(a), lane_of(b)): [*xyz(a)[:2], *xyz(b)[:2]] for a, b in theirs.get_topology()}
    expected = [link for (before, after), link in links.items() if before != after]
    direct = 3 * (town.name == "soderleden")  # CARLA does not follow direct junctions
    assert len(ours) == len(expected) + direct
    assert all(np.linalg.norm(np.subtract(ours, link), axis=1).min() < 0.25 for link in expected)


def lane_of(waypoint):
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def shortest(start, goal):
    """The waypoints of the shortest way along CARLA's own lanes, a metre apart."""
    order, seen = itertools.count(), set()
    queue = [(0, next(order), [start])]
    while True:
        metres, _, way = heapq.heappop(queue)
        if np.linalg.norm(xyz(way[-1]) - xyz(goal)) < 0.8:
            return way
        for onward in way[-1].next(1.0):
            if (place := (*lane_of(onward), round(2 * onward.s))) not in seen:
                seen.add(place)
                heapq.heappush(queue, (metres + 1, next(order), [*way, onward]))


@pytest.fixture(scope="module")
def town01():
    return both_maps(shared_map("Town01.xodr"))


@pytest.mark.parametrize("number", range(10))
def test_a_leaderboard_route_is_reached_along_carlas_lanes_and_in_no_other_way(town01, number):
    town, theirs = town01
    listed = ElementTree.parse(shared_map(ROUTES)).findall("route[@town='Town01']")[number].findall("waypoint")
    locations = [carla.Location(*(float(point.get(axis)) for axis in "xyz")) for point in listed]
    points = np.array([(each.x, -each.y) for each in locations])
    route, way = town.route(points), [theirs.get_waypoint(locations[0])]
    for location in locations[1:]:
        way += shortest(way[-1], theirs.get_waypoint(location))[1:]
    track = np.array([xyz(waypoint)[:2] for waypoint in way])
    assert reaches_goal(route, track)
    assert drive(route, points)[0] == Outcome.OFF_ROUTE

    oncoming = [xyz(each.get_left_lane())[:2] for each in way[10:] if not each.is_junction]
    assert drive(route, [*track[:5], *oncoming])[0] == Outcome.OFF_ROUTE

    fork = next(i for i, each in enumerate(way) if len(each.next(1.0)) > 1)
    wrong = [next(each for each in way[fork].next(1.0) if each.road_id != way[fork + 1].road_id)]
    while len(wrong) < 40:
        wrong.append(wrong[-1].next(1.0)[0])
    outcome, driven = drive(route, [*track[: fork + 1], *(xyz(each)[:2] for each in wrong)])
    assert outcome == Outcome.OFF_ROUTE and fork < driven < fork + 25


def test_the_example_drives_every_route():
    printed = python(ROOT / "examples" / "carla_route.py", shared_map("Town01.xodr"), shared_map(ROUTES))
    assert printed.count("GOAL, progress 100%") == 10
