"""A Lanelet2 map and routes on it, against the lanelet2 library."""

import itertools

import numpy as np
import pytest
from helpers import along, length
from map_helpers import LANELET_NODES, distances, lanelet_osm, reaches_goal, shared_map, written
from scipy.spatial import cKDTree

from routegym.scenarios import load_map

lanelet2 = pytest.importorskip("lanelet2")
pytest.importorskip("pyproj")


def centre(lanelet):
    return np.array([(point.x, point.y) for point in lanelet.centerline])


@pytest.fixture(scope="module")
def maps():
    """Our map, the library's routing graph, and each lanelet in each direction that it lets a vehicle drive."""
    file, traffic = shared_map("mapping_example.osm"), lanelet2.traffic_rules
    theirs = lanelet2.io.load(str(file), lanelet2.projection.UtmProjector(lanelet2.io.Origin(49, 8.4)))
    rules = traffic.create(traffic.Locations.Germany, traffic.Participants.Vehicle)
    lanelets = sorted(theirs.laneletLayer, key=lambda lanelet: lanelet.id)
    passable = [each for lanelet in lanelets for each in (lanelet, lanelet.invert()) if rules.canPass(each)]
    return load_map(file), lanelet2.routing.RoutingGraph(theirs, rules), passable


def test_lanes_their_links_and_their_lights_are_the_librarys(maps):
    town, graph, passable = maps
    tree = cKDTree([lane.centre[[0, -1]].ravel() for lane in town.lanes])

    def ours(lanelet):
        distance, index = tree.query(centre(lanelet)[[0, -1]].ravel())
        assert distance < 0.01
        return index

    assert sorted(map(ours, passable)) == [i for i, lane in enumerate(town.lanes) if lane.routable]
    for lanelet in passable:
        onward = {i for i in town.lanes[ours(lanelet)].successors if town.lanes[i].routable}
        assert onward == set(map(ours, graph.following(lanelet)))
    gaps = np.concatenate([distances([town.lanes[ours(each)].centre], along(centre(each), 1)) for each in passable])
    assert np.quantile(gaps, 0.95) < 0.25
    assert {light.lane for light in town.lights} == {ours(each) for each in passable if each.trafficLights()}


def driven(path):
    """A track along a path that changes lane over the length of the lanelets that lie side by side."""
    groups = [[path[0]]]
    for before, lanelet in itertools.pairwise(path):
        if lanelet2.geometry.follows(before, lanelet):
            groups.append([])
        groups[-1].append(lanelet)
    share, pieces = np.linspace(0, 1, 31)[:, None], []
    for group in groups:
        first, last = (along(line, length(line) / 30)[:31] for line in (centre(group[0]), centre(group[-1])))
        pieces.append(first * (1 - share) + last * share)
    return np.concatenate(pieces), len(groups) < len(path)


def test_the_librarys_shortest_paths_reach_the_goal(maps):
    town, graph, passable = maps
    rng, changes, count = np.random.default_rng(0), 0, 0
    while count < 60:
        first, last = rng.choice(len(passable), 2, replace=False)
        path = list(graph.shortestPath(passable[first], passable[last]) or ())
        if len(path) < 4:
            continue
        track, changes_lane = driven(path)
        lines = [centre(lanelet) for lanelet in path]
        middles = [track[0], *(along(line, length(line) / 2)[1] for line in lines), track[-1]]
        assert reaches_goal(town.route([point for lanelet in path for point in lanelet.centerline]), track, step=2)
        assert reaches_goal(town.route(middles), track, step=2)
        changes, count = changes + changes_lane, count + 1
    assert changes > 20


@pytest.mark.parametrize("origin", [(49.0, 8.4), (0.0, 0.0), (-33.9, 151.2), (60.4, 5.3), (37.4, -120.0)])
def test_degrees_are_projected_as_the_librarys_utm_projector_does(tmp_path, origin):
    projector, text = lanelet2.projection.UtmProjector(lanelet2.io.Origin(*origin)), lanelet_osm()
    for node, (x, y) in enumerate(LANELET_NODES, 1):
        degrees = projector.reverse(lanelet2.core.BasicPoint3d(x - 60, y - 300, 0))
        text = text.replace(f'id="{node}" lat="" lon=""', f'id="{node}" lat="{degrees.lat}" lon="{degrees.lon}"')
    given = load_map(written(tmp_path, "given.osm", text), origin=origin)
    guessed = load_map(written(tmp_path, "guessed.osm", text.replace("local_", "other_")))
    for town in (given, guessed):
        assert town.lanes[0].centre == pytest.approx(np.array([[-60, -300], [-10, -300]]), abs=1e-3)
    with pytest.raises(ValueError, match="origin must be a latitude"):
        load_map(tmp_path / "given.osm", origin=(151.2, -33.9))
