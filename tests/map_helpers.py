"""Small map files, and driving on a route, for the tests of maps."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, along
from scipy.spatial import cKDTree

from routegym import reward
from routegym.reward import Outcome


def drive(route, track, step=1.0):
    """The outcome of driving a track, which goes on for 2 m past its end, and the metres driven until then."""
    track = along(track, step)
    heading = track[-1] - track[max(len(track) - 3, 0)]
    track = np.concatenate([track, track[-1:] + 2 * heading / np.linalg.norm(heading)])
    memory = reward.init(route, track[0])
    for count, xy in enumerate(track[1:], 1):
        memory, result = reward.step(route, memory, xy)
        if result.terminated:
            return Outcome(int(result.outcome)), count * step
    return Outcome.RUNNING, count * step


def reaches_goal(route, track, step=1.0):
    """Whether a track ends the episode with `GOAL`, and does so at its own end."""
    outcome, driven = drive(route, track, step)
    return outcome == Outcome.GOAL and driven > np.linalg.norm(np.diff(track, axis=0), axis=1).sum() - 3 - step


def on_route(route):
    """A route's lanes, in map coordinates."""
    return [line[:, :2] + route.paths.origin for line in route.paths.polylines(True)]


def distances(lines, points):
    """From each point to the closest of some polylines, to within 3 cm."""
    return cKDTree(np.concatenate([along(line, 0.05) for line in lines])).query(np.asarray(points)[:, :2])[0]


def written(folder, name, text):
    (folder / name).write_text(text, "utf-8")
    return folder / name


def xodr_lane(number, kind="driving", inner="", before=None, after=None, width=3.5):
    ends = {"predecessor": before, "successor": after}
    links = "".join(f'<{tag} id="{other}"/>' for tag, other in ends.items() if other is not None)
    size = f'<width sOffset="0" a="{width}" b="0" c="0" d="0"/>' if width else ""
    return number, f'<lane id="{number}" type="{kind}"><link>{links}</link>{size}{inner}</lane>'


def xodr_section(*lanes, s=0, attributes=""):
    sides = {"left": [text for number, text in lanes if number > 0], "right": [t for number, t in lanes if number < 0]}
    inner = "".join(f"<{side}>{''.join(texts)}</{side}>" for side, texts in sides.items() if texts)
    return f'<laneSection s="{s}" {attributes}><center><lane id="0" type="none"/></center>{inner}</laneSection>'


TWO_WAY = xodr_section(xodr_lane(1), xodr_lane(-1))


def xodr_road(name=1, lanes=TWO_WAY, shape="<line/>", length=100, at=(0, 0, 0), inner="", attributes=""):
    geometry = f'<geometry s="0" x="{at[0]}" y="{at[1]}" hdg="{at[2]}" length="{length}">{shape}</geometry>'
    return (
        f'<road id="{name}" length="{length}" {attributes}>{inner}<planView>{geometry}</planView>'
        f"<lanes>{lanes}</lanes></road>"
    )


def xodr(*parts):
    return f'<?xml version="1.0"?>\n<OpenDRIVE><header revMajor="1" revMinor="6"/>{"".join(parts)}</OpenDRIVE>'


SUMO_NET = """<?xml version="1.0"?>
<net version="1.20">
  <edge id=":J_0" function="internal"><lane id=":J_0_0" index="0" speed="9" shape="100,0 110,0"/></edge>
  <edge id=":J_w0" function="walkingarea"><lane id=":J_w0_0" index="0" speed="1" shape="100,-9 110,-9"/></edge>
  <edge id="in">
    <lane id="in_0" index="0" allow="pedestrian" speed="2" shape="0,-9 100,-9"/>
    <lane id="in_1" index="1" allow="bicycle" width="1.5" speed="5" shape="0,-5.5 100,-5.5"/>
    <lane id="in_2" index="2" allow="bus taxi" speed="11" shape="0,-3.2 100,-3.2"/>
    <lane id="in_3" index="3" disallow="pedestrian" speed="13.89" shape="0,0,2 100,0"/>
  </edge>
  <edge id="on"><lane id="on_0" index="0" speed="20" width="4" shape="110,0 200,0"/></edge>
  <edge id="up"><lane id="up_0" index="0" speed="8" shape="120,20 120,100"/></edge>
  <edge id="rail"><lane id="rail_0" index="0" allow="rail" speed="40" shape="0,50 100,50"/></edge>
  <tlLogic id="J" type="static" programID="0" offset="7">
    <phase duration="30" state="Gr"/><phase duration="3" state="yu"/><phase duration="0:01:00" state="rg"/>
  </tlLogic>
  <connection from="in" to="on" fromLane="3" toLane="0" via=":J_0_0" tl="J" linkIndex="0"/>
  <connection from="in" to="up" fromLane="3" toLane="0" tl="J" linkIndex="1"/>
  <connection from=":J_0" to="on" fromLane="0" toLane="0"/>
  <connection from="in" to=":J_w0" fromLane="0" toLane="0"/>
</net>"""
LANELET_NODES = [(0, 2), (50, 2), (100, 2), (0, -2), (50, -2), (100, -2), (92, 2), (88, -2)]


def lanelet_osm(first=(), second=()):
    """Two lanelets of 50 m in a row, in local coordinates. The second has a light and a sign, and its ways reversed."""

    def tags(pairs):
        return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in dict(pairs).items())

    def relation(name, members, pairs):
        listed = "".join(f'<member type="{kind}" ref="{ref}" role="{role}"/>' for kind, ref, role in members)
        return f'<relation id="{name}">{listed}{tags(pairs)}</relation>'

    text = "".join(
        f'<node id="{name}" lat="" lon="">{tags({"local_x": x, "local_y": y})}</node>'
        for name, (x, y) in enumerate(LANELET_NODES, 1)
    )
    for name, (a, b) in {11: (1, 2), 12: (5, 4), 13: (3, 2), 14: (6, 5), 15: (7, 8)}.items():
        text += f'<way id="{name}"><nd ref="{a}"/><nd ref="{b}"/></way>'
    lanelet, rule = {"type": "lanelet", "subtype": "road"}, {"type": "regulatory_element"}
    rules = [("relation", name, "regulatory_element") for name in (31, 32)]
    text += relation(21, [("way", 11, "left"), ("way", 12, "right")], lanelet | dict(first))
    text += relation(22, [("way", 13, "left"), ("way", 14, "right"), *rules], lanelet | dict(second))
    text += relation(31, [("way", 15, "ref_line")], rule | {"subtype": "traffic_light"})
    text += relation(32, [], rule | {"subtype": "speed_limit", "sign_type": "25 mph"})
    return f'<?xml version="1.0"?>\n<osm version="0.6">{text}</osm>'


def shared_map(name):
    file = ROOT.parent / "shared" / "data" / "maps" / name
    if not file.exists():
        pytest.skip("needs ../shared/data/maps")
    return file


def sumo_tool(name, *arguments):
    home = Path(pytest.importorskip("sumo").SUMO_HOME)
    subprocess.run(
        [home / "bin" / name, "--xml-validation=never", *map(str, arguments)], check=True, capture_output=True
    )


def generated_network(folder, *options, name="made.net.xml"):
    sumo_tool("netgenerate", *options, "--seed=1", "-o", folder / name)
    return folder / name
