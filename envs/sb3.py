"""The native batch as a Stable-Baselines3 `VecEnv`. Needs the `sb3` extra."""

import time
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from routegym import checks
from routegym.envs.batch import OUTCOME, PLACE, PUBLIC, REWARD, TIMESTEP
from routegym.envs.vector import RouteDriveVectorEnv
from routegym.reward import endings

checks.extra("stable_baselines3", "sb3")
from stable_baselines3.common.vec_env import VecEnv  # noqa: E402


class RouteDriveVecEnv(VecEnv):
    """`num_envs` of `RouteDrive-v0` for Stable-Baselines3. It takes the arguments of `RouteDriveVectorEnv`.

    An env's info is empty until its episode ends. It then holds the last step's entries, and the `episode`
    statistics that SB3 logs, so no `VecMonitor` is needed.
    """

    def __init__(self, num_envs: int = 64, scenarios: Any = None, **settings: Any):
        self.envs = RouteDriveVectorEnv(num_envs, scenarios, autoreset_mode=AutoresetMode.SAME_STEP, **settings)
        super().__init__(num_envs, self.envs.single_observation_space, self.envs.single_action_space)
        self.metadata = self.envs.metadata
        self._began = time.time()

    def reset(self) -> np.ndarray:
        options = {key: [own.get(key) for own in self._options] for key in self._options[0]}
        observation, info = self.envs.reset(seed=self._seeds, options=options)
        self.reset_infos = [{"scenario": index} for index in info["scenario"].tolist()]
        self._reset_seeds()
        self._reset_options()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        batch = self.envs.advance(self._actions)
        reward, done = batch.rows[REWARD].copy(), batch.rows[OUTCOME] > 0
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env in (ended := done.nonzero()[0]).tolist():
            row = batch.rows[:PUBLIC, env].tolist()
            outcome, seconds = int(row[OUTCOME]), time.time() - self._began
            infos[env] = self.envs.episodes.info(row, outcome, batch.pool.indices.item(int(row[PLACE]))) | {
                "terminal_observation": batch.observation[env].copy(),
                "TimeLimit.truncated": endings(outcome)[1],
                "episode": {"r": self.envs.returns.item(env), "l": int(row[TIMESTEP]), "t": seconds},
            }
        if len(ended):
            self.envs.restart(ended)
        return batch.observation, reward, done, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> Any:
        return self.envs.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("the envs are one compiled batch: pass settings to the constructor")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("the envs are one compiled batch: call methods on the attribute `envs`")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        # SB3 asks about its Monitor to learn whether infos hold `episode`, which they do.
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]
