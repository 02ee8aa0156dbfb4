"""One env of a native vector env, for libraries that ask their questions env by env."""

from typing import TYPE_CHECKING, Any, NoReturn

import gymnasium as gym
import numpy as np

from routegym.envs.engine.batch import of_env
from routegym.envs.episodes import METADATA
from routegym.scenarios import Scenario
from routegym.state import SimulatorState

if TYPE_CHECKING:
    from routegym.envs.vector import DriveVectorEnv


class SubEnv(gym.Env):
    """Env `index` of `envs`. It is read, reset and drawn like a `DriveEnv`, but steps only with the others."""

    metadata = METADATA

    def __init__(self, envs: "DriveVectorEnv", index: int):
        self._envs, self._index = envs, index
        self.scenarios, self.render_mode = envs.scenarios, envs.render_mode
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        count = self._envs.num_envs
        mask = np.arange(count) == self._index
        observation, _ = self._envs.reset(seed=[seed] * count, options={**(options or {}), "reset_mask": mask})
        (info,) = self._envs.episodes.infos([self._index])
        return of_env(observation, self._index), info

    def step(self, action: Any) -> NoReturn:
        raise TypeError("one env of a compiled batch cannot step alone: step the vector env")

    @property
    def scenario(self) -> Scenario:
        """The scenario of the present episode."""
        return self._envs.episodes.batch.scenario(self._index)

    @property
    def simulator_state(self) -> SimulatorState:
        """The present state, as NumPy arrays."""
        return self._envs.episodes.batch.state(self._index)

    def render(self) -> Any:
        return None if self.render_mode is None else self._envs.frame(self._index)
