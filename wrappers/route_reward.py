"""The route reward as a Gymnasium wrapper."""

import math
from typing import Any, SupportsFloat, Unpack

import gymnasium as gym
import numpy as np

from routegym import checks, reward
from routegym.reward import RewardConfig, RewardSettings, endings, reward_info
from routegym.reward.single import SingleRoute
from routegym.state import SimulatorState
from routegym.wrappers import amendments, sources
from routegym.wrappers.infos import with_reward_info
from routegym.wrappers.monitor import InnerMonitor
from routegym.wrappers.sources.reading import SEVERAL_AGENTS, Reader, Source
from routegym.wrappers.trace import Trace

STEPPED_PAST_THE_END = "the episode has ended, and earns nothing more: call reset()"
RESET_TRIES = 5
_NO_TERMS = (0.0,) * len(reward.RewardTerms._fields)


class RouteReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays an env's agent for new progress along its route, and ends episodes at the goal or on a failure.

    ## Rewards
    Progress (the whole route is worth 1), a bonus at the goal and a penalty on failure: see `RewardConfig`.

    ## Start
    The route is read once, after each reset. If it cannot be driven, the env is reset again; after five tries,
    `ValueError` says why.

    ## End
    `info["outcome"]` is an `Outcome`. Time limits truncate; every other ending terminates.

    ## Arguments
    - `source`: a function of the env that gives its `SimulatorState`, such as `Waypoints`. By default, the
      env's own `simulator_state`, or the built-in source for highway-env or MetaDrive.
    - `settings`: the fields of `RewardConfig`.
    """

    def __init__(self, env: gym.Env, source: Source | None = None, **settings: Unpack[RewardSettings]):
        if isinstance(env, gym.vector.VectorEnv):
            raise TypeError("RouteReward wraps one env; use VectorRouteReward for a vector env")
        # A source may hold a connection to its simulator, which cannot be copied.
        gym.utils.RecordConstructorArgs.__init__(self, source=source, _disable_deepcopy=True, **settings)
        gym.Wrapper.__init__(self, env)
        self.reward_config = RewardConfig.from_settings(settings)
        self.source = sources.resolve(env, source)
        self.trace: Trace | None = None
        self.route: SingleRoute | None = None
        self.result: reward.Result
        self._reader: Reader = sources.reader(self.source)
        self._monitor = InnerMonitor.inside(env)

    @property
    def simulator_state(self) -> SimulatorState:
        """The state that the last reward was computed from."""
        if self.route is None:
            raise gym.error.ResetNeeded("call reset() before reading simulator_state")
        return self._reader.state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.trace = None
        errors: list[ValueError] = []
        while len(errors) < RESET_TRIES:
            # Only the first try is seeded, so the rest draw new starts. Some envs take no options.
            arguments: dict[str, Any] = {"options": options} if options else {}
            observation, info = self.env.reset(seed=None if errors else seed, **arguments)
            try:
                self._begin()
            except ValueError as error:
                errors.append(error)
                continue
            if errors:
                gym.logger.warn("the env was reset again, because %s", errors[0])
            return observation, with_reward_info(info, reward_info(0.0, 0.0, _NO_TERMS, 0))
        raise errors[0]

    def _begin(self) -> None:
        route, state = self._reader.start(self.env, self.reward_config.max_distance)
        if self.route is None or self.route.route is not route:
            self.route = SingleRoute(route)
        self._origin = route.origin.tolist()
        self.memory = reward.init(self.route, self._relative(state.map_xy), self.reward_config)
        self.yaw = state.yaw
        self.trace = Trace(state._replace(xy=np.array(state.xy, np.float64)))

    def _amend(self, amendment: amendments.Amendment, route: SingleRoute, trace: Trace) -> SingleRoute:
        """Take in what the simulator says of the step that is about to be paid. Returns the route to pay it on."""
        if amendment.new_route is not None:
            self.route = route = SingleRoute(amendment.new_route.route)
            self._origin = route.route.origin.tolist()
            start = self._relative(amendment.new_route.xy)
            self.memory = amendments.carried_over(self.memory, route, start, self.reward_config)
            trace.reroute(self._reader.state)
        self.memory = amendments.amended(self.memory, amendment)
        return route

    def _relative(self, map_xy: np.ndarray) -> tuple[float, float]:
        x, y = map_xy.tolist()
        if not math.isfinite(x + y):
            raise ValueError(f"the car's position is not finite: {[x, y]}")
        return x - self._origin[0], y - self._origin[1]

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        trace, route, config = self.trace, self.route, self.reward_config
        if trace is None or route is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        if trace.outcome:
            gym.logger.warn(STEPPED_PAST_THE_END)
            last = self.result
            added = reward_info(float(last.route_progress), float(last.off_route_distance), _NO_TERMS, trace.outcome)
            return observation, 0.0, *endings(trace.outcome), with_reward_info(info, added)

        if terminated is not False or truncated is not False:
            terminated, truncated = _one_flag("terminated", terminated), _one_flag("truncated", truncated)
        now = self._reader.read(self.env, info)
        if now.amendment is not None:
            route = self._amend(now.amendment, route, trace)
        memory, result = reward.step(
            route,
            self.memory,
            self._relative(now.xy) if now.valid else (self.memory.x, self.memory.y),
            collided=now.collided is not False and _one_flag("collided", now.collided),
            off_road=now.off_road is not False and _one_flag("off_road", now.off_road),
            arrived=now.arrived is not False and _one_flag("arrived", now.arrived),
            terminated=terminated,
            truncated=truncated,
            in_goal=bool(now.in_goal),
            env_reward=float(env_reward) if config.env_reward_weight else 0.0,
            config=config,
        )
        self.memory, self.result, self.yaw, trace.outcome = memory, result, now.yaw, result.outcome

        progress, off_route = float(result.route_progress), float(result.off_route_distance)
        terms = tuple(map(float, result.reward_terms))
        trace.add((memory.x, memory.y, math.nan if now.yaw is None else float(now.yaw), progress, off_route, *terms))
        info = with_reward_info(info, reward_info(progress, off_route, terms, result.outcome))
        step = observation, float(result.reward), result.terminated, result.truncated, info
        if self._monitor is not None:
            self._monitor.record(step)
        return step


def _one_flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, dict) or np.size(value) != 1:
        raise ValueError(f"{name} is {value!r}, not one flag; {SEVERAL_AGENTS}")
    checks.no_text(name, value)
    return bool(np.asarray(value).item())
