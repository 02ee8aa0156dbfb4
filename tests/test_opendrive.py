"""The OpenDRIVE reader, on roads whose shape is known."""

import numpy as np
import pytest
from map_helpers import TWO_WAY, distances, written, xodr, xodr_lane, xodr_road, xodr_section
from scipy.special import fresnel

from routegym.scenarios import load_map

ON_THE_LINE = '<laneOffset s="0" a="1.75" b="0" c="0" d="0"/>' + xodr_section(xodr_lane(-1))
U = np.linspace(0, 1, 200)
PARABOLA = np.column_stack([50 * U, 25 * U**2])
PARABOLA_M = 25 * (np.sqrt(2) + np.arcsinh(1))
CLOTHOID = np.column_stack(fresnel(U)[::-1]) * 60


@pytest.fixture
def town(tmp_path):
    return lambda *parts: load_map(written(tmp_path, "Town.xodr", xodr(*parts)))


def ends(lane):
    return lane.centre[[0, -1]].round(3).tolist()


def links(town):
    """Each link, as the start of one lane and the end of the next."""
    return sorted((ends(lane)[0], ends(town.lanes[i])[1]) for lane in town.lanes for i in lane.successors)


@pytest.mark.parametrize(
    ("shape", "length", "expected"),
    [
        ("<line/>", 50, np.column_stack([50 * U, 0 * U])),
        ('<arc curvature="-0.05"/>', 60, 20 * np.column_stack([np.sin(3 * U), np.cos(3 * U) - 1])),
        ('<arc curvature="0"/>', 50, np.column_stack([50 * U, 0 * U])),
        (f'<spiral curvStart="0" curvEnd="{np.pi / 60}"/>', 60, CLOTHOID),
        ('<spiral curvStart="0.05" curvEnd="0.05"/>', 60, 20 * np.column_stack([np.sin(3 * U), 1 - np.cos(3 * U)])),
        ('<poly3 a="0" b="0" c="0.01" d="0"/>', PARABOLA_M, PARABOLA),
        ('<paramPoly3 bU="50" cV="25" pRange="normalized"/>', PARABOLA_M, PARABOLA),
        (f'<paramPoly3 bU="{50 / PARABOLA_M}" cV="{25 / PARABOLA_M**2}" pRange="arcLength"/>', PARABOLA_M, PARABOLA),
    ],
)
def test_every_kind_of_geometry_has_its_shape(town, shape, length, expected):
    (lane,) = town(xodr_road(lanes=ON_THE_LINE, shape=shape, length=length, at=(700, -30, np.pi / 2))).lanes
    expected = expected[:, ::-1] * [-1, 1] + [700, -30]
    assert distances([lane.centre], expected).max() < 0.03
    assert lane.centre[[0, -1]] == pytest.approx(expected[[0, -1]], abs=0.01)


def test_widths_borders_offsets_and_heights_add_up(town):
    widening = xodr_lane(-1, inner='<width sOffset="50" a="3.5" b="0.02" c="0" d="0"/>')
    lanes = '<laneOffset s="0" a="1" b="0.01" c="0" d="0"/>' + xodr_section(xodr_lane(-2, width=3), widening)
    hill = '<elevationProfile><elevation s="0" a="2" b="0" c="0.001" d="0"/></elevationProfile>'
    inner, outer = town(xodr_road(lanes=lanes, inner=hill)).lanes
    assert ends(inner) == [[0, -0.75], [100, -0.25]] and ends(outer) == [[0, -4], [100, -4]]
    assert inner.half_width[[0, -1]] == pytest.approx([1.75, 2.25]) and outer.z[[0, -1]] == pytest.approx([2, 12])

    bordered = [xodr_lane(n, inner=f'<border sOffset="0" a="{t}"/>', width=0) for n, t in ((-1, -3), (-2, -7))]
    assert [ends(lane)[0] for lane in town(xodr_road(lanes=xodr_section(*bordered))).lanes] == [[0, -1.5], [0, -5]]

    banked = '<lateralProfile><superelevation s="0" a="0.3"/></lateralProfile>'
    left, _ = town(xodr_road(inner=banked)).lanes
    assert (left.centre[0, 1], left.z[0]) == pytest.approx((1.75 * np.cos(0.3), 1.75 * np.sin(0.3)))


@pytest.mark.parametrize(("rule", "y"), [("", -1.75), ('rule="RHT"', -1.75), ('rule="LHT"', 1.75)])
def test_traffic_keeps_to_its_side(town, rule, y):
    lanes = town(xodr_road(attributes=rule)).lanes
    assert sorted(map(ends, lanes)) == [[[0, y], [100, y]], [[100, -y], [0, -y]]]


def test_lanes_whose_ids_contradict_their_side_are_refused(town):
    with pytest.raises(ValueError, match=r"Town\.xodr.*<left>.*lefthand-left"):
        town(xodr_road(lanes=xodr_section(xodr_lane(-1)).replace("right>", "left>")))


