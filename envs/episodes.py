"""What the single and the vector envs share: their arguments, and which scenario each episode gets."""

from typing import Any

import gymnasium as gym
import numpy as np

from routegym import checks
from routegym.envs.batch import CONTACT, OFF_ROUTE, PLACE, PROGRESS, TERMS, Batch
from routegym.envs.inputs import scenario_set
from routegym.envs.observation import OBSERVATION_SIZE
from routegym.envs.pool import Pool
from routegym.reward import Outcome, RewardConfig, reward_info
from routegym.wrappers.observation import BOUND

METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}
_COLLISION, _OFF_ROAD = int(Outcome.COLLISION), int(Outcome.OFF_ROAD)


def spaces() -> tuple[gym.spaces.Box, gym.spaces.Box]:
    """One env's observation and action spaces."""
    return gym.spaces.Box(-BOUND, BOUND, (OBSERVATION_SIZE,)), gym.spaces.Box(-1, 1, (2,))


class Episodes:
    """Deals scenarios to a batch of envs. JAX is not started until the first reset, so this is safe to fork."""

    def __init__(
        self,
        count: int,
        paid: bool,
        scenarios: Any = None,
        render_mode: str | None = None,
        pool_size: int | None = None,
        pool_episodes: int = 128,
        **settings: Any,
    ):
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        if "ego" in settings:
            raise TypeError("ego is an argument of load: pass scenarios=routegym.scenarios.load(path, ego=...)")
        if settings and not paid:
            raise TypeError(f"Drive-v0 has no setting {next(iter(settings))!r}; RouteDrive-v0 takes the reward's")
        self.count, self.config = count, RewardConfig.from_settings(settings) if paid else None
        self._pool_size = None if pool_size is None else checks.whole_number("pool_size", pool_size, minimum=1)
        self._pool_episodes = checks.whole_number("pool_episodes", pool_episodes, minimum=1)
        self.scenarios = scenario_set(scenarios)
        self._batch: Batch | None = None
        self._streams, self._dealt = np.zeros(count, np.uint64), 0

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self._batch

    def reset(self, rng: list[Any], options: dict[str, Any] | None, envs: np.ndarray | None = None) -> None:
        """Start episodes in `envs`, or in all. `rng` has a generator for each env that is seeded anew."""
        if unknown := (options or {}).keys() - {"scenario"}:
            raise ValueError(f"unknown reset option {unknown.pop()!r}; the option is 'scenario'")
        chosen = self._chosen((options or {}).get("scenario"))
        for env, generator in enumerate(rng):
            if generator is not None:
                self._streams[env] = generator.integers(2**63)
        if envs is not None:
            places = self.draw(envs) if chosen is None else self._resident(chosen[envs])
            self.batch.observation = self.batch.observation.copy()  # the caller has the old one
            self.batch.start(places, envs)
            return
        batch = self._batch or Batch(Pool.unfilled(self.scenarios, self._pool_size, self.config), self.count)
        if rng[0] is not None:
            batch.pool.restart(int(self._streams[0]))
            self._dealt = 0
        self._batch = batch
        if chosen is not None and batch.pool.streams:
            wanted = np.unique(chosen)
            if batch.pool.load(wanted) < len(wanted):
                raise ValueError(f"{len(wanted)} chosen scenarios do not fit the pool: raise pool_size")
            self._dealt = self._pool_episodes * len(wanted)
        batch.start(self.draw(np.arange(self.count)) if chosen is None else self._resident(chosen))

    def _chosen(self, scenario: Any) -> np.ndarray | None:
        if scenario is None:
            return None
        index, size = np.asarray(scenario), len(self.scenarios)
        if index.dtype.kind not in "iu" or index.shape not in ((), (self.count,)):
            each = f", or one for each of the {self.count} envs" if self.count > 1 else ""
            raise ValueError(f"options['scenario'] must be an index{each}, not {scenario!r}")
        if ((index < 0) | (index >= size)).any():
            raise ValueError(f"options['scenario'] must be from 0 to {size - 1}, not {scenario!r}")
        return np.broadcast_to(index, self.count)

    def _resident(self, indices: np.ndarray) -> np.ndarray:
        pool = self.batch.pool
        if not pool.streams:
            return indices
        found = pool.indices[pool.first : pool.first + pool.count] == indices[:, None]
        if not found.any(axis=1).all():
            raise ValueError("with a pool, options['scenario'] needs a reset of all envs: leave out reset_mask")
        return pool.first + found.argmax(axis=1)

    def draw(self, envs: np.ndarray) -> np.ndarray:
        """The places of the next scenarios of these envs, whose episodes are over."""
        batch = self.batch
        pool = batch.pool
        if pool.streams:
            if self._dealt >= self._pool_episodes * pool.count:
                self._dealt *= not pool.refresh(np.delete(batch.rows[PLACE], envs) if len(batch.rows) else [])
            self._dealt += len(envs)
            return pool.first + np.arange(self._dealt - len(envs), self._dealt) % pool.count
        # SplitMix64. Each env has its own stream, so that it matches a single env with the same seed.
        mixed = self._streams[envs] = self._streams[envs] + np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
        return ((mixed >> 32) * pool.count >> 32).astype(int)

    def info(self, rows: Any, outcome: Any, scenario: Any) -> dict[str, Any]:
        """The info of one env or of all, from their rows of the batch."""
        info = {"scenario": scenario, "collided": outcome == _COLLISION, "off_road": outcome == _OFF_ROAD}
        info["contact"] = rows[CONTACT] > 0
        if self.config is not None:
            info.update(reward_info(rows[PROGRESS], rows[OFF_ROUTE], rows[TERMS], outcome))
        return info
