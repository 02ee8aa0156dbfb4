"""The route reward for a whole vector env, in one batched computation a step."""

import copy
from typing import Any, Unpack

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from routegym import reward
from routegym.reward import Memory, RewardConfig, RewardSettings, RewardTerms, endings, reward_info
from routegym.reward.episode import UnusableStart
from routegym.route import Route
from routegym.trees import leaves, mapped, put_padded
from routegym.wrappers import sources
from routegym.wrappers.infos import overlay, with_masks, with_reward_info
from routegym.wrappers.route_reward import RESET_TRIES
from routegym.wrappers.sources.reading import NO_POSITION_AT_RESET, SEVERAL_AGENTS, Reading, VectorReader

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

    def __init__(self, env: gym.vector.VectorEnv, source: Any = None, **settings: Unpack[RewardSettings]):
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
        elif not hasattr(source, "poses"):
            sources.check(source)
        self._reader: VectorReader = copy.copy(sources.vector_reader(source))
        fixed = self._reader.fixed_route
        if fixed is not None and fixed.shape not in ((), (self.num_envs,)):
            raise ValueError(f"route must be one Route or a batch of {self.num_envs}, not of shape {fixed.shape}")
        self._route: Any = fixed
        self._routes: dict[int, Route] = {}
        self._memory: Any = None
        self._ended, self._env_ended = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        mask = np.array(options.get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.all():
            self._memory = None
        elif self._memory is None:
            raise gym.error.ResetNeeded("reset every env once before passing a reset_mask")
        observation, info = self._reset_inner(mask, seed, options)
        observation, info = self._begin(mask, observation, info, options)
        return observation, self._info(info, np.zeros((len(RewardTerms._fields), self.num_envs)), mask)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        config, fresh = self.reward_config, self._ended
        if self._memory is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        if self._mode == AutoresetMode.DISABLED and fresh.any():
            raise gym.error.ResetNeeded(f"env {fresh.argmax()} has ended: reset it with options['reset_mask']")
        observation, env_reward, terminated, truncated, info = self.env.step(actions)
        if np.shape(terminated) != fresh.shape:
            raise ValueError(f"terminated must be one flag for each of the {self.num_envs} envs; {SEVERAL_AGENTS}")
        now = self._reader.read_all(self.env, info)

        # The episodes of the fresh envs have ended, so this step earns them nothing.
        last_xy = np.column_stack([self._memory.x, self._memory.y]) + self._route.origin
        self._memory, result = reward.step(
            self._route,
            self._memory,
            np.where((np.asarray(now.valid) & ~fresh)[:, None], now.xy, last_xy),
            collided=now.collided,
            off_road=now.off_road,
            arrived=now.arrived,
            terminated=terminated,
            truncated=truncated,
            in_goal=np.asarray(now.in_goal),
            env_reward=np.asarray(env_reward) if config.env_reward_weight else 0.0,
            config=config,
        )
        if (ours := fresh & ~self._env_ended).any():
            observation, first_info = self._reset_inner(ours, None, {"reset_mask": ours.copy()}, now)
            info = overlay(info, first_info, ours)
        if fresh.any():
            observation, info = self._begin(fresh, observation, info, {})

        outcome = self._memory.outcome
        self._ended, self._env_ended = outcome != 0, np.asarray(terminated, bool) | np.asarray(truncated, bool)
        info = self._info(info, result.reward_terms, np.ones(self.num_envs, bool))
        return observation, result.reward, *endings(outcome), info

    def _reset_inner(self, mask: np.ndarray, seed: Any, options: dict[str, Any], before: Reading | None = None) -> Any:
        """Reset the sub-envs in `mask`, and check that the others stay where they were `before`."""
        if not mask.all():
            before = before or self._reader.read_all(self.env, None)
        arguments: dict[str, Any] = {"options": dict(options)} if options else {}
        result = self.env.reset(seed=seed, **arguments)
        if before and not np.array_equal(before.xy[~mask], self._reader.read_all(self.env, None).xy[~mask], True):
            raise ValueError(
                f"{type(self.env.unwrapped).__name__} ignores options['reset_mask'], so single sub-envs cannot "
                f"be reset: use SyncVectorEnv or AsyncVectorEnv, {_WRAP_EACH}"
            )
        return result

    def _begin(self, mask: np.ndarray, observation: Any, info: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        """Start the episodes of the sub-envs that have just been reset, and reset again those that cannot start."""
        unread, errors = mask, []
        while reasons := self._read_routes(unread) or self._restart(mask):
            errors.append("env {}: {}".format(*next(iter(reasons.items()))))
            if len(errors) == RESET_TRIES:
                self._memory = None
                raise ValueError(errors[0])
            unread = np.isin(np.arange(self.num_envs), list(reasons))
            observation, first_info = self._reset_inner(unread, None, {**options, "reset_mask": unread.copy()})
            info = overlay(info, first_info, unread)
        if errors:
            gym.logger.warn("a sub-env was reset again, because of %s", errors[0])
        self._ended = self._ended & ~mask
        return observation, info

    def _read_routes(self, mask: np.ndarray) -> dict[int, str]:
        """Read the routes of some sub-envs. Returns why any has none."""
        if self._reader.fixed_route is not None:
            return {}
        indices, reasons = np.flatnonzero(mask).tolist(), {}
        routes = self._reader.routes(self.env, indices, self.reward_config.max_distance)
        for i, route in zip(indices, routes, strict=True):
            if isinstance(route, ValueError):
                reasons[i] = str(route)
            elif route is not self._routes.get(i):
                self._routes[i] = route
                if self._route is not None and not _put(self._route, i, route):
                    self._route = None
        if self._route is None and not reasons:
            self._route = Route.stack(self._routes[i] for i in range(self.num_envs))
            self._memory = self._memory and _with_lanes(self._memory, self._route.lanes.goal.shape[-1])
        return reasons

    def _restart(self, mask: np.ndarray) -> dict[int, str]:
        """Start the reward of some sub-envs, or else return why some cannot start."""
        now = self._reader.read_all(self.env, None)
        if (missing := mask & ~np.asarray(now.valid, bool)).any():
            return dict.fromkeys(np.flatnonzero(missing).tolist(), NO_POSITION_AT_RESET)
        try:
            if self._memory is None:
                self._memory = reward.init(self._route, now.xy, self.reward_config)
            else:
                self._memory = reward.restart(self._route, self._memory, now.xy, mask, self.reward_config)
        except UnusableStart as error:
            return {i: why for (i,), why in error.reasons.items()}
        return {}

    def _info(self, info: Any, terms: Any, mask: np.ndarray) -> dict[str, Any]:
        progress, outcome = self._memory.progress, self._memory.outcome.astype(int)
        added = reward_info(progress.frontier - progress.skipped, progress.off_route.copy(), terms, outcome)
        return with_reward_info(info, with_masks(added, mask))


def _put(batch: Route, row: int, route: Route) -> bool:
    """Make `route` one row of a batch, in place. Returns false if it does not fit."""
    if route.table.x.size > batch.table.x.shape[-1] or route.lanes.goal.size > batch.lanes.goal.shape[-1]:
        return False
    for rows, values in zip(leaves(batch), leaves(route), strict=True):
        put_padded(rows, row, values)
    return True


def _with_lanes(memory: Memory, count: int) -> Memory:
    """A memory for routes that are now padded to `count` lanes."""
    lanes = np.arange(count)
    lanes[memory.progress.cursor.shape[-1] :] = 0
    return mapped(lambda field: field[:, lanes] if field.ndim > 1 else field, memory)


def _own_state(envs: gym.vector.VectorEnv) -> Any:
    try:
        return envs.unwrapped.simulator_state  # type: ignore[attr-defined]
    except AttributeError:
        raise ValueError(
            f"{type(envs.unwrapped).__name__} has no batched simulator_state: "
            f"pass source=Waypoints(route, position), {_WRAP_EACH}"
        ) from None
