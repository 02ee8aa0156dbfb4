"""A source for any simulator: a route as points, and a function that gives the car's position."""

from collections.abc import Callable
from typing import Any

import numpy as np

from routegym import checks
from routegym.geometry import arc_lengths, interpolate, norm
from routegym.span import passes
from routegym.state import Paths, SimulatorState

Getter = Callable[[Any], Any]


class Waypoints:
    """The state of an env that knows nothing of routegym.

    The start is the car's position at reset, and the goal is the route's last point. For
    `VectorRouteReward`, each function takes the vector env and returns one entry for each sub-env.

    Args:
        route: Points (n, 2 or 3) in order, or several parallel lanes of them, of which the first one's end is
            the goal; or a function of the env that returns either, called at each reset.
        position: A function of the env that returns the car's x and y.
        off_route: A list of paths that are wrong to take, or a function of the env that returns one.
        collided: A function of the env that tells whether the car has crashed.
        off_road: A function of the env that tells whether the car has left the road.
        heading: A function of the env that returns the car's yaw, for `RouteObservation`.
    """

    def __init__(
        self,
        route: Any,
        position: Getter,
        off_route: Any = (),
        collided: Getter | None = None,
        off_road: Getter | None = None,
        heading: Getter | None = None,
    ):
        getters = {"position": position, "collided": collided, "off_road": off_road, "heading": heading}
        for name, getter in getters.items():
            if not callable(getter) and (getter is not None or name == "position"):
                raise TypeError(f"{name} must be a function of the env, not {getter!r}")
        self.route = route if callable(route) else _lanes(route)
        self.off_route = off_route if callable(off_route) else _polylines("off_route", off_route)
        self.position, self.collided, self.off_road, self.heading = position, collided, off_road, heading
        self._start: SimulatorState | None = None

    def reset(self, env: Any) -> None:
        route = _lanes(self.route(env)) if callable(self.route) else self.route
        off = _polylines("off_route", self.off_route(env)) if callable(self.off_route) else self.off_route
        self._start = _start_state(route, off, self._xy(env, ()))

    def __call__(self, env: Any) -> SimulatorState:
        if self._start is None:
            self.reset(env)
        assert self._start is not None
        return self._state(env, self._start, ())

    def starts(self, envs: Any, indices: np.ndarray) -> list[SimulatorState]:
        """The first state of each of these sub-envs."""
        routes, offs = (
            _one_each(name, value(envs), envs.num_envs) if callable(value) else None
            for name, value in (("route", self.route), ("off_route", self.off_route))
        )
        xy = self._xy(envs, (envs.num_envs,))
        return [
            _start_state(
                self.route if routes is None else _lanes(routes[i], f"route(envs)[{i}], the route of env {i},"),
                self.off_route if offs is None else _polylines("off_route", offs[i]),
                xy[i],
            )
            for i in indices
        ]

    def poses(self, envs: Any) -> SimulatorState:
        """Every sub-env's state, without its route."""
        return self._state(envs, _NO_ROUTE, (envs.num_envs,))

    def _xy(self, env: Any, shape: tuple[int, ...]) -> np.ndarray:
        value = self.position(env)
        try:
            xy = np.array(value, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"position must return numbers, not {value!r}") from error
        if xy.shape not in ((*shape, 2), (*shape, 3)):
            raise ValueError(f"position must return shape {(*shape, 2)}, not {xy.shape}")
        return xy[..., :2]

    def _state(self, env: Any, start: SimulatorState, shape: tuple[int, ...]) -> SimulatorState:
        return SimulatorState(
            self._xy(env, shape) - start.origin,
            True,
            start.log_xy,
            start.log_valid,
            start.sdc_paths,
            start.origin,
            collided=self.collided is not None and self.collided(env),
            off_road=self.off_road is not None and self.off_road(env),
            yaw=None if self.heading is None else self.heading(env),
        )


_NO_ROUTE = SimulatorState.from_positions((0, 0), [(0, 0)], log_valid=False)


def _start_state(lanes: list[np.ndarray], off_route: list[np.ndarray], xy: np.ndarray) -> SimulatorState:
    if not np.isfinite(xy).all():
        raise ValueError(f"the car's position is not finite: {xy.tolist()}")
    return SimulatorState.from_positions(xy, [xy, lanes[0][-1]], Paths.from_polylines(lanes, off_route))


def _one_each(name: str, values: Any, count: int) -> Any:
    if len(values) != count:
        raise ValueError(f"{name} must return one entry for each of the {count} envs, not {len(values)}")
    return values


def _polylines(name: str, value: Any) -> list[np.ndarray]:
    """One polyline or several, as a list of them."""
    if not isinstance(value, np.ndarray):
        try:
            value = list(value)
        except TypeError:
            raise ValueError(f"{name} must be a sequence of (x, y) points, not {value!r}") from None
    if not len(value):
        return []
    try:
        several = not len(value[0]) or np.ndim(value[0][0]) > 0
    except (TypeError, KeyError):
        several = False
    if several:
        return [checks.points(f"{name}[{i}]", line) for i, line in enumerate(value)]
    return [checks.points(name, value)]


def _lanes(route: Any, name: str = "route") -> list[np.ndarray]:
    lanes = _polylines(name, route)
    if not lanes:
        raise ValueError(f"{name} is empty")
    if any((lane == lane[0]).all() for lane in lanes):
        raise ValueError(f"{name} has only one point: it needs at least two distinct points")
    if len(lanes) > 1:
        first = np.column_stack([lanes[0], arc_lengths(lanes[0])])
        for i, lane in enumerate(lanes[1:], 1):
            if not _runs_along(lane, first):
                raise ValueError(
                    f"route[{i}] does not run alongside route[0] in the same direction: join the pieces of a "
                    "route into one line, and give an oncoming lane as off_route"
                )
    return lanes


def _runs_along(lane: np.ndarray, first: np.ndarray) -> bool:
    """Whether, at a quarter, half or three quarters of its way, a lane is abreast of the first and heads its way."""
    arc = arc_lengths(lane)
    for share in (0.5, 0.25, 0.75):
        here, on = interpolate(arc[-1] * (share + np.array([0, 1e-6])), arc, lane)
        for beside in passes(first, here, margin=1.0)[1]:
            there, ahead = interpolate(beside + np.array([0, 1e-3]), first[:, 2], first[:, :2])
            if beside > 0 and (on - here) @ (ahead - there) > 0.5 * norm(on - here) * norm(ahead - there):
                return True
    return False
