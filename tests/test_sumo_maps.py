"""SUMO networks and routes on them, against SUMO itself."""

from xml.etree import ElementTree

import numpy as np
import pytest
from map_helpers import generated_network, reaches_goal, sumo_tool, written

from routegym.scenarios import load_map

sumolib = pytest.importorskip("sumolib")
NETWORKS = {
    "grid": "--grid --grid.number=3 -L 2 --sidewalks.guess --bikelanes.guess",
    "spider": "--spider --spider.arm-number=5 --spider.circle-number=2 --lefthand",
    "random": "--rand --rand.iterations=30 -L 3 --random-lanenumber --turn-lanes=1",
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_lanes_for_cars_and_their_links_are_sumolibs(tmp_path, kind):
    file = generated_network(tmp_path, *NETWORKS[kind].split(), name="made.net.xml.gz")
    town, net = load_map(file), sumolib.net.readNet(str(file), withInternal=True)
    lanes = [lane for edge in net.getEdges() for lane in edge.getLanes() if lane.allows("passenger")]
    expected = {
        (tuple(lane.getShape()), lane.getSpeed(), tuple((net.getLane(via) if via else to).getShape()))
        for lane in lanes
        for via, to in ((link.getViaLaneID(), link.getToLane()) for link in lane.getOutgoing())
        if to.allows("passenger")
    }
    shapes = {i: tuple(map(tuple, lane.centre.tolist())) for i, lane in enumerate(town.lanes) if lane.routable}
    ours = {(shapes[i], town.lanes[i].speed_limit, shapes.get(j)) for i in shapes for j in town.lanes[i].successors}
    assert len(shapes) == len(lanes) and {link for link in ours if link[2]} == expected


@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize("kind", NETWORKS)
def test_sumos_own_drivers_reach_the_goal_from_a_point_on_each_edge(tmp_path, kind, internal):
    options = NETWORKS[kind].split()
    file = generated_network(tmp_path, *options)
    bare = file if internal else generated_network(tmp_path, *options, "--no-internal-links", name="bare.net.xml")
    town, edges = load_map(bare), sumolib.net.readNet(str(file)).getEdges()
    pairs = np.random.default_rng(0).permutation([edge.getID() for edge in edges])[:16].reshape(-1, 2)
    trips = "".join(f'<trip id="{i}" depart="{20 * i}" from="{a}" to="{b}"/>' for i, (a, b) in enumerate(pairs))
    routes = written(tmp_path, "trips.xml", f"<routes>{trips}</routes>")
    sumo_tool("sumo", "-n", file, "-r", routes, "--step-length=0.5", "--fcd-output", tmp_path / "fcd.xml")
    log = ElementTree.parse(tmp_path / "fcd.xml")
    for number in range(len(pairs)):
        states = log.findall(f".//vehicle[@id='{number}']")
        track = np.array([(float(state.get("x")), float(state.get("y"))) for state in states])
        on_edge = np.array([state.get("lane").rpartition("_")[0] for state in states])
        middles = [
            track[on_edge == name][(on_edge == name).sum() // 2] for name in dict.fromkeys(on_edge) if name[0] != ":"
        ]
        assert reaches_goal(town.route([track[0], *middles, track[-1]]), track, step=2)


def test_lights_show_what_sumo_does_at_each_second(tmp_path):
    options = "--grid --grid.number=1 --grid.attach-length=80 --tls.set=A0 --tls.quarter-offset=A0"
    file = generated_network(tmp_path, *options.split())
    event = '<additional><timedEvent type="SaveTLSStates" source="A0" dest="states.xml"/></additional>'
    sumo_tool("sumo", "-n", file, "-a", written(tmp_path, "save.xml", event), "--end=200")
    town, net = load_map(file), ElementTree.parse(file)
    states, links = ElementTree.parse(tmp_path / "states.xml").findall("tlsState"), net.findall("connection[@tl]")
    assert len(links) == len(town.lights) == 16 and town.lights[0].offset
    for link in links:
        shape = net.find(f"edge/lane[@id='{link.get('via')}']").get("shape")
        points = np.array([point.split(",") for point in shape.split()], float)
        (light,) = (each for each in town.lights if np.array_equal(town.lanes[each.lane].centre, points))
        ends = np.cumsum([seconds for seconds, _ in light.cycle])
        for state in states:
            phase = ends.searchsorted((float(state.get("time")) - light.offset + 0.99) % ends[-1], side="right")
            assert light.cycle[phase][1][0] == state.get("state")[int(link.get("linkIndex"))].lower()