def test_lane_types_are_route_reserved_road_or_none(town):
    buses = '<access sOffset="0" rule="allow" restriction="bus"/>'
    lanes = [xodr_lane(-1, "median"), xodr_lane(-2, "onRamp"), xodr_lane(-3, inner=buses), xodr_lane(-4, "parking")]
    lanes += [xodr_lane(-5, "shoulder", width=0.3), xodr_lane(-6, "biking"), xodr_lane(-7, "sidewalk")]
    found = town(xodr_road(lanes=xodr_section(*lanes))).lanes
    assert [(lane.routable, lane.reserved) for lane in found] == [(1, 0), (1, 1), (1, 1), (0, 0), (0, 0)]
    assert found[0].centre[0, 1] == -5.25
    both_ways = town(xodr_road(lanes=xodr_section(xodr_lane(-1, "bidirectional")))).lanes
    assert [ends(lane)[0] for lane in both_ways] == [[0, -1.75], [100, -1.75]]


def test_sections_link_by_id_and_may_have_one_side(town):
    first = xodr_section(xodr_lane(1), xodr_lane(-1, after=-2))
    second = xodr_section(xodr_lane(-1, "median", width=0.5), xodr_lane(-2), s=40, attributes='singleSide="true"')
    found = town(xodr_road(lanes=first + second))
    assert [[100, 1.75], [0, 1.75]] in map(ends, found.lanes)
    assert links(found) == [([0, -1.75], [100, -2.25])]


def link(tag, kind, name, more=""):
    return f'<link><{tag} elementType="{kind}" elementId="{name}" {more}/></link>'


@pytest.mark.parametrize("contact", ['contactPoint="end"', ""])
def test_roads_that_meet_head_on_link_both_ways(town, contact):
    lanes = xodr_section(xodr_lane(1, after=-1), xodr_lane(-1, after=1))
    found = town(xodr_road(1, lanes, inner=link("successor", "road", 2, contact)), xodr_road(2, at=(200, 0, np.pi)))
    assert links(found) == [([0, -1.75], [200, -1.75]), ([200, 1.75], [0, 1.75])]


@pytest.mark.parametrize(("kind", "onward"), [("default", "connectingRoad"), ("direct", "linkedRoad")])
def test_junctions_link_the_lanes_that_they_list(town, kind, onward):
    pairs = '<laneLink from="-1" to="-1"/><laneLink from="1" to="1"/>'
    connection = f'<connection incomingRoad="1" {onward}="2" contactPoint="start">{pairs}</connection>'
    roads = xodr_road(1, inner=link("successor", "junction", 9)), xodr_road(2, at=(100, 0, 0))
    found = town(*roads, xodr_road(3, at=(100, 0, 0.1)), f'<junction id="9" type="{kind}">{connection}</junction>')
    assert links(found) == [([0, -1.75], [200, -1.75]), ([200, 1.75], [0, 1.75])]


def test_a_virtual_junction_leaves_a_road_partway(town):
    lanes, start = xodr_section(xodr_lane(-1, before=-1)), link("predecessor", "road", 1, 'elementS="40"')
    side = xodr_road(2, lanes, '<arc curvature="-0.1"/>', 5 * np.pi, (40, 0, 0), start)
    expected = [([0, -1.75], [48.25, -10]), ([0, -1.75], [100, -1.75]), ([100, 1.75], [0, 1.75])]
    assert links(town(xodr_road(1), side)) == expected


def test_limits_hold_from_where_they_are_given(town):
    kinds = '<type s="0"><speed max="36" unit="km/h"/></type><type s="80"><speed max="no limit"/></type>'
    sign = '<signals><signal s="20" type="274" value="18" unit="km/h" orientation="-" dynamic="no"/></signals>'
    lanes = xodr_section(xodr_lane(1), xodr_lane(-1, inner='<speed sOffset="50" max="25" unit="mph"/>'))
    found = town(xodr_road(lanes=lanes, inner=kinds + sign))
    limits = {tuple(ends(lane)[0]): lane.speed_limit for lane in found.lanes}
    assert [limits[x, -1.75] for x in (0, 20, 50, 80)] == pytest.approx([10, 10, 11.176, 11.176])
    assert [limits[x, 1.75] for x in (100, 80, 20)] == pytest.approx([np.nan, 10, 5], nan_ok=True)
    assert found.route([(1, -1.75), (99, -1.75)]).length == pytest.approx(98)


def test_lights_bind_the_lanes_that_they_face_or_name(town):
    light = '<signal id="{}" s="90" dynamic="yes" type="{}" orientation="+"/>'
    signals = light.format(5, 1000001) + light.format(6, 1000001) + light.format(7, 1000002).replace("90", "95")
    named = '<signalReference id="5" s="10" orientation="+"><validity fromLane="1" toLane="1"/></signalReference>'
    found = town(
        xodr_road(1, TWO_WAY, inner=f"<signals>{signals}</signals>"),
        xodr_road(2, at=(0, 50, 0), inner=f"<signals>{named}</signals>"),
    )
    assert [light.stop.round(3).tolist() for light in found.lights] == [[90, -1.75], [10, 51.75]]
    assert [ends(found.lanes[light.lane])[0] for light in found.lights] == [[0, -1.75], [100, 51.75]]
    assert found.name == found.scene.place == "Town"
