"""Made-up cycles for traffic lights: the roads into a junction take turns, and opposite ones go together."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, interpolate, norm
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Light

_GREEN_S = (9.0, 15.0)  # short, so that an episode is mostly driving
_YELLOW_S = (3.0, 6.0)  # the least and the most
_NOTICE_S, _BRAKING_M_S2 = 1.0, 3.0  # yellow lasts until a driver who could not stop like this has crossed
_ALL_RED_S = 2.0
_INTO_JUNCTION_M = 12.0  # from a stop line to about the middle of its junction
_SAME_JUNCTION_M = 25.0  # between two such middles
_SAME_ROAD_COS = 0.94  # 20 degrees
_OPPOSITE_COS = -0.87  # 150 degrees


def with_cycles(rng: np.random.Generator, lights: Sequence[Light], lanes: Sequence[Lane]) -> list[Light]:
    """The lights, with a cycle for each that has none that repeats. Those that turn left give way on green."""
    lights = list(lights)
    blank = np.array([i for i, light in enumerate(lights) if not 0 < sum(s for s, _ in light.cycle) < math.inf], int)
    if not len(blank):
        return lights
    headings = np.array([heading_at(lights[i], lanes) for i in blank])
    middles = cKDTree(np.array([lights[i].stop for i in blank]) + _INTO_JUNCTION_M * headings)
    junction = clusters(middles, _SAME_JUNCTION_M)
    for number in range(junction.max() + 1):
        own = blank[junction == number].tolist()
        timed = _junction(rng, [lights[i] for i in own], headings[junction == number], lanes)
        for index, light in zip(own, timed, strict=True):
            lights[index] = light
    return lights


def clusters(points: cKDTree, metres: float) -> np.ndarray:
    """A number from 0 for each point, which those within so far of each other share."""
    a, b = points.query_pairs(metres, output_type="ndarray").T
    return connected_components(coo_array((np.ones(len(a)), (a, b)), shape=(points.n, points.n)), directed=False)[1]


def heading_at(light: Light, lanes: Sequence[Lane]) -> np.ndarray:
    """The direction in which cars cross a light's stop line."""
    centre = lanes[light.lane].centre
    along = arc_lengths(centre)
    even = interpolate(np.linspace(0, along[-1], int(along[-1]) + 2), along, centre)
    return directions(even)[norm(even - light.stop).argmin()]


def _junction(
    rng: np.random.Generator, lights: list[Light], headings: np.ndarray, lanes: Sequence[Lane]
) -> list[Light]:
    """One junction's lights, timed together."""
    phase = np.full(len(lights), -1)
    while (left := phase < 0).any():
        agree = headings @ headings[left.argmax()]
        together = (agree > _SAME_ROAD_COS) | (agree < _OPPOSITE_COS)
        together[left.argmax()] = True
        phase[left & together] = phase.max() + 1
    limit = np.fmax.reduce([0.0, *(lanes[light.lane].speed_limit for light in lights)])
    yellow = float(np.clip(np.ceil(_NOTICE_S + limit / (2 * _BRAKING_M_S2)), *_YELLOW_S))
    greens = rng.uniform(*_GREEN_S, max(phase.max() + 1, 2)).round()  # a road on its own takes turns with a crossing
    turns = greens + yellow + _ALL_RED_S
    period = float(turns.sum())
    begins = round(rng.uniform(0, period)) + np.cumsum(turns) - turns
    cycles = [[(green, "green"), (yellow, "yellow"), (period - green - yellow, "red")] for green in greens.tolist()]
    return [light._replace(cycle=cycles[i], offset=float(begins[i])) for light, i in zip(lights, phase, strict=True)]


def started_at(lights: Sequence[Light], time: float) -> list[Light]:
    """The lights of a recording that starts when their clock reads `time`."""
    return [light._replace(offset=(light.offset - time) % sum(s for s, _ in light.cycle)) for light in lights]
