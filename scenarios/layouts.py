"""Random road layouts for the generator."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import numpy as np

from routegym.geometry import arc_lengths, directions, norm, offset, smoothstep
from routegym.scenarios.lanes import Lane
from routegym.scenarios.phases import with_cycles
from routegym.scenarios.recording import Light
from routegym.scenarios.stopping import Stop
from routegym.scenarios.traffic import Way

_SIGN_STEP_M_S = 10 / 3.6  # limits are multiples of 10 km/h
_SLIP_ROAD_SIGN_STEPS = 2  # by which an exit's limit is below its motorway's
_LIT_SHARE = 0.6  # of T-junctions and crossroads


@dataclasses.dataclass
class Layout:
    """Lanes and their lights, the ways that traffic can take through them from edge to edge, and the SDC's own."""

    width: float
    speed: float = 10.0  # what traffic cruises at
    lanes: list[Lane] = dataclasses.field(default_factory=list)
    lights: list[Light] = dataclasses.field(default_factory=list)  # each at the end of its lane
    streams: list[Way] = dataclasses.field(default_factory=list)
    route: Way = dataclasses.field(init=False)
    manoeuvre: str = ""

    @property
    def limit(self) -> float:
        """The speed limit: the lowest that allows `speed`."""
        return math.ceil(self.speed / _SIGN_STEP_M_S) * _SIGN_STEP_M_S

    def lane(self, centre: np.ndarray, limit: float | None = None) -> int:
        self.lanes.append(Lane(centre, self.width / 2, [], speed_limit=limit or self.limit))
        return len(self.lanes) - 1

    def connect(self, before: int, after: int) -> int:
        """A new lane that curves from the end of one lane to the start of another."""
        a, b = self.lanes[before].centre[-2:], self.lanes[after].centre[:2]
        out, into = directions(a)[0], directions(b)[0]
        gap, turn = norm(b[0] - a[1]), np.arccos(np.clip(out @ into, -1, 1))
        handle = gap / (3 * np.cos(turn / 4) ** 2)  # which makes a symmetric curve a circular arc
        t = np.linspace(0, 1, int(gap) + 4)[:, None]
        p, q = a[1] + handle * out, b[0] - handle * into
        return self.lane((1 - t) ** 3 * a[1] + 3 * (1 - t) * t * ((1 - t) * p + t * q) + t**3 * b[0])

    def stream(self, *lanes: int) -> Way:
        """Chain lanes into a stream."""
        for before, after in itertools.pairwise(lanes):
            self.lanes[before] = self.lanes[before]._replace(successors=[*self.lanes[before].successors, after])
        centres = [self.lanes[i].centre for i in lanes]
        line, sizes = np.concat(centres), [len(centre) for centre in centres]
        limits = np.repeat([self.lanes[i].speed_limit for i in lanes], sizes)
        ends = dict(zip(lanes, itertools.accumulate(sizes), strict=True))
        stops = [Stop(arc_lengths(line[: ends[light.lane]])[-1], light) for light in self.lights if light.lane in ends]
        self.streams.append(Way(line, limits, sorted(stops, key=lambda stop: stop.arc)))
        return self.streams[-1]


def _curve(pieces: list[tuple[float, float]], start: np.ndarray | None = None, yaw: float = 0.0) -> np.ndarray:
    """A line with points a metre apart, from pieces of (length, curvature)."""
    curvature = np.concat([np.full(int(length), bend) for length, bend in pieces])
    heading = yaw + np.cumsum(curvature) - curvature / 2
    steps = np.column_stack([np.cos(heading), np.sin(heading)])
    return np.concat([[[0, 0]], np.cumsum(steps, axis=0)]) + (0 if start is None else start)


def _ray(angle: float, near: float, far: float) -> np.ndarray:
    return np.outer([near, far], [np.cos(angle), np.sin(angle)])


