"""Made-up traffic: a logged drive, and cars that get in its way. All keep to the speed limits and the lights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import boxes_overlap, norm, to_frame
from routegym.scenarios import stopping
from routegym.scenarios.builder import time_limit
from routegym.scenarios.lanes import quick_tree
from routegym.scenarios.motion import Drive
from routegym.scenarios.recording import Track
from routegym.scenarios.scenario import CAR_SIZE_M, STEP_S
from routegym.scenarios.stopping import Place, Stop

_CLEARANCE_M = np.array([3.0, 0.6])  # added to each car's length and width when traffic is checked for crashes
_STREAMS = 6
_CANDIDATES = 12  # cars tried for each scenario; those that would hit an earlier one are left out
_SPREAD_S = 5.0  # before and after the log, within which they get to its way
_CLOCK_S = 3600.0  # a drive sets off at any time up to this, which is many cycles of any light
_COMFORT_M_S2 = 3.0  # the braking with which the car can stop at the first stop line
_HEADWAY_S = (0.7, 1.4)  # between cars that follow each other, on top of the distance at which they stand
_LEADER_M = (9.0, 13.0)  # from centre to centre, when standing
_QUEUE_M = 8.5  # the same, in a queue
_QUEUE_CARS = 3
_LEADER_SHARE = 0.95
_LEADER_SHARE_AT_LIGHTS = 0.6  # as a car that waits at red ahead would do the SDC's looking for it
_LEADER_SLOWS_M = (45.0, 80.0)  # along the route
_LEADER_STOP_SHARE = 0.8  # the others only slow down
_LEADER_WAIT_S = (1.5, 4.0)
_IN_THE_WAY_M, _NEAR_M = 2.5, 20.0
_BLOCK_STEPS = 16


class Way(NamedTuple):
    """A line that a car can take, and its rules."""

    line: np.ndarray  # (n, 2)
    limits: np.ndarray  # (n,): the speed limit at each point
    stops: Sequence[Stop] = ()  # in order


class Traffic(NamedTuple):
    """The road users of a scenario."""

    tracks: list[Track]  # the SDC's log comes first
    clock: float  # what the lights' clock reads at the start
    time_limit: int  # in steps


class _Log(NamedTuple):
    drive: Drive
    begin: float  # the time of the drive at which the episode starts
    steps: int
    clock: float
    waited: float  # the seconds that lights cost it
    time_limit: int


class _Cars(NamedTuple):
    """Each field is (cars, steps)."""

    x: np.ndarray
    y: np.ndarray
    yaw: np.ndarray
    speed: np.ndarray
    present: np.ndarray


def traffic_on(rng: np.random.Generator, route: Way, streams: Sequence[Way], pace: float) -> Traffic | None:
    """The SDC's logged drive along `route`, and cars on it and on `streams`, of which none touches another.

    `pace` is the share of the limit at which the log cruises. Gives `None` if a light leaves no fair start.
    """
    led = rng.random() < (_LEADER_SHARE_AT_LIGHTS if route.stops else _LEADER_SHARE)
    leader = Place(rng.uniform(*_HEADWAY_S), rng.uniform(*_LEADER_M)) if led else Place()
    if (log := _log(rng, route, pace, leader)) is None:
        return None
    times = np.arange(log.time_limit + 1) * STEP_S
    own = _platoon(log.drive, log.begin + times, [Place(), leader][: 1 + led])
    own.present[0, log.steps :] = False
    cars = [own]

    # Lights spread the times at which a driver may come by: one who ignores them is early, one who meets red is late.
    early, late = log.waited, (log.time_limit - time_limit(log.steps)) * STEP_S
    count = _CANDIDATES // max(min(len(streams), _STREAMS), 1) + (early + late > 2 * _SPREAD_S)
    logged = quick_tree(np.column_stack([own.x[0], own.y[0]])[: log.steps])
    for stream in rng.permutation(len(streams))[:_STREAMS]:
        way = streams[stream]
        reach = (_QUEUE_CARS - 1) * _QUEUE_M * bool(way.stops)
        drive = Drive(way.line, way.limits * min(pace * rng.uniform(0.6, 1.1), 1), reach=reach)
        departures = _departure_to_meet(rng, drive, logged) + rng.uniform(-_SPREAD_S - early, _SPREAD_S + late, count)
        if way.stops:
            cars += _queues(rng, drive, way.stops, log.clock + departures, log.clock + times)
        else:
            cars.append(_on(drive, times - departures[:, None], np.zeros(count)))
    return Traffic(_tracks(rng, _Cars(*map(np.concat, zip(*cars, strict=True))), times), log.clock, log.time_limit)


def _log(rng: np.random.Generator, route: Way, pace: float, leader: Place) -> _Log | None:
    """The SDC's drive, which is also that of any car ahead, and the time that it is allowed."""
    free = Drive(route.line, pace * route.limits, reach=leader.metres)
    if leader.metres:
        arc = rng.uniform(*_LEADER_SLOWS_M)
        speed = 0.0 if rng.random() < _LEADER_STOP_SHARE else 0.3 * float(free.speed_at(np.array(arc)))
        free = free.slowed(arc, speed, rng.uniform(*_LEADER_WAIT_S))
    start, goal = rng.uniform(10, 20), free.length - rng.uniform(20, 30)
    departs = rng.uniform(0, _CLOCK_S)
    if (drive := stopping.obeying(free, route.stops, departs, leader)) is None:
        return None
    ahead = [stop for stop in route.stops if start - stopping.BUMPER_M < stop.arc < goal + stopping.BUMPER_M]
    stopping_m = drive.speed_at(np.array(start)) ** 2 / (2 * _COMFORT_M_S2)
    if ahead and ahead[0].arc - stopping.BUMPER_M < start + stopping_m:
        return None

    def allowed(arc: float) -> float:
        """The seconds that the slowest driver may take to an arc length, if no light is red."""
        return time_limit(int((free.time_at(arc) - free.time_at(start)) / STEP_S)) * STEP_S

    begin = drive.time_at(start)
    steps, clock = int((drive.time_at(goal) - begin) / STEP_S), departs + begin
    slowest = allowed(goal) + stopping.waiting(ahead, lambda arc: clock + allowed(arc))
    waited = drive.time_at(goal) - free.time_at(goal)
    return _Log(drive, begin, steps, clock, waited, max(time_limit(steps), round(slowest / STEP_S)))


