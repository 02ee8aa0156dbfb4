"""The native batch as a Stable-Baselines3 `VecEnv`. Needs the `sb3` extra."""

import time
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from routegym import checks
from routegym.envs.vector import RouteDriveVectorEnv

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
        self._returns, self._lengths, self._began = np.zeros(num_envs), np.zeros(num_envs, int), time.time()

    def reset(self) -> np.ndarray:
        options = {key: [own.get(key) for own in self._options] for key in self._options[0]}
        observation, info = self.envs.reset(seed=self._seeds, options=options)
        self.reset_infos = [_one(info, env) for env in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observation, reward, terminated, truncated, info = self.envs.step(self._actions)
        self._returns += reward
        self._lengths += 1
        done = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env in done.nonzero()[0].tolist():
            episode = {"r": self._returns.item(env), "l": self._lengths.item(env), "t": time.time() - self._began}
            ending = {"terminal_observation": info["final_obs"][env], "TimeLimit.truncated": truncated.item(env)}
            infos[env] = {**_one(info["final_info"], env), **ending, "episode": episode}
            self._returns[env] = self._lengths[env] = 0
        return observation, reward.astype(np.float32), done, infos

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


def _one(info: dict[str, Any], env: int) -> dict[str, Any]:
    return {k: _one(v, env) if isinstance(v, dict) else v.item(env) for k, v in info.items() if k[0] != "_"}
