"""The Gymnasium environments, one car at a time."""

import sys
from typing import Any, Unpack

import gymnasium as gym
import numpy as np

from routegym.envs.engine.batch import of_env
from routegym.envs.engine.stepper import each
from routegym.envs.episodes import METADATA, Episodes
from routegym.envs.inputs import checked_actions
from routegym.envs.settings import EnvSettings, RouteEnvSettings, Scenarios, check_names, config_of
from routegym.envs.time_limit import limit_of_make
from routegym.scenarios import Scenario
from routegym.state import SimulatorState
from routegym.wrappers.route_reward import STEPPED_PAST_THE_END
from routegym.wrappers.trace import TERMS, XY, Trace

_UNTRACED_STEPS = 1024  # steps wait this long to enter the trace, which most episodes never need


class DriveEnv(gym.Env):
    """`routegym/Drive-v0`: one car in traffic, at 10 Hz, with no reward.

    ## Actions
    `Box(-1, 1, (2,))`: acceleration, up to 6 m/s² either way; and steering to the left, as a share of the
    tightest turn that the lock and the tyres' grip allow. Values out of range are clipped. The car cannot reverse.

    ## Observations
    87 floats in the car's frame: its own motion, the route ahead, the room to either side, the distance left
    and the 8 nearest road users. `View.of(observation)` reads them back in metres.
    `rules=True` appends 5: the speed limit, the distance to the next stop line, and its light.

    ## Rewards
    0, plus any `terms`. `RouteDriveEnv` is the same environment under the route reward.

    ## Start
    The first logged pose of a random scenario, or of `reset(options={"scenario": i})`.

    ## End
    A collision or leaving the road terminates, and so does running a red light under `rules=True`. The scenario's
    time limit truncates.

    ## Arguments
    - `scenarios`: a scenario set or a path; by default, 126 generated ones.
    - `render_mode`: `"rgb_array"` or `None`.
    - `traffic`: `"reactive"` (the default), where road users brake for the car, or `"replay"`, where they keep to
      their logs.
    - `rules`: whether the car sees speed limits and lights, and must stop at red; `False` by default.
    - `observe`, `terms`, `dynamics`: JAX functions that replace the observation, add to the reward, and move the car.
    - `max_episode_steps`: a time limit besides each scenario's own.
    - `pool_size`, `pool_episodes`: how many scenarios of a large pack are held at a time (see `Pool`), and how
      many episodes each gets before they are replaced.
    """

    metadata = METADATA

    def __init__(self, scenarios: Scenarios = None, render_mode: str | None = None, **settings: Unpack[EnvSettings]):
        check_names(settings, EnvSettings)
        settings.setdefault("max_episode_steps", limit_of_make(sys._getframe(1)))
        self._set_up(Episodes(1, scenarios, render_mode, None, settings))

    def _set_up(self, episodes: Episodes) -> None:
        self._episodes, self.scenarios, self.render_mode = episodes, episodes.scenarios, episodes.render_mode
        self.observation_space, self.action_space = episodes.spaces()
        self._first: list[float] = []  # this env's column of the batch, at the episode's first step
        self._untraced: list[list[float]] = []  # and at its latest steps
        self._trace: Trace | None = None
        self._outcome = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.reset([self.np_random if seed is not None or not self._first else None], options)
        batch = self._episodes.batch
        self._first, self._untraced, self._trace = batch.column(0), [], None
        self._index = int(batch.pool.indices[int(self._first[batch.at.state.scenario])])
        observation, *_, info = self._result(batch.observation, self._first)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, action = self._episodes.batch, checked_actions(action, (2,))
        if self._outcome:
            gym.logger.warn(STEPPED_PAST_THE_END)
            batch.rows[batch.at.terms] = batch.rows[batch.at.reward] = 0
            return self._result(each(np.copy, batch.observation), batch.column(0))
        self._episodes.step(action[None])
        column = batch.column(0)
        self._untraced.append(column)
        if len(self._untraced) >= _UNTRACED_STEPS:
            self._updated_trace()
        return self._result(batch.observation, column)

    def _result(self, observations: Any, column: list[float]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episodes = self._episodes
        at = episodes.batch.at
        outcome = self._outcome = int(column[at.state.outcome])
        terminated, truncated = episodes.endings(outcome, column[at.state.timestep])
        info = episodes.info(column, outcome, self._index)
        return of_env(observations, 0), column[at.reward], terminated, truncated, info

    @property
    def scenario(self) -> Scenario:
        """The scenario of the present episode."""
        return self._episodes.batch.scenario(0)

    @property
    def simulator_state(self) -> SimulatorState:
        """The present state, as NumPy arrays."""
        return self._episodes.batch.state(0)

    @property
    def trace(self) -> Trace:
        """The episode so far."""
        return self._updated_trace()

    def _updated_trace(self) -> Trace:
        batch = self._episodes.batch
        if self._trace is None:
            self._trace = batch.new_trace(0, self._first)
        for column in self._untraced:
            self._trace.add(batch.trace_step(column))
        self._untraced.clear()
        self._trace.outcome = self._outcome
        return self._trace

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        trace = self.trace
        steps = trace.table()
        return self._episodes.frame(0, steps[:, TERMS].sum(), steps[:, XY], tuple(trace.gaps.tolist()))


# skrl recognises an env by its direct bases, so Gymnasium's class is named again.
class RouteDriveEnv(DriveEnv, gym.Env):
    """`routegym/RouteDrive-v0`: the numbers of `RouteReward(DriveEnv())`, in one compiled step.

    It takes the fields of `RewardConfig` besides `DriveEnv`'s arguments.
    """

    def __init__(
        self, scenarios: Scenarios = None, render_mode: str | None = None, **settings: Unpack[RouteEnvSettings]
    ):
        check_names(settings, RouteEnvSettings)
        settings.setdefault("max_episode_steps", limit_of_make(sys._getframe(1)))
        self._set_up(Episodes(1, scenarios, render_mode, config_of(settings), settings))
