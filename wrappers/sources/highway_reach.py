"""How far a lawful driver gets in a highway-env episode, given its time limit, actions, speed limits and traffic."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from routegym.span import passes
from routegym.wrappers.sources.highway_roads import Itinerary

_COMFORTABLE_M_S2 = 3.0  # the acceleration of the env's own drivers
_HARD_BRAKING_M_S2 = 6.0  # the most that they brake
_STANDING_M_S = 1.0  # a starting speed under this says nothing of the pace that the task expects
_HEADWAY_S = 2.0  # the time gap that a careful driver keeps
_QUEUE_SPACING_M = 10.0  # from centre to centre, between the env's own drivers at a standstill
_PROFILE_POINTS = 500


class Clock(NamedTuple):
    """An episode's simulated time."""

    step_seconds: float
    seconds: float  # infinite if there is no time limit


class Controls(NamedTuple):
    """What the action set lets the car do."""

    start_speed: float
    cruise_speed: float  # the speed that it holds when left alone
    top_speed: float
    acceleration: float
    longitudinal: bool
    lateral: bool
    follows_lanes: bool  # whether the env steers it


def clock(env: gym.Env) -> Clock:
    """The time that the car drives for, which can differ from the time that the env counts."""
    core: Any = env.unwrapped
    simulation_hz = core.config["simulation_frequency"]
    policy_hz = core.config["policy_frequency"]
    frames = simulation_hz // policy_hz
    if frames < 1:
        raise ValueError(
            f"policy_frequency ({policy_hz:g}) is above simulation_frequency ({simulation_hz:g}), "
            "so highway-env never moves the car: raise simulation_frequency"
        )
    steps = np.ceil(core.config.get("duration", np.inf) * policy_hz - 1e-9)
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            steps = min(steps, env._max_episode_steps)  # an env built without `gym.make` has no spec to ask
        env = env.env
    step_seconds = frames / simulation_hz
    return Clock(step_seconds, seconds=steps * step_seconds)


def controls(core: Any, step_seconds: float) -> Controls:
    """Read the env's action set."""
    car = core.vehicle
    actions = getattr(core.action_type, "agents_action_types", [core.action_type])[0]
    longitudinal = getattr(actions, "longitudinal", True)
    if hasattr(car, "target_speeds"):
        cruise_speed = car.target_speed
        top_speed = max(car.target_speeds)
        notch = np.ptp(car.target_speeds) / max(len(car.target_speeds) - 1, 1)
        acceleration = notch / step_seconds or _COMFORTABLE_M_S2  # one action moves the target by one notch
    else:
        _, top_speed = getattr(actions, "speed_range", None) or (car.MIN_SPEED, car.MAX_SPEED)
        cruise_speed = min(car.speed, top_speed)
        _, acceleration = getattr(actions, "acceleration_range", (0.0, _COMFORTABLE_M_S2))
    return Controls(
        start_speed=max(car.speed, 0.0),
        cruise_speed=cruise_speed,
        top_speed=top_speed if longitudinal else cruise_speed,
        acceleration=float(np.clip(acceleration, 0.0, _COMFORTABLE_M_S2)),
        longitudinal=longitudinal,
        lateral=getattr(actions, "lateral", True),
        follows_lanes=hasattr(car, "target_lane_index"),
    )


def at_steady_speed(core: Any, route: Itinerary, car: Controls, seconds: float) -> float:
    """The metres covered on an empty road without speeding up, except from a standstill."""
    speeds = [speed for speed in (car.start_speed, car.cruise_speed) if speed > _STANDING_M_S]
    return _distance(core, route, car, seconds, min([car.top_speed, *speeds]))


def at_top_speed(core: Any, route: Itinerary, car: Controls, seconds: float) -> float:
    """The metres covered on an empty road at the highest speed that the actions and the limits allow."""
    return _distance(core, route, car, seconds, car.top_speed)


def while_braking(car: Controls, seconds: float) -> float:
    """The metres covered even by a driver who brakes hard from the start."""
    seconds = min(seconds, car.start_speed / _HARD_BRAKING_M_S2)
    return car.start_speed * seconds - _HARD_BRAKING_M_S2 * seconds**2 / 2


def _distance(core: Any, route: Itinerary, car: Controls, seconds: float, wanted_speed: float) -> float:
    if wanted_speed <= 0 or car.start_speed + car.acceleration <= 0:
        raise ValueError("the actions cannot move the car forwards: allow a speed above 0 in config['action']")
    if seconds == np.inf:
        return np.inf
    edges = np.linspace(0, wanted_speed * seconds, _PROFILE_POINTS + 1)
    ahead = (edges[:-1] + edges[1:]) / 2
    speed = np.minimum(np.sqrt(car.start_speed**2 + 2 * car.acceleration * ahead), wanted_speed)
    if car.longitudinal:
        speed = np.minimum(speed, _speed_limits(core, route, ahead))
    arrival = np.cumsum(np.diff(edges) / speed)
    return float(np.interp(seconds, np.append(0, arrival), edges))


def _speed_limits(core: Any, route: Itinerary, ahead: np.ndarray) -> np.ndarray:
    """The limit in the fastest lane, at each of the distances `ahead` of the car."""
    roads = [core.road.network.graph[a][b] for a, b in route.roads]
    limits = np.array([max(lane.speed_limit or np.inf for lane in lanes) for lanes in roads])
    ends = np.cumsum([lanes[0].length for lanes in roads])
    start, _ = roads[0][0].local_coordinates(core.vehicle.position)
    along = (start + ahead) % ends[-1] if route.closed else start + ahead
    return limits[ends[:-1].searchsorted(along)]


def behind_traffic(core: Any, route: Itinerary, line: np.ndarray, start: float, seconds: float) -> float:
    """The metres covered by a driver who overtakes nobody, in the slowest lane. The car is at `start` on `line`.

    This is Newell's car-following model: the nth car of a queue repeats its leader's drive n headways later and
    n spacings farther back. `line` is rows of x, y and arc length, in map coordinates.
    """
    queues: dict[int, list[tuple[float, float]]] = {}
    for other in core.road.vehicles:
        if other is core.vehicle or other.lane_index[:2] not in route.roads:
            continue
        _, arcs = passes(line, other.position, 1.0)
        arcs = arcs[arcs > start]
        if len(arcs):
            speed = min(other.speed, other.lane.speed_limit or math.inf)
            queues.setdefault(other.lane_index[2], []).append((arcs[0] - start, max(speed, 0.0)))
    reach = math.inf
    for queue in queues.values():
        for place, (gap, speed) in enumerate(sorted(queue), start=2):  # 2, to leave room for a car that cuts in
            lead_seconds = seconds - place * _HEADWAY_S
            if lead_seconds > 0:
                reach = min(reach, gap + speed * lead_seconds - place * _QUEUE_SPACING_M)
    return reach
