"""The route reward as a Gymnasium wrapper."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from routegym.reward.payment import Events, Progress, RewardConfig, endings, locate, reward_info, route_reward
from routegym.reward.single import SingleRoute
from routegym.reward.table import RouteTable
from routegym.state import SimulatorState
from routegym.wrappers import sources
from routegym.wrappers.infos import with_reward_info
from routegym.wrappers.trace import Trace

STEPPED_PAST_THE_END = "the episode has ended, and earns nothing more: call reset()"


class RouteReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays an env's agent for new progress along its route, and ends episodes at the goal or on a failure.

    ## Rewards
    Progress (the whole route is worth 1), a bonus at the goal and a penalty on failure: see `RewardConfig`.

    ## Start
    The route is read once, after each reset. `ValueError` says if it cannot be driven.

    ## End
    `info["outcome"]` is an `Outcome`. Time limits truncate; every other ending terminates.

    ## Arguments
    - `source`: a function of the env that gives its `SimulatorState`, such as `Waypoints`. By default, the
      env's own `simulator_state`, or the built-in source for highway-env.
    - `settings`: the fields of `RewardConfig`.
    """

    def __init__(self, env: gym.Env, source: sources.Source | None = None, **settings: Any):
        if isinstance(env, gym.vector.VectorEnv):
            raise TypeError("RouteReward wraps one env; use VectorRouteReward for a vector env")
        # A source may hold a connection to its simulator, which cannot be copied.
        gym.utils.RecordConstructorArgs.__init__(self, source=source, _disable_deepcopy=True, **settings)
        gym.Wrapper.__init__(self, env)
        self.reward_config = RewardConfig.from_settings(settings)
        self.source = sources.resolve(env, source)
        self.trace: Trace | None = None
        self._state: SimulatorState | None = None

    @property
    def simulator_state(self) -> SimulatorState:
        """The state that the last reward was computed from."""
        if self._state is None:
            raise gym.error.ResetNeeded("call reset() before reading simulator_state")
        return self._state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.trace = None
        observation, info = self.env.reset(seed=seed, options=options)
        if hasattr(self.source, "reset"):
            self.source.reset(self.env)
        state = self._state = sources.read(self.source, self.env)
        self._origin = state.origin
        xy = sources.position(state, self._origin)
        table, cursor = RouteTable.begin(state, self.reward_config, xy)
        self.route, self.xy = SingleRoute(table), xy.tolist()
        self.memory = Progress(cursor.tolist(), 0.0, 0.0, 0.0)
        self.trace = Trace(state._replace(xy=xy))
        return observation, with_reward_info(info, reward_info(0.0, 0.0, (0.0,) * 5, 0))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        trace = self.trace
        if trace is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        if trace.outcome:
            gym.logger.warn(STEPPED_PAST_THE_END)
            added = reward_info(
                self.memory.frontier - self.memory.skipped, self.memory.off_route, (0.0,) * 5, trace.outcome
            )
            return observation, 0.0, *endings(trace.outcome), with_reward_info(info, added)
        state = self._state = sources.read(self.source, self.env)
        config, before = self.reward_config, self.xy
        if state.valid:
            self.xy = sources.position(state, self._origin).tolist()
        kept = float(env_reward) if config.env_reward_weight else 0.0
        flags = bool(state.collided), bool(state.off_road), bool(terminated), bool(truncated)
        events = Events(*flags, reward=kept, in_goal=bool(state.in_goal))
        fix = self.fix = locate(config, self.route, self.memory, before, self.xy)
        memory, parts, outcome = route_reward(config, self.route, self.memory, fix, events)
        self.memory, trace.outcome = memory, outcome
        progress, off_route = float(memory.frontier - memory.skipped), float(memory.off_route)
        terms = tuple(map(float, parts))
        trace.add((*self.xy, np.nan if state.yaw is None else float(state.yaw), progress, off_route, *terms))
        info = with_reward_info(info, reward_info(progress, off_route, terms, outcome))
        return observation, sum(terms), *endings(outcome), info
