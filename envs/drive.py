"""The Gymnasium environments, one car at a time."""

from typing import Any

import gymnasium as gym
import numpy as np

from routegym.envs import drawing
from routegym.envs.batch import OUTCOME, PLACE, PUBLIC, REWARD, TERMS, state_in, trace_step
from routegym.envs.episodes import METADATA, Episodes, spaces
from routegym.envs.inputs import checked_actions
from routegym.reward import endings
from routegym.scenarios import Scenario
from routegym.state import SimulatorState
from routegym.wrappers.route_reward import STEPPED_PAST_THE_END
from routegym.wrappers.trace import Trace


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
    - `pool_size`, `pool_episodes`: how many scenarios of a large pack are held at a time (see `Pool`), and how
      many episodes each gets before they are replaced.
    """

    metadata = METADATA
    _paid = False

    def __init__(self, scenarios: Any = None, render_mode: str | None = None, **settings: Any):
        self._episodes = Episodes(1, self._paid, scenarios, render_mode, **settings)
        self.scenarios, self.render_mode = self._episodes.scenarios, render_mode
        self.observation_space, self.action_space = spaces()
        self._history: list[list[float]] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.reset([self.np_random if seed is not None or not self._history else None], options)
        batch = self._episodes.batch
        self._index, self._history = (
            int(batch.pool.indices[int(batch.rows[PLACE, 0])]),
            [batch.rows[:PUBLIC, 0].tolist()],
        )
        observation, *_, info = self._result(batch.observation[0], self._history[0])
        return observation, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        batch, action = self._episodes.batch, checked_actions(action, (2,))
        if self._history[-1][OUTCOME]:
            gym.logger.warn(STEPPED_PAST_THE_END)
            batch.rows[TERMS] = batch.rows[REWARD] = 0
            return self._result(batch.observation[0].copy(), batch.rows[:PUBLIC, 0].tolist())
        batch.step(action[None])
        self._history.append(batch.rows[:PUBLIC, 0].tolist())
        return self._result(batch.observation[0], self._history[-1])

    def _result(
        self, observation: np.ndarray, row: list[float]
    ) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcome = int(row[OUTCOME])
        return observation, row[REWARD], *endings(outcome), self._episodes.info(row, outcome, self._index)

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
        first = state_in(self.scenario, np.array(self._history[0]))
        return Trace(first, [trace_step(row) for row in self._history[1:]], int(self._history[-1][OUTCOME]))

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return np.asarray(drawing.frame(self.scenario, drawing.Moment.of(self.trace), self._paid))


class RouteDriveEnv(DriveEnv):
    """`routegym/RouteDrive-v0`: the numbers of `RouteReward(DriveEnv())`, in one compiled step.

    It takes the fields of `RewardConfig` besides `DriveEnv`'s arguments.
    """

    _paid = True
