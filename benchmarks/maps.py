"""How long maps take to load and to route on, in CPU time, and how close OpenDRIVE lanes are to CARLA's.

python benchmarks/maps.py FILE...     # the comparison needs the carla package
"""

import importlib.util
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from timing import table

from routegym.geometry import arc_lengths, interpolate
from routegym.scenarios import load_map

ROUTE_M, POINT_SPACING_M = 1000.0, 50.0


def cpu_seconds(work, arguments):
    """The median time of `work` on each of `arguments`."""
    samples = []
    for argument in arguments:
        began = time.process_time()
        work(argument)
        samples.append(time.process_time() - began)
    return statistics.median(samples)


def spaced(line, metres):
    arc = arc_lengths(line)
    return interpolate(np.append(np.arange(0, arc[-1], metres), arc[-1]), arc, line)


def sparse_routes(town, count=9):
    """Points along the longest of some drives that go straight on."""
    graph = town.graph
    starts = np.random.default_rng(0).choice(np.flatnonzero(graph.routable & ~graph.reserved), 5 * count)
    drives = sorted(([start, *graph.walk(start, ROUTE_M)] for start in starts), key=len)[-count:]
    return [spaced(graph.xy[nodes] + town.scene.origin, POINT_SPACING_M) for nodes in drives]


def from_carla(town, file):
    """The farthest that a lane centre of CARLA's is from ours."""
    if file.suffix != ".xodr" or importlib.util.find_spec("carla") is None:
        return ""
    import carla

    waypoints = carla.Map(town.name, file.read_text("utf-8")).generate_waypoints(1.0)
    theirs = [(each.transform.location.x, -each.transform.location.y) for each in waypoints]
    ours = np.concat([spaced(lane.centre, 0.02) for lane in town.lanes if lane.routable])
    return f"{cKDTree(ours).query(theirs)[0].max():.2f} m"


def row(file):
    town = load_map(file)
    kilometres = sum(arc_lengths(lane.centre)[-1] for lane in town.lanes) / 1000
    load, route = cpu_seconds(load_map, [file] * 3), cpu_seconds(town.route, sparse_routes(town))
    return file.name, f"{kilometres:.1f} km", f"{load:.2f} s", f"{1000 * route:.0f} ms", from_carla(town, file)


if __name__ == "__main__":
    table(["map", "lanes", "load", "route", "farthest from CARLA"], [row(Path(name)) for name in sys.argv[1:]])