def _on(drive: Drive, times: np.ndarray, ahead: np.ndarray) -> _Cars:
    """Cars at these times (cars, steps) of a drive, each `ahead` metres farther on, and there while on its line."""
    present = (times >= 0) & (times <= drive.duration)
    index = np.flatnonzero(present)
    arc, speed = drive.arc_at(times.take(index))
    arc += ahead[index // times.shape[1]]
    present.put(index[arc > drive.length], False)
    poses = np.zeros((4, times.size))
    for row, values in zip(poses, (*drive.pose_at(arc), speed), strict=True):
        row[index] = values
    x, y, yaw, speed = poses.reshape(4, *times.shape)
    return _Cars(x, y, yaw, speed, present)


def _platoon(drive: Drive, times: np.ndarray, places: list[Place]) -> _Cars:
    seconds, metres = np.array(places).T
    return _on(drive, times + seconds[:, None], metres)


def _queues(
    rng: np.random.Generator, drive: Drive, stops: Sequence[Stop], departures: np.ndarray, times: np.ndarray
) -> list[_Cars]:
    """A platoon for each departure, which queues at red. All times are by the lights' clock."""
    platoons = []
    for departs in departures.tolist():
        headway = rng.uniform(*_HEADWAY_S)
        places = [Place(i * headway, i * _QUEUE_M) for i in reversed(range(rng.integers(_QUEUE_CARS) + 1))]
        if (lawful := stopping.obeying(drive, stops, departs, head=places[0])) is not None:
            platoons.append(_platoon(lawful, times - departs, places))
    return platoons


def _departure_to_meet(rng: np.random.Generator, drive: Drive, log: cKDTree) -> float:
    """The time of the episode at which a drive has to set off, to be at about the same place as the log.

    That is where it first comes into the log's way or, if it never does, anywhere that it is close.
    """
    arc = np.arange(0, drive.length, _IN_THE_WAY_M)
    distance, step = log.query(drive.places(arc)[:, :2], distance_upper_bound=_NEAR_M)
    close = np.flatnonzero(distance <= distance.min() + 2)
    at = (distance < _IN_THE_WAY_M).argmax() if distance.min() < _IN_THE_WAY_M else close[rng.integers(len(close))]
    return step[at] * STEP_S - drive.time_at(arc[at])


def _tracks(rng: np.random.Generator, cars: _Cars, times: np.ndarray) -> list[Track]:
    """The tracks of the cars that keep clear of all those before them. The first is the SDC."""
    count = len(cars.present)
    sizes = np.column_stack([rng.uniform(4, 2 * stopping.BUMPER_M, count), rng.uniform(1.7, 2, count)])
    sizes[0] = CAR_SIZE_M
    clash, kept = _clashes(cars, sizes + _CLEARANCE_M), np.zeros(count, bool)
    tracks = []
    for car in np.flatnonzero(cars.present.any(axis=1)).tolist():
        if not (clash[car] & kept).any():
            kept[car] = True
            seen = np.flatnonzero(cars.present[car])
            yaw, speed = cars.yaw[car, seen], cars.speed[car, seen]
            xy = np.array([cars.x[car, seen], cars.y[car, seen]]).T
            velocity = np.array([speed * np.cos(yaw), speed * np.sin(yaw)]).T
            tracks.append(Track(str(car), times[seen], xy, yaw, velocity, tuple(sizes[car]), True))
    return tracks


def _clashes(cars: _Cars, sizes: np.ndarray) -> np.ndarray:
    """For each car and each one before it, whether they ever overlap."""
    x, y, yaw = cars.x, cars.y, cars.yaw
    a, b, step = _close(cars, float(norm(sizes).max()))
    heading = yaw[a, step]
    turn = yaw[b, step] - heading
    ahead, left = to_frame(x[b, step] - x[a, step], y[b, step] - y[a, step], np.cos(heading), np.sin(heading))
    length, width = sizes.T
    hit = boxes_overlap(ahead, left, np.cos(turn), np.sin(turn), (length[a], width[a]), (length[b], width[b]))
    clash = np.zeros((len(sizes), len(sizes)), bool)
    clash[a[hit], b[hit]] = True
    return clash


def _close(cars: _Cars, metres: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A car, one before it, and a step at which they are within so far. Of the steps that both stand for, only one.

    Few pairs are ever close, so blocks of steps are ruled out first, by the boxes that each car keeps within.
    """
    count, steps = cars.present.shape
    blocks = -(-steps // _BLOCK_STEPS)
    xy = np.full((2, count, blocks * _BLOCK_STEPS), np.nan, np.float32)
    np.copyto(xy[0, :, :steps], cars.x, where=cars.present)
    np.copyto(xy[1, :, :steps], cars.y, where=cars.present)
    xy = xy.reshape(2, count, blocks, _BLOCK_STEPS)
    by_step = np.ascontiguousarray(np.moveaxis(xy, -1, 0))  # NumPy is slow to reduce a short last axis
    low, high = np.fmin.reduce(by_step), np.fmax.reduce(by_step)
    reaches = (low[:, :, None] < high[:, None] + metres).all(axis=0)
    near = reaches & reaches.swapaxes(0, 1) & np.tri(count, k=-1, dtype=bool)[..., None]
    a, b, block = np.unravel_index(np.flatnonzero(near), near.shape)
    dx, dy = xy[:, b, block] - xy[:, a, block]
    close = dx * dx + dy * dy < metres**2
    close[:, 1:] &= (dx[:, 1:] != dx[:, :-1]) | (dy[:, 1:] != dy[:, :-1])
    pair, within = np.divmod(np.flatnonzero(close), _BLOCK_STEPS)
    return a[pair], b[pair], block[pair] * _BLOCK_STEPS + within
