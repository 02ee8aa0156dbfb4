"""The route ahead as numbers that an agent can read, for our own environment and for any other."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from routegym.arrays import Array, namespace, pick
from routegym.geometry import to_frame
from routegym.reward.episode import standing
from routegym.reward.single import SingleRoute
from routegym.reward.tracking import Location
from routegym.wrappers.route_reward import RouteReward

LOOKAHEAD_M = np.array([0, 4, 8, 13, 20, 30, 45, 70], np.float32)
POINT_SCALE_M = LOOKAHEAD_M + 5  # the farthest that each point can be from a car on route
ROOM_SCALE_M = 10.0
DISTANCE_SCALE_M = 100.0
BOUND = 2.0  # every entry is clipped to plus or minus this
ROUTE_FEATURES = 2 * len(LOOKAHEAD_M) + 3
_HALF_LANE_M = 1.75


def points_ahead(route: Any, location: Location, car: tuple[Array, ...], distances: Array) -> tuple[Array, Array]:
    """How far ahead of a `car` (its x, y, and its heading's cos and sin), and how far to its left, the route is at
    `distances` (n,) along it. `route` has `points`."""
    x, y, cos, sin = (field[..., None] for field in car)
    route_x, route_y = route.points(location.lane, location.arc[..., None] + distances)
    return to_frame(route_x - x, route_y - y, cos, sin)


def room(location: Location, edges: tuple[Array, Array] = (_HALF_LANE_M, _HALF_LANE_M)) -> tuple[Array, Array]:
    """The metres to the left and to the right edge of the route. `edges` is those from each lane's centre."""
    left_edge, right_edge = edges
    return (left_edge - location.left).max(axis=-1), (right_edge + location.left).max(axis=-1)


def route_blocks(ahead: Array, left: Array, room: tuple[Array, Array], to_goal: Array) -> list[Array]:
    """The route's features from the points at `LOOKAHEAD_M`, as blocks to join on the last axis."""
    rest = room[0] / ROOM_SCALE_M, room[1] / ROOM_SCALE_M, to_goal / DISTANCE_SCALE_M
    return [ahead / POINT_SCALE_M, left / POINT_SCALE_M, namespace(ahead).stack(rest, axis=-1)]


class RouteObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds the route ahead to the observation of an env that is wrapped in `RouteReward`.

    ## Observations
    A dict of the env's own `"observation"` and `"route"`, 19 floats in the car's frame. If the env's own is a
    dict, `"route"` joins its keys. `gymnasium.wrappers.FlattenObservation` makes one vector of it.

    The car's frame follows the state's `yaw` or, if the source gives none, the direction it last moved in.
    """

    def __init__(self, env: gym.Env):
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        inner = env
        while isinstance(inner, gym.Wrapper) and not isinstance(inner, RouteReward):
            inner = inner.env
        if not isinstance(inner, RouteReward):
            raise TypeError("RouteObservation needs the route: use RouteObservation(RouteReward(env))")
        self._reward = inner
        space = env.observation_space
        own = dict(space.spaces) if isinstance(space, gym.spaces.Dict) else {"observation": space}
        if "route" in own:
            raise ValueError("the env's observation already has a key 'route'")
        route = gym.spaces.Box(-BOUND, BOUND, (ROUTE_FEATURES,))
        self.observation_space = gym.spaces.Dict({**own, "route": route})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        route, memory = self._route, self._reward.memory
        location = standing(route, memory, self._reward.reward_config.limits(route.scale, route.half_width))
        x, y = route.points(location.lane, location.arc + np.array([0, route.scale]))
        self._yaw, self._xy = np.arctan2(y[1] - y[0], x[1] - x[0]), np.array([memory.x, memory.y])
        return self._observe(observation, location), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._xy = self._xy, np.array([self._reward.memory.x, self._reward.memory.y])
        dx, dy = self._xy - before
        if dx * dx + dy * dy > 1e-6:
            self._yaw = np.arctan2(dy, dx)
        return self._observe(observation, self._reward.result.location), reward, terminated, truncated, info

    @property
    def _route(self) -> SingleRoute:
        assert self._reward.route is not None
        return self._reward.route

    def _observe(self, observation: Any, location: Location) -> dict[str, Any]:
        route, goal = self._route, np.array(self._reward.memory.span.goal)
        yaw = self._yaw if self._reward.yaw is None else np.float64(self._reward.yaw)
        if not np.isfinite(yaw):
            raise ValueError(f"the car's heading is not finite: {yaw}")
        car = *self._xy, np.cos(yaw), np.sin(yaw)
        scale, location = route.scale, Location(*map(np.asarray, location))
        ahead, left = points_ahead(route, location, car, scale * LOOKAHEAD_M)
        to_left, to_right = room(
            location, route.edges(location.cursor) if route.half_width else (_HALF_LANE_M * scale,) * 2
        )
        to_goal = pick(goal, location.lane) - location.arc
        blocks = route_blocks(ahead / scale, left / scale, (to_left / scale, to_right / scale), to_goal / scale)
        own = observation if isinstance(self.env.observation_space, gym.spaces.Dict) else {"observation": observation}
        return {**own, "route": np.concat(blocks).clip(-BOUND, BOUND).astype(np.float32)}