def bend(rng: np.random.Generator) -> Layout:
    """A winding road of one to three lanes, often with oncoming ones."""
    road = Layout(rng.uniform(3.3, 3.8), rng.uniform(9, 20))
    pieces, side = [(rng.uniform(30, 50), 0.0)], rng.choice([-1, 1])
    for _ in range(rng.integers(2, 4)):
        radius = rng.uniform(1, 3) * max(road.speed**2 / 6, 20)
        pieces += [(min(rng.uniform(0.5, 1.7) * radius, 60), side / radius), (rng.uniform(5, 20), 0)]
        side = -side
    middle = _curve([*pieces, (25, 0)])
    own = [road.stream(road.lane(offset(middle, -(i + 0.5) * road.width))) for i in range(rng.integers(1, 4))]
    for i in range(rng.integers(0, 3)):
        road.stream(road.lane(offset(middle, (i + 0.5) * road.width)[::-1]))
    road.route = own[rng.integers(len(own))]
    return road


def _junction(rng: np.random.Generator, quarters: list[int]) -> Layout:
    road, count = Layout(rng.uniform(3.3, 3.8), rng.uniform(8, 13)), int(rng.integers(1, 3))
    near = count * road.width + rng.uniform(5, 8)
    inward, outward = {}, {}
    for quarter in quarters:
        middle = _ray(quarter * np.pi / 2 + rng.uniform(-0.15, 0.15), near, near + rng.uniform(55, 75))
        inward[quarter] = [road.lane(offset(middle, (i + 0.5) * road.width)[::-1]) for i in range(count)]
        outward[quarter] = [road.lane(offset(middle, -(i + 0.5) * road.width)) for i in range(count)]
    if rng.random() < _LIT_SHARE:
        lights = [Light(lane, road.lanes[lane].centre[-1]) for lanes in inward.values() for lane in lanes]
        road.lights = with_cycles(rng, lights, road.lanes)
    choices = []
    for a in quarters:
        for turn, name, lanes in ((1, "right", [count - 1]), (2, "straight", range(count)), (3, "left", [0])):
            for i in lanes if (a + turn) % 4 in quarters else ():
                before, after = inward[a][i], outward[(a + turn) % 4][i]
                choices.append((name, road.stream(before, road.connect(before, after), after)))
    road.manoeuvre = str(rng.choice(["left", "straight", "right"]))
    ways = [way for name, way in choices if name == road.manoeuvre]
    road.route = ways[rng.integers(len(ways))]
    return road


def t_junction(rng: np.random.Generator) -> Layout:
    """Three arms, with every turn."""
    return _junction(rng, [0, 1, 2])


def crossroads(rng: np.random.Generator) -> Layout:
    """Four arms, with every turn."""
    return _junction(rng, [0, 1, 2, 3])


def roundabout(rng: np.random.Generator) -> Layout:
    """A ring with three or four arms."""
    road, radius, count = Layout(rng.uniform(3.6, 4.2), rng.uniform(8, 11)), rng.uniform(15, 22), rng.integers(3, 5)
    angles = (np.arange(count) + rng.uniform(-0.05, 0.05, count)) * 2 * np.pi / count
    mouth = 9 / radius  # the angle from an arm to where its entry and exit meet the ring

    def ring(begin: float, end: float) -> int:
        at = np.linspace(begin, end, int((end - begin) * radius) + 2)
        return road.lane(radius * np.column_stack([np.cos(at), np.sin(at)]))

    past = [ring(angle - mouth, angle + mouth) for angle in angles]
    onward = [ring(a + mouth, b - mouth) for a, b in zip(angles, [*angles[1:], angles[0] + 2 * np.pi], strict=True)]
    entries, exits = [], []
    for arm, angle in enumerate(angles):
        middle = _ray(angle, radius + 10, radius + rng.uniform(50, 65))
        inward, outward = road.lane(offset(middle, road.width / 2)[::-1]), road.lane(offset(middle, -road.width / 2))
        entries.append((inward, road.connect(inward, onward[arm])))
        exits.append((road.connect(onward[arm - 1], outward), outward))
    for arm in range(count):
        around = [onward[arm]]
        for passed in (arm + np.arange(1, count)) % count:
            road.stream(*entries[arm], *around, *exits[passed])
            around += [past[passed], onward[passed]]
    taken = rng.integers(count - 1)
    road.route, road.manoeuvre = road.streams[taken], f"exit-{taken + 1}"
    return road


