"""The route reward for a whole vector env, in one batched computation a step."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from routegym.arrays import padded_runs
from routegym.reward.payment import Events, Progress, RewardConfig, endings, locate, reward_info, route_reward
from routegym.reward.table import RouteTable
from routegym.state import SimulatorState
from routegym.wrappers import sources
from routegym.wrappers.infos import overlay, with_masks, with_reward_info

_WRAP_EACH = "or wrap each sub-env in RouteReward"


class VectorRouteReward(gym.vector.VectorWrapper):
    """`RouteReward` for a vector env in the `NEXT_STEP` or `DISABLED` autoreset mode.

    The vector env must honour `reset(options={"reset_mask": mask})`, which is how the endings added here
    reset their sub-envs.

    ## Arguments
    - `source`: `Waypoints` whose functions return one entry for each sub-env, or a function of the vector env
      that gives a `SimulatorState` of shape `(num_envs,)`. By default, the env's own `simulator_state`.
    - `settings`: the fields of `RewardConfig`.
    """

    def __init__(self, env: gym.vector.VectorEnv, source: Any = None, **settings: Any):
        super().__init__(env)
        self.reward_config = RewardConfig.from_settings(settings)
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
        self._mode = AutoresetMode(mode)
        if self._mode == AutoresetMode.SAME_STEP:
            raise ValueError(
                "VectorRouteReward cannot serve SAME_STEP autoreset, which loses the car's last position: "
                f"use NEXT_STEP or DISABLED, {_WRAP_EACH}"
            )
        if source is None:
            source = env.unwrapped
            if not hasattr(source, "poses"):
                source = _own_state
        self._source = source if hasattr(source, "poses") else _BatchedStates(source)
        self._routes: list[Any] = []
        self._route: RouteTable
        self._ended, self._env_ended = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        self._origin, self._xy = np.zeros((self.num_envs, 2)), np.zeros((self.num_envs, 2))
        self._memory = Progress(np.zeros((self.num_envs, 1)), *np.zeros((3, self.num_envs)))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if not self._routes and not mask.all():
            raise gym.error.ResetNeeded("reset every env once before passing a reset_mask")
        observation, info = self._reset_inner(mask, seed, options and dict(options))
        self._begin(mask)
        return observation, self._info(info, np.zeros((5, self.num_envs)), np.zeros(self.num_envs, int), mask)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        config, fresh = self.reward_config, self._ended.copy()
        if not self._routes:
            raise gym.error.ResetNeeded("call reset() before step()")
        if self._mode == AutoresetMode.DISABLED and fresh.any():
            raise gym.error.ResetNeeded(f"env {fresh.argmax()} has ended: reset it with options['reset_mask']")
        observation, env_reward, terminated, truncated, info = self.env.step(actions)
        if (ours := fresh & ~self._env_ended).any():
            observation, first_info = self._reset_inner(ours, None, {"reset_mask": ours.copy()})
            info = overlay(info, first_info, ours)
        if fresh.any():
            self._begin(fresh)
        state, before = self._source.poses(self.env), self._xy
        self._xy = np.where(np.asarray(state.valid)[..., None], self._position(state), before)
        flags = (np.asarray(flag, bool) & ~fresh for flag in (state.collided, state.off_road, terminated, truncated))
        kept = np.where(~fresh & (config.env_reward_weight > 0), env_reward, 0.0)
        events = Events._make((*flags, kept, np.asarray(state.in_goal, bool)))
        fix = locate(config, self._route, self._memory, before.T, self._xy.T)
        self._memory, parts, outcome = route_reward(config, self._route, self._memory, fix, events)
        terms = np.where(fresh, 0.0, parts)
        self._ended, self._env_ended = outcome != 0, events.terminated | events.truncated
        info = self._info(info, terms, outcome, np.ones(self.num_envs, bool))
        return observation, terms.sum(axis=0), *endings(outcome), info

    def _position(self, state: SimulatorState) -> np.ndarray:
        if state.xy.shape != (self.num_envs, 2):
            raise ValueError(f"the source must give positions of shape {self.num_envs, 2}, not {state.xy.shape}")
        return sources.position(state, self._origin)

    def _reset_inner(self, mask: np.ndarray, seed: Any, options: dict[str, Any] | None) -> tuple[Any, Any]:
        others = None if mask.all() else self._source.poses(self.env).map_xy[~mask]
        result = self.env.reset(seed=seed, options=options)
        if others is not None and not np.array_equal(others, self._source.poses(self.env).map_xy[~mask], True):
            raise ValueError(
                f"{type(self.env.unwrapped).__name__} ignores options['reset_mask'], so single sub-envs cannot "
                f"be reset: use SyncVectorEnv or AsyncVectorEnv, {_WRAP_EACH}"
            )
        return result

    def _begin(self, mask: np.ndarray) -> None:
        """Read the routes of the sub-envs that have just been reset."""
        count, indices = self.num_envs, np.flatnonzero(mask)
        routes, cursors = list(self._routes) or [None] * count, {}
        for i, state in zip(indices, self._source.starts(self.env, indices), strict=True):
            try:
                self._origin[i], self._xy[i] = state.origin, sources.position(state, state.origin)
                routes[i], cursors[i] = RouteTable.begin(state, self.reward_config, self._xy[i])
            except ValueError as error:
                raise ValueError(f"env {i}: {error}") from None
        if not (self._routes and all(self._route.put(i, routes[i]) for i in indices.tolist())):
            self._route = RouteTable.stack(routes)
        self._routes = routes
        paths, old = self._route.start.shape[1], self._memory.cursor
        cursor = old[:, padded_runs(np.array(old.shape[1:]), paths)[0]]
        for i, own in cursors.items():
            cursor[i] = own[padded_runs(np.array(own.shape), paths)[0]]
        self._memory = Progress(cursor, *(np.where(mask, 0.0, field) for field in self._memory[1:]))
        self._ended, self._env_ended = self._ended & ~mask, self._env_ended & ~mask

    def _info(self, info: Any, terms: np.ndarray, outcome: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
        memory = self._memory
        added = reward_info(memory.frontier - memory.skipped, memory.off_route.copy(), terms, outcome)
        return with_reward_info(info, with_masks(added, mask))


def _own_state(envs: gym.vector.VectorEnv) -> Any:
    try:
        return envs.unwrapped.simulator_state  # type: ignore[attr-defined]
    except AttributeError:
        raise ValueError(
            f"{type(envs.unwrapped).__name__} has no batched simulator_state: "
            f"pass source=Waypoints(route, position), {_WRAP_EACH}"
        ) from None


class _BatchedStates:
    """A function that gives a batched state, behind the two methods that `Waypoints` has for vector envs."""

    def __init__(self, source: sources.Source):
        sources.check(source)
        self.source = source

    def poses(self, envs: Any) -> SimulatorState:
        return sources.read(self.source, envs)

    def starts(self, envs: Any, indices: np.ndarray) -> list[SimulatorState]:
        if hasattr(self.source, "reset"):
            self.source.reset(envs)
        state = self.poses(envs).map_fields(lambda array, _: np.asarray(array)).broadcast()
        if state.shape != (envs.num_envs,):
            raise ValueError(f"the source must give a state of shape {(envs.num_envs,)}, not {state.shape}")
        return [state.map_fields(lambda array, _, i=i: array[i]) for i in indices]  # type: ignore[misc]
