"""The native vector environments, which `gymnasium.make_vec` gives."""

import functools
from collections.abc import Iterable
from typing import Any, Unpack

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from routegym.envs.engine.batch import Batch, of_env
from routegym.envs.engine.stepper import each
from routegym.envs.episodes import METADATA, Episodes
from routegym.envs.inputs import checked_actions
from routegym.envs.settings import BatchSettings, RouteBatchSettings, Scenarios, check_names, config_of
from routegym.envs.sub_env import SubEnv
from routegym.reward import Outcome
from routegym.state import SimulatorState
from routegym.wrappers.infos import TermsArray, with_masks


class DriveVectorEnv(gym.vector.VectorEnv):
    """Many `DriveEnv`s in one compiled step, with the same numbers as that many single envs.

    ## Arguments
    Those of `DriveEnv`, and:
    - `autoreset_mode`: any of Gymnasium's three; `NEXT_STEP` by default.

    `reset(options={"scenario": i})` takes one index, or one for each env.
    """

    metadata = {**METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        scenarios: Scenarios = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **settings: Unpack[BatchSettings],
    ):
        check_names(settings, BatchSettings)
        given = {**settings, "max_episode_steps": max_episode_steps}
        self._set_up(Episodes(num_envs, scenarios, render_mode, None, given), autoreset_mode)

    def _set_up(self, episodes: Episodes, autoreset_mode: AutoresetMode | str) -> None:
        self.episodes, self.num_envs = episodes, episodes.count
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.scenarios, self.render_mode = episodes.scenarios, episodes.render_mode
        self.single_observation_space, self.single_action_space = episodes.spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._all, self.returns, self._seeded = np.ones(self.num_envs, bool), np.zeros(self.num_envs), False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", self._all))
        if mask.dtype != bool or mask.shape != self._all.shape:
            raise ValueError(f"options['reset_mask'] must be {self.num_envs} bools, not {mask.dtype} {mask.shape}")
        seeds = [None] * self.num_envs if seed is None else seed
        if isinstance(seeds, int | np.integer):
            super().reset(seed=int(seed))
            seeds = range(int(seed), int(seed) + self.num_envs)
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed must be one int, or one for each of the {self.num_envs} envs")
        rng: list[Any] = [None] * self.num_envs
        if seed is not None or not self._seeded:
            wanted = (s is not None or not self._seeded for s in seeds)
            rng = [np.random.default_rng(s) if w and m else None for s, w, m in zip(seeds, wanted, mask, strict=True)]
        self.episodes.reset(rng, options, None if mask.all() else np.flatnonzero(mask))
        self._seeded, self.returns[mask] = True, 0
        return self.episodes.batch.observation, with_masks(self._report()[-1], mask)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        batch = self.advance(actions)
        reward, outcome, info = self._report()
        terminated, truncated = self.episodes.endings(outcome, batch.rows[batch.at.state.timestep])
        last = {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP and len(ended := outcome.nonzero()[0]):
            final = np.full(self.num_envs, None)
            final[ended] = np.fromiter(_copies(batch.observation, ended), object, len(ended))
            last = with_masks({"final_obs": final, "final_info": info}, outcome != 0)
            self.restart(ended)
            info = self._report()[-1]
        return batch.observation, reward, terminated, truncated, with_masks(info, self._all) | last

    def advance(self, actions: Any) -> Batch:
        """The work of `step`, without its report or the `SAME_STEP` reset."""
        batch, actions = self.episodes.batch, checked_actions(actions, (self.num_envs, 2))
        if len(ended := batch.rows[batch.at.state.outcome].nonzero()[0]):
            if self.autoreset_mode == AutoresetMode.DISABLED:
                raise gym.error.ResetNeeded(f"env {ended[0]} has ended: reset it with options['reset_mask']")
            batch.rows[batch.at.state.scenario, ended], self.returns[ended] = self.episodes.draw(ended), 0
        self.episodes.step(actions)
        self.returns += batch.rows[batch.at.reward]
        return batch

    def restart(self, ended: np.ndarray) -> None:
        """Start new episodes in these envs, in the arrays of the last `advance`."""
        self.episodes.batch.start(self.episodes.draw(ended), ended)
        self.returns[ended] = 0

    def _report(self) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        batch = self.episodes.batch
        at, rows = batch.at, batch.rows.astype(np.float64)
        outcome, scenario = rows[at.state.outcome].astype(int), batch.pool.indices[rows[at.state.scenario].astype(int)]
        info = self.episodes.info(rows, outcome, scenario)
        if self.autoreset_mode == AutoresetMode.SAME_STEP and "reward_terms" in info:
            names = tuple(info["reward_terms"])
            info["reward_terms"] = TermsArray.of(rows[at.terms][-len(names) :].T, names)
        return rows[at.reward], outcome, info

    def starts(self, envs: Any, indices: np.ndarray) -> list[SimulatorState]:
        """The whole state of each of these envs. With `poses`, this makes the env its own reward source."""
        return [self.episodes.batch.state(env) for env in indices]

    def poses(self, envs: Any = None) -> SimulatorState:
        """The state of all envs, without their logs, paths and traffic."""
        batch = self.episodes.batch
        at, rows = batch.at.state, batch.rows.astype(np.float64)
        return SimulatorState(
            xy=np.column_stack([rows[at.pose.x], rows[at.pose.y]]),
            valid=self._all,
            log_xy=np.zeros((1, 2)),
            log_valid=np.zeros(1, bool),
            sdc_paths=None,
            origin=np.array([batch.pool.scenario(place).origin for place in rows[at.scenario].astype(int).tolist()]),
            timestep=rows[at.timestep].astype(int),
            collided=rows[at.outcome] == Outcome.COLLISION,
            off_road=rows[at.outcome] == Outcome.OFF_ROAD,
            yaw=rows[at.pose.yaw],
            speed=rows[at.pose.speed],
            in_goal=rows[at.in_goal] > 0,
        )

    @property
    def simulator_state(self) -> SimulatorState:
        """The whole state of all envs, padded to common sizes. It is built on each call."""
        return SimulatorState.stack(self.starts(self, np.arange(self.num_envs)))

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return tuple(self.frame(env) for env in range(self.num_envs))

    def frame(self, env: int) -> np.ndarray:
        """A picture of one env."""
        return self.episodes.frame(env, self.returns[env])

    @functools.cached_property
    def sub_envs(self) -> list[SubEnv]:
        """Each env on its own."""
        return [SubEnv(self, index) for index in range(self.num_envs)]

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's result of the method `name`, or its value of that attribute, as in `SyncVectorEnv`."""
        values = [getattr(env, name) for env in self.sub_envs]
        return tuple(value(*args, **kwargs) if callable(value) else value for value in values)


# skrl recognises an env by its direct bases, so Gymnasium's class is named again.
class RouteDriveVectorEnv(DriveVectorEnv, gym.vector.VectorEnv):
    """Many `RouteDriveEnv`s in one compiled step."""

    def __init__(
        self,
        num_envs: int = 1,
        scenarios: Scenarios = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **settings: Unpack[RouteBatchSettings],
    ):
        check_names(settings, RouteBatchSettings)
        given = {**settings, "max_episode_steps": max_episode_steps}
        self._set_up(Episodes(num_envs, scenarios, render_mode, config_of(settings), given), autoreset_mode)


def _copies(observations: Any, envs: np.ndarray) -> Iterable[Any]:
    """A copy of each of these envs' observations."""
    chosen = each(lambda array: array[envs], observations)
    return (of_env(chosen, i) for i in range(len(envs))) if isinstance(chosen, dict) else chosen
