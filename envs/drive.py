"""The Gymnasium environments, one car at a time."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np

from routegym.envs import drawing
from routegym.envs.batch import OUTCOME, PLACE, PUBLIC, REWARD, TERMS, TIMESTEP, state_in, trace_step
from routegym.envs.episodes import METADATA, Episodes, spaces
from routegym.envs.inputs import checked_actions
from routegym.envs.time_limit import limit_of_make
from routegym.scenarios import Scenario
from routegym.state import SimulatorState
from routegym.wrappers.route_reward import STEPPED_PAST_THE_END
from routegym.wrappers.trace import Trace

_UNTRACED_STEPS = 1024  # steps wait this long to enter the trace, which most episodes never need


class DriveEnv(gym.Env):
    """`routegym/Drive-v0`: one car among replayed traffic, at 10 Hz, with no reward.

    ## Actions
    `Box(-1, 1, (2,))`: acceleration, up to 6 m/s² either way; and steering to the left, as a share of the
    tightest turn that the lock and the tyres' grip allow. Values out of range are clipped. The car cannot reverse.

    ## Observations
    87 floats in the car's frame: its own motion, the route ahead, the room to either side, the distance left
    and the 8 nearest road users. `View.of(observation)` reads them back in metres.

    ## Rewards
    Always 0. `RouteDriveEnv` is the same environment under the route reward.

    ## Start
    The first logged pose of a random scenario, or of `reset(options={"scenario": i})`.

    ## End
    A collision or leaving the road terminates. The scenario's time limit truncates.

    ## Arguments
    - `scenarios`: a scenario set or a path; by default, 126 generated ones.
    - `render_mode`: `"rgb_array"` or `None`.
    - `max_episode_steps`: a time limit besides each scenario's own.
    - `pool_size`, `pool_episodes`: how many scenarios of a large pack are held at a time (see `Pool`), and how
      many episodes each gets before they are replaced.
    """

    metadata = METADATA
    _paid = False

    def __init__(self, scenarios: Any = None, render_mode: str | None = None, **settings: Any):
        settings.setdefault("max_episode_steps", limit_of_make(sys._getframe(1)))
        self._episodes = Episodes(1, self._paid, scenarios, render_mode, **settings)
        self.scenarios, self.render_mode = self._episodes.scenarios, render_mode
        self.observation_space, self.action_space = spaces()
        self._first_row: list[float] = []  # rows are this env's column of the batch
        self._last_row: list[float] = []
        self._untraced_rows: list[list[float]] = []
        self._trace: Trace | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.reset([self.np_random if seed is not None or not self._first_row else None], options)
        batch = self._episodes.batch
        self._index = int(batch.pool.indices[int(batch.rows[PLACE, 0])])
        self._first_row = self._last_row = batch.rows[:PUBLIC, 0].tolist()
        self._untraced_rows, self._trace = [], None
        observation, *_, info = self._result(batch.observation[0], self._first_row)
        return observation, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        batch, action = self._episodes.batch, checked_actions(action, (2,))
        if self._last_row[OUTCOME]:
            gym.logger.warn(STEPPED_PAST_THE_END)
            batch.rows[TERMS] = batch.rows[REWARD] = 0
            return self._result(batch.observation[0].copy(), batch.rows[:PUBLIC, 0].tolist())
        self._episodes.step(action[None])
        self._last_row = batch.rows[:PUBLIC, 0].tolist()
        self._untraced_rows.append(self._last_row)
        if len(self._untraced_rows) >= _UNTRACED_STEPS:
            self._updated_trace()
        return self._result(batch.observation[0], self._last_row)

    def _result(
        self, observation: np.ndarray, row: list[float]
    ) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcome = int(row[OUTCOME])
        terminated, truncated = self._episodes.endings(outcome, row[TIMESTEP])
        return observation, row[REWARD], terminated, truncated, self._episodes.info(row, outcome, self._index)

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
        if self._trace is None:
            self._trace = Trace(state_in(self.scenario, np.array(self._first_row)))
        for row in self._untraced_rows:
            self._trace.add(trace_step(row))
        self._untraced_rows.clear()
        self._trace.outcome = int(self._last_row[OUTCOME])
        return self._trace

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return np.array(drawing.frame(self.scenario, drawing.Moment.of(self.trace), self._paid))


# skrl recognises an env by its direct bases, so Gymnasium's class is named again.
class RouteDriveEnv(DriveEnv, gym.Env):
    """`routegym/RouteDrive-v0`: the numbers of `RouteReward(DriveEnv())`, in one compiled step.

    It takes the fields of `RewardConfig` besides `DriveEnv`'s arguments.
    """

    _paid = True
