"""Made-up traffic: a logged drive, and cars that get in its way. All keep to the speed limits and the lights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import boxes_overlap, norm, to_frame
from routegym.scenarios import stopping
from routegym.scenarios.builder import time_limit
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
_LEADER_SLOWS_M = (45.0, 80.0)  # along the route
_LEADER_STOP_SHARE = 0.8  # the others only slow down
_LEADER_WAIT_S = (1.5, 4.0)
_IN_THE_WAY_M, _NEAR_M = 2.5, 20.0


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
    poses: np.ndarray  # (cars, steps, 4): x, y, yaw and speed
    present: np.ndarray  # (cars, steps)


def traffic_on(rng: np.random.Generator, route: Way, streams: Sequence[Way], pace: float) -> Traffic | None:
    """The SDC's logged drive along `route`, and cars on it and on `streams`, of which none touches another.

    `pace` is the share of the limit at which the log cruises. Gives `None` if a light leaves no fair start.
    """
    led = rng.random() < _LEADER_SHARE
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
    logged = cKDTree(own.poses[0, : log.steps, :2], balanced_tree=False)
    for stream in rng.permutation(len(streams))[:_STREAMS]:
        way = streams[stream]
        reach = (_QUEUE_CARS - 1) * _QUEUE_M * bool(way.stops)
        drive = Drive(way.line, way.limits * min(pace * rng.uniform(0.6, 1.1), 1), reach=reach)
        departures = _departure_to_meet(rng, drive, logged) + rng.uniform(-_SPREAD_S - early, _SPREAD_S + late, count)
        if way.stops:
            cars += _queues(rng, drive, way.stops, log.clock + departures, log.clock + times)
        else:
            cars.append(_on(drive, times - departures[:, None]))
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


def _on(drive: Drive, times: np.ndarray, ahead: float | np.ndarray = 0.0) -> _Cars:
    """Cars at these times (cars, steps) of a drive, `ahead` metres farther on. Each is there while on its line."""
    present = (times >= 0) & (times <= drive.duration)
    ahead = np.broadcast_to(ahead, times.shape)[present]
    poses = np.zeros((*times.shape, 4))
    poses[present] = drive.poses(times[present], ahead)
    if ahead.any():
        present[present] = drive.arc_at(times[present])[0] + ahead <= drive.length
    return _Cars(poses, present)


def _platoon(drive: Drive, times: np.ndarray, places: list[Place]) -> _Cars:
    seconds, metres = np.array(places).T[:, :, None]
    return _on(drive, times + seconds, metres)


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
    count = len(cars.poses)
    sizes = np.column_stack([rng.uniform(4, 2 * stopping.BUMPER_M, count), rng.uniform(1.7, 2, count)])
    sizes[0] = CAR_SIZE_M
    clash, kept = _clashes(cars, sizes + _CLEARANCE_M), np.zeros(count, bool)
    tracks = []
    for car, (poses, seen) in enumerate(zip(*cars, strict=True)):
        if seen.any() and not clash[car, kept].any():
            kept[car] = True
            poses = poses[seen]
            xy, yaw, speed = poses[:, :2], poses[:, 2], poses[:, 3:]
            velocity = speed * np.column_stack([np.cos(yaw), np.sin(yaw)])
            tracks.append(Track(str(car), times[seen], xy, yaw, velocity, tuple(sizes[car]), True))
    return tracks


def _clashes(cars: _Cars, sizes: np.ndarray) -> np.ndarray:
    """For each car and each one before it, whether they ever overlap."""
    a, b = np.nonzero(np.tri(len(sizes), k=-1, dtype=bool))
    x, y = (np.where(cars.present, cars.poses[..., i] - cars.poses[0, 0, i], np.nan).astype(np.float32) for i in (0, 1))
    dx, dy = x[b] - x[a], y[b] - y[a]
    pair, step = np.divmod(np.flatnonzero(dx * dx + dy * dy < float(norm(sizes).max()) ** 2), x.shape[1])
    a, b = a[pair], b[pair]
    yaw = cars.poses[a, step, 2]
    turn = cars.poses[b, step, 2] - yaw
    ahead, left = to_frame(dx[pair, step], dy[pair, step], np.cos(yaw), np.sin(yaw))
    hit = boxes_overlap(ahead, left, np.cos(turn), np.sin(turn), tuple(sizes[a].T), tuple(sizes[b].T))
    clash = np.zeros((len(sizes), len(sizes)), bool)
    clash[a[hit], b[hit]] = True
    return clash