def _motorway(rng: np.random.Generator, cuts: list[int]) -> tuple[Layout, np.ndarray, list[list[int]]]:
    """Two or three lanes, numbered from the right, each cut at the given arc lengths; and the right lane's line."""
    road = Layout(rng.uniform(3.5, 3.8), rng.uniform(15, 26))
    right = _curve([(cuts[-1], rng.uniform(-1, 1) / 900)])
    lanes = []
    for i in range(rng.integers(2, 4)):
        line = offset(right, i * road.width)
        lanes.append([road.lane(line[a : b + 1]) for a, b in zip([0, *cuts], cuts, strict=False)])
        road.stream(*lanes[-1])
    return road, right, lanes


def _ramp(rng: np.random.Generator, beside: np.ndarray, length: float, side: int) -> np.ndarray:
    """A line that carries on from the end of `beside` and curves away to one side."""
    dx, dy = beside[-1] - beside[-2]
    return _curve([(length, side / rng.uniform(70, 150))], beside[-1], np.arctan2(dy, dx))


def motorway_exit(rng: np.random.Generator) -> Layout:
    """A motorway with a slip road, which the route takes or passes."""
    fork = int(rng.uniform(100, 140))
    road, right, lanes = _motorway(rng, [fork, fork + 150])
    beside = offset(right, -road.width)[fork + 45 : fork + 60]
    slower = road.limit - _SLIP_ROAD_SIGN_STEPS * _SIGN_STEP_M_S
    ramp = road.lane(np.concat([beside[:-1], _ramp(rng, beside, 85, -1)]), slower)
    leave = road.stream(lanes[0][0], road.connect(lanes[0][0], ramp), ramp)
    road.manoeuvre = "take" if rng.random() < 0.7 else "pass"
    road.route = leave if road.manoeuvre == "take" else road.streams[rng.integers(len(lanes))]
    if road.manoeuvre == "take" and rng.random() < 0.5:  # start one lane over, and change in time
        share = smoothstep((arc_lengths(right[:fork]) - 35) / (fork - 40))
        line = np.concat([offset(right[:fork], road.width * (1 - share)), leave.line[fork:]])
        road.route = leave._replace(line=line)
    return road


def merge(rng: np.random.Generator) -> Layout:
    """A motorway that a slip road joins. The route comes from either."""
    join = int(rng.uniform(160, 190))
    road, right, lanes = _motorway(rng, [join, join + 90])
    beside = offset(right, -road.width)[75 : join - 45]
    ramp = road.lane(np.concat([_ramp(rng, beside[::-1], 70, 1)[::-1], beside[1:]]))
    enter = road.stream(ramp, road.connect(ramp, lanes[0][1]), lanes[0][1])
    road.manoeuvre = "join" if rng.random() < 0.7 else "main"
    road.route = enter if road.manoeuvre == "join" else road.streams[0]
    return road


def u_turn(rng: np.random.Generator) -> Layout:
    """A divided road with a gap in its median."""
    road, median = Layout(rng.uniform(3.3, 3.8), rng.uniform(8, 13)), rng.uniform(8, 14)
    back, on = -rng.uniform(60, 85), 60.0
    inner = []
    for i in range(rng.integers(1, 3)):
        y = median / 2 + (i + 0.5) * road.width
        for xs, side in (((back, 0, on), -y), ((on, 0, back), y)):
            inner.append([road.lane(np.array([(xs[j], side), (xs[j + 1], side)])) for j in (0, 1)])
            road.stream(*inner[-1])
    road.route = road.stream(inner[0][0], road.connect(inner[0][0], inner[1][1]), inner[1][1])
    return road


LAYOUTS: dict[str, Callable[[np.random.Generator], Layout]] = {
    "bend": bend,
    "t-junction": t_junction,
    "crossroads": crossroads,
    "roundabout": roundabout,
    "exit": motorway_exit,
    "merge": merge,
    "u-turn": u_turn,
}
