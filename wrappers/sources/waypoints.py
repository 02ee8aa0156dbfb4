"""A source for any simulator: a route as points, and a function that gives the car's position."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from routegym import checks
from routegym.lanes import polylines
from routegym.route import Route
from routegym.state import SimulatorState
from routegym.trees import mapped
from routegym.wrappers.sources.keys import InfoKeys
from routegym.wrappers.sources.reading import NO_POSITION_AT_RESET, SEVERAL_AGENTS, Reading, attempt, digest

Getter = Callable[[Any], Any]
Flag = Getter | str | None

_NO_POSITION = np.full(2, np.nan)
_SUCCESS = "is_success"


class Waypoints:
    """The route and the car of an env that knows nothing of routegym.

    The start is the car's position at reset. The goal is the route's last point or, on a circuit, whole laps from
    the start. For `VectorRouteReward`, each function takes the vector env and returns one entry for each sub-env.

    Args:
        route: A `Route`, or the points for `Route.from_points`; or a function of the env that returns either,
            called at each reset.
        position: A function of the env that returns the car's x and y, or `None` once the car is gone.
        off_route: A list of paths that are wrong to take, or a function of the env that returns one.
        collided: Whether the car has crashed: a function of the env, or a key of `info`.
        off_road: Whether the car has left the road, likewise.
        heading: A function of the env that returns the car's yaw, for `RouteObservation`.
        width: See `Route.from_points`.
        laps: See `Route.from_points`.
        arrived: Whether the env reports success: a function of the env, a key of `info`, or `None` to ignore it.
    """

    def __init__(
        self,
        route: Any,
        position: Getter,
        off_route: Any = (),
        collided: Flag = None,
        off_road: Flag = None,
        heading: Getter | None = None,
        *,
        width: Any = None,
        laps: int | None = None,
        arrived: Flag = _SUCCESS,
    ):
        if not callable(position):
            raise TypeError(f"position must be a function of the env, not {position!r}")
        if not (heading is None or callable(heading)):
            raise TypeError(f"heading must be a function of the env, not {heading!r}")
        flags = {"collided": collided, "off_road": off_road, "arrived": arrived}
        for name, flag in flags.items():
            if not (callable(flag) or isinstance(flag, str | None)):
                raise TypeError(f"{name} must be a function of the env or a key of info, not {flag!r}")
        self.route, self.width = route, width
        self.laps = None if laps is None else checks.whole_number("laps", laps, minimum=1)
        self.off_route = off_route if callable(off_route) else list(polylines("off_route", off_route).values())
        self.position, self.heading = position, heading
        self.collided, self.off_road, self.arrived = collided, off_road, arrived
        self._keys = InfoKeys({name: key for name, key in flags.items() if isinstance(key, str) and key != _SUCCESS})
        self._built: dict[int, tuple[bytes, Route]] = {}  # each env's last route, which it often has again
        self._episode: tuple[Route, SimulatorState] | None = None
        self.fixed_route: Route | None = None
        if not callable(route):
            fixed = self._build("route", route, () if callable(off_route) else self.off_route)
            self.fixed_route = None if callable(off_route) else fixed

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = {**self.__dict__, "_built": {}}
        return twin

    def reset(self, env: Any) -> None:
        self.start(env, None)

    def __call__(self, env: Any) -> SimulatorState:
        if self._episode is None:
            self.reset(env)
        self.read(env, None)
        return self.state

    def start(self, env: Any, max_distance: float | None) -> tuple[Route, SimulatorState]:
        route = self.fixed_route or self._build("route", _given(self.route, env), _given(self.off_route, env))
        if route.shape:
            raise ValueError(f"route must be one Route, not a batch of shape {route.shape}")
        first = self.read(env, None)
        if not first.valid:
            raise ValueError(NO_POSITION_AT_RESET)
        xy = first.xy
        if not np.isfinite(xy).all():
            raise ValueError(f"the car's position is not finite at reset: {xy.tolist()}")
        paths = self._episode[1].sdc_paths if self._episode and self._episode[0] is route else route.paths
        goal = xy if route.closed else route.goal
        self._episode = route, SimulatorState.from_positions(xy, [xy, goal], paths)
        return route, self.state

    def read(self, env: Any, info: dict[str, Any] | None) -> Reading:
        if self._keys.unseen and info is not None:
            self._keys.check(info)
        position = self.position(env)
        valid = position is not None
        self._reading = Reading(
            _positions(position, ()) if valid else _NO_POSITION,
            valid,
            self.collided is not None and _flag(self.collided, env, info),
            self.off_road is not None and _flag(self.off_road, env, info),
            _flag(self.arrived, env, info),
            True,
            self.heading(env) if valid and self.heading else None,
        )
        return self._reading

    @property
    def state(self) -> SimulatorState:
        assert self._episode is not None
        return self._reading.applied_to(self._episode[1])

    def routes(self, envs: Any, indices: list[int], max_distance: float | None) -> list[Route | ValueError]:
        routes, wrong = (_each(name, getattr(self, name), envs, indices) for name in ("route", "off_route"))
        names = [f"route(envs)[{i}], the route of env {i}," for i in indices]
        return [attempt(self._build, *given) for given in zip(names, routes, wrong, indices, strict=True)]

    def read_all(self, envs: Any, info: dict[str, Any] | None) -> Reading:
        if self._keys.unseen and info is not None:
            self._keys.check(info)
        positions, valid = self.position(envs), np.ones(envs.num_envs, bool)
        if isinstance(positions, list | tuple) and any(position is None for position in positions):
            valid = np.array([position is not None for position in positions])
            positions = [_NO_POSITION if position is None else _positions(position, ()) for position in positions]
        collided, off_road, arrived = (_flag(flag, envs, info) for flag in (self.collided, self.off_road, self.arrived))
        return Reading(_positions(positions, (envs.num_envs,)), valid, collided, off_road, arrived, True, None)

    def _build(self, name: str, points: Any, off_route: Any, env: int = 0) -> Route:
        wrong = list(polylines("off_route", off_route).values())
        if isinstance(points, Route):
            if self.width is not None or self.laps is not None or wrong:
                raise ValueError(f"{name} is a Route: give width, laps and off_route to Route.from_points instead")
            return points if isinstance(points.origin, np.ndarray) else mapped(_on_numpy, points)
        lines = list(polylines(name, points).values())
        key = digest(len(lines), *lines, *wrong)
        if self._built.get(env, (None,))[0] != key:
            points = lines[0] if len(lines) == 1 else lines
            self._built[env] = key, Route.named(name, points, self.width, self.laps, wrong)
        return self._built[env][1]


def _on_numpy(array: Any) -> np.ndarray:
    return np.asarray(array, float if array.dtype.kind == "f" else int)


def _given(value: Any, env: Any) -> Any:
    return value(env) if callable(value) else value


def _each(name: str, value: Any, envs: Any, indices: list[int]) -> list[Any]:
    """An argument's value for each of some sub-envs."""
    values = _given(value, envs)
    if isinstance(values, Route) and values.shape == (envs.num_envs,):
        return [mapped(lambda array, i=i: array[i], values) for i in indices]
    if not callable(value) or (isinstance(values, Route) and not values.shape):
        return [values] * len(indices)
    count = values.shape[0] if isinstance(values, Route) else len(values)
    if count != envs.num_envs:
        raise ValueError(f"{name} must return one entry for each of the {envs.num_envs} envs, not {count}")
    return [values[i] for i in indices]


def _flag(flag: Flag, env: Any, info: dict[str, Any] | None) -> Any:
    if flag is None:
        return False
    if isinstance(flag, str):
        return info is not None and info.get(flag, False)
    return flag(env)


def _positions(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        xy = checks.coordinates(value)
    except (TypeError, ValueError) as error:
        hint = f": {SEVERAL_AGENTS}" if isinstance(value, dict) else ""
        raise ValueError(f"position must return numbers, not {value!r}{hint}") from error
    if xy.shape == (*shape, 2):
        return xy
    if xy.shape != (*shape, 3):
        hint = f": {SEVERAL_AGENTS}" if xy.ndim > len(shape) + 1 else ""
        raise ValueError(f"position must return shape {(*shape, 2)}, not {xy.shape}{hint}")
    return xy[..., :2]
