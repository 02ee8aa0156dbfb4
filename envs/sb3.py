"""The native batch as a Stable-Baselines3 `VecEnv`. Needs the `sb3` extra."""

import time
from typing import Any, Unpack

import numpy as np
from gymnasium.vector import AutoresetMode

from routegym import checks
from routegym.envs.engine.batch import of_env
from routegym.envs.engine.stepper import each
from routegym.envs.episodes import METADATA, check_options
from routegym.envs.settings import RouteEnvSettings, Scenarios
from routegym.envs.sub_env import SubEnv
from routegym.envs.vector import RouteDriveVectorEnv
from routegym.reward import Outcome

checks.extra("stable_baselines3", "sb3")
from stable_baselines3.common.monitor import Monitor  # noqa: E402
from stable_baselines3.common.vec_env import VecEnv  # noqa: E402


class RouteDriveVecEnv(VecEnv):
    """`num_envs` of `RouteDrive-v0` for Stable-Baselines3. It takes the arguments of `RouteDriveVectorEnv`.

    It stands in for a `DummyVecEnv` of envs in `Monitor`s. The last info of an episode holds the `episode`
    statistics that SB3 logs, so no `VecMonitor` is needed.
    """

    def __init__(
        self,
        num_envs: int = 64,
        scenarios: Scenarios = None,
        *,
        render_mode: str | None = None,
        **settings: Unpack[RouteEnvSettings],
    ):
        self.envs = RouteDriveVectorEnv(num_envs, scenarios, render_mode, AutoresetMode.SAME_STEP, **settings)
        super().__init__(num_envs, self.envs.single_observation_space, self.envs.single_action_space)
        self.metadata = dict(METADATA)
        self._began = time.time()

    def reset(self) -> Any:
        chosen = self._chosen_scenarios()
        if not chosen:
            observation, _ = self.envs.reset(seed=self._seeds)
        else:
            # Only a reset of all envs can bring chosen scenarios into a pool, so the other envs draw theirs afterwards.
            stand_in = next(iter(chosen.values()))
            indices = [chosen.get(env, stand_in) for env in range(self.num_envs)]
            observation, _ = self.envs.reset(seed=self._seeds, options={"scenario": indices})
            others = np.isin(np.arange(self.num_envs), list(chosen), invert=True)
            if others.any():
                observation, _ = self.envs.reset(options={"reset_mask": others})
        self.reset_infos = self.envs.episodes.infos(range(self.num_envs))
        self._reset_seeds()
        self._reset_options()
        return observation

    def _chosen_scenarios(self) -> dict[int, Any]:
        """The scenario of each env that `set_options` gave one."""
        if len(self._options) != self.num_envs:
            raise ValueError(f"set_options takes one dict, or one for each of the {self.num_envs} envs")
        chosen = {}
        for env, options in enumerate(self._options):
            check_options(options)
            if options and options["scenario"] is not None:
                chosen[env] = options["scenario"]
        return chosen

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        batch = self.envs.advance(self._actions)
        reward, done = batch.rows[batch.at.reward].copy(), batch.rows[batch.at.state.outcome] > 0
        infos = self.envs.episodes.infos(range(self.num_envs))
        for info, truncated in zip(
            infos, (batch.rows[batch.at.state.outcome] == Outcome.TIME_LIMIT).tolist(), strict=True
        ):
            info["TimeLimit.truncated"] = truncated
        ended = np.flatnonzero(done)
        for env in ended.tolist():
            infos[env]["terminal_observation"] = each(np.copy, of_env(batch.observation, env))
            infos[env]["episode"] = {
                "r": self.envs.returns.item(env),
                "l": int(batch.rows[batch.at.state.timestep, env]),
                "t": time.time() - self._began,
            }
        if len(ended):
            self.envs.restart(ended)
            for env, info in zip(ended.tolist(), self.envs.episodes.infos(ended), strict=True):
                self.reset_infos[env] = info
        return batch.observation, reward, done, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[np.ndarray | None]:
        return self.env_method("render")

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(env, attr_name) for env in self._sub_envs(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        for env in self._sub_envs(indices):
            setattr(env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        # SB3 asks about its Monitor to learn whether infos hold `episode`, which they do.
        return [issubclass(Monitor, wrapper_class) for _ in self._sub_envs(indices)]

    def _sub_envs(self, indices: Any) -> list[SubEnv]:
        return [self.envs.sub_envs[index] for index in self._get_indices(indices)]
