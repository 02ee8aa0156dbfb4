"""The route ahead as numbers that an agent can read, for our own environment and for any other."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from routegym.arrays import Array, namespace, pick
from routegym.geometry import to_frame
from routegym.reward.tracking import Fix, Route, track
from routegym.span import MAX_DISTANCE_M
from routegym.wrappers.route_reward import RouteReward

LOOKAHEAD_M = np.array([0, 4, 8, 13, 20, 30, 45, 70], np.float32)
POINT_SCALE_M = LOOKAHEAD_M + 5  # the farthest that each point can be from a car on route
ROOM_SCALE_M = 10.0
DISTANCE_SCALE_M = 100.0
BOUND = 2.0  # every entry is clipped to plus or minus this
ROUTE_FEATURES = 2 * len(LOOKAHEAD_M) + 3
_HALF_LANE_M = 1.75


def route_features(route: Route, fix: Fix, x: Array, y: Array, cos: Array, sin: Array) -> list[Array]:
    """The route as a car at (x, y) with heading (cos, sin) sees it: blocks to join on the last axis.

    They are how far ahead each look-ahead point is, how far left, and then the room to the left, the room to
    the right and the distance to the goal.
    """
    xp = namespace(fix.cursor)
    px, py = route.points(fix.path, fix.arc[..., None] + LOOKAHEAD_M)
    ahead, left = to_frame(px - x[..., None], py - y[..., None], cos[..., None], sin[..., None])
    rest = [
        (_HALF_LANE_M - fix.left.min(axis=-1)) / ROOM_SCALE_M,
        (_HALF_LANE_M + fix.left.max(axis=-1)) / ROOM_SCALE_M,
        (pick(route.goal, fix.path) - fix.arc) / DISTANCE_SCALE_M,
    ]
    return [ahead / POINT_SCALE_M, left / POINT_SCALE_M, xp.stack(rest, axis=-1)]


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
        route, xy = self._reward.route, self._reward.xy
        fix = track(route, self._reward.memory.cursor, xy, xy, MAX_DISTANCE_M)
        x, y = route.points(fix.path, fix.arc + np.array([0, 1.0]))
        self._yaw = np.arctan2(y[1] - y[0], x[1] - x[0])
        return self._observe(observation, fix), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        before = getattr(self._reward, "xy", ())
        observation, reward, terminated, truncated, info = self.env.step(action)
        dx, dy = np.subtract(self._reward.xy, before)
        if dx * dx + dy * dy > 1e-6:
            self._yaw = np.arctan2(dy, dx)
        return self._observe(observation, self._reward.fix), reward, terminated, truncated, info

    def _observe(self, observation: Any, fix: Fix) -> dict[str, Any]:
        yaw = self._reward.simulator_state.yaw
        yaw = self._yaw if yaw is None else np.float64(yaw)
        if not np.isfinite(yaw):
            raise ValueError(f"the car's heading is not finite: {yaw}")
        x, y = np.array(self._reward.xy)
        blocks = route_features(self._reward.route.table, Fix(*map(np.asarray, fix)), x, y, np.cos(yaw), np.sin(yaw))
        own = observation if isinstance(self.env.observation_space, gym.spaces.Dict) else {"observation": observation}
        return {**own, "route": np.concat(blocks).clip(-BOUND, BOUND).astype(np.float32)}
