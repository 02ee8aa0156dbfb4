"""What the single and the vector envs share: their arguments, and which scenario each episode gets."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from routegym import checks
from routegym.envs import drawing, observations
from routegym.envs.engine.batch import Batch
from routegym.envs.engine.pool import Pool
from routegym.envs.engine.stepper import each
from routegym.envs.inputs import scenario_set
from routegym.envs.moment import Moment
from routegym.envs.parts import Entry
from routegym.envs.settings import Scenarios, parts_of
from routegym.envs.time_limit import NO_LIMIT
from routegym.reward import Outcome, RewardConfig, RewardTerms, endings, reward_info
from routegym.wrappers.observation import BOUND

METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}
_COLLISION, _OFF_ROAD = int(Outcome.COLLISION), int(Outcome.OFF_ROAD)
_OWN_TERMS = len(RewardTerms._fields)
_POOL_EPISODES = 128


def _box(entry: Entry) -> gym.spaces.Box:
    """The space of all the values of an array's type."""
    dtype: Any = entry.dtype
    if dtype.kind == "b":
        return gym.spaces.Box(0, 1, entry.shape, dtype)
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return gym.spaces.Box(limits.min, limits.max, entry.shape, dtype)


def check_options(options: dict[str, Any] | None) -> None:
    """Raise if `reset` has no use for one of these options."""
    if unknown := (options or {}).keys() - {"scenario"}:
        raise ValueError(f"unknown reset option {unknown.pop()!r}; the option is 'scenario'")


class Episodes:
    """Deals scenarios to a batch of envs. JAX is not started until the first reset, so this is safe to fork."""

    def __init__(
        self,
        count: int,
        scenarios: Scenarios,
        render_mode: str | None,
        config: RewardConfig | None,
        settings: Mapping[str, Any],
    ):
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        self.count = count = checks.whole_number("num_envs", count, minimum=1)
        self.render_mode, self.config, self.parts = render_mode, config, parts_of(settings)
        limit, size = settings.get("max_episode_steps"), settings.get("pool_size")
        self._limit = None if limit in (None, NO_LIMIT) else checks.whole_number("max_episode_steps", limit, minimum=1)
        self._pool_size = None if size is None else checks.whole_number("pool_size", size, minimum=1)
        self._pool_episodes = checks.whole_number("pool_episodes", settings.get("pool_episodes", _POOL_EPISODES), 1)
        self.scenarios = scenario_set(scenarios)
        self._batch: Batch | None = None
        self._streams, self._dealt = np.zeros(count, np.uint64), 0

    def spaces(self) -> tuple[gym.Space, gym.spaces.Box]:
        """One env's observation and action spaces."""
        actions, entries = gym.spaces.Box(-1, 1, (2,)), self.parts.observation
        if isinstance(entries, dict):
            return gym.spaces.Dict(each(_box, entries)), actions
        is_default = self.parts.observe is observations.default
        return gym.spaces.Box(-BOUND, BOUND, entries.shape) if is_default else _box(entries), actions

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self._batch

    def reset(self, rng: list[Any], options: dict[str, Any] | None, envs: np.ndarray | None = None) -> None:
        """Start episodes in `envs`, or in all. `rng` has a generator for each env that is seeded anew."""
        check_options(options)
        chosen = self._chosen((options or {}).get("scenario"))
        for env, generator in enumerate(rng):
            if generator is not None:
                self._streams[env] = generator.integers(2**63)
        if envs is not None:
            places = self.draw(envs) if chosen is None else self._resident(chosen[envs])
            self.batch.observation = each(np.copy, self.batch.observation)  # the caller has the old one
            self.batch.start(places, envs)
            return
        batch = self._batch or Batch(
            Pool.unfilled(self.scenarios, self._pool_size, self.config, self.parts), self.count
        )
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
                running: Any = np.delete(batch.rows[batch.at.state.scenario], envs) if len(batch.rows) else []
                self._dealt *= not pool.refresh(running)
            self._dealt += len(envs)
            return pool.first + np.arange(self._dealt - len(envs), self._dealt) % pool.count
        # SplitMix64. Each env has its own stream, so that it matches a single env with the same seed.
        mixed = self._streams[envs] = self._streams[envs] + np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
        return ((mixed >> 32) * pool.count >> 32).astype(int)

    def step(self, actions: np.ndarray) -> None:
        """Step the batch, and end the episodes that are still running at `max_episode_steps`."""
        batch = self.batch
        batch.step(actions)
        if self._limit is not None:
            timestep, outcome = batch.rows[batch.at.state.timestep], batch.rows[batch.at.state.outcome]
            outcome[(timestep >= self._limit) & (outcome == 0)] = Outcome.TIME_LIMIT

    def endings(self, outcome: Any, timestep: Any) -> tuple[Any, Any]:
        """`terminated` and `truncated`. As under `TimeLimit`, the last step allowed truncates whatever its outcome."""
        terminated, truncated = endings(outcome)
        if self._limit is not None:
            truncated = truncated | (timestep >= self._limit)
        return terminated, truncated

    def infos(self, envs: Sequence[int] | np.ndarray) -> list[dict[str, Any]]:
        """The info of each of these envs, as a single env gives it."""
        batch, at = self.batch, self.batch.at.state
        rows = batch.rows[:, envs]
        scenarios = batch.pool.indices[rows[at.scenario].astype(int)]
        pairs = zip(rows.T.tolist(), scenarios.tolist(), strict=True)
        return [self.info(column, int(column[at.outcome]), scenario) for column, scenario in pairs]

    def info(self, rows: Any, outcome: Any, scenario: Any) -> dict[str, Any]:
        """The info of one env or of all, from their rows of the batch."""
        at = self.batch.at
        terms = rows[at.terms]
        info = {
            "scenario": scenario,
            "collided": outcome == _COLLISION,
            "off_road": outcome == _OFF_ROAD,
            "contact": rows[at.contact] > 0,
        }
        if self.config is not None:
            info.update(reward_info(rows[at.route_progress], rows[at.off_route_distance], terms[:_OWN_TERMS], outcome))
        if self.parts.terms:
            info.setdefault("reward_terms", {}).update(zip(self.parts.terms, terms[_OWN_TERMS:], strict=True))
        return info

    def frame(self, env: int, reward: float, track: np.ndarray | None = None, gaps: tuple[int, ...] = ()) -> np.ndarray:
        """A picture of an env that has earned `reward` so far. Without the route reward, it shows no progress."""
        now = Moment.in_batch(self.batch, env, reward if self.config else None)
        if track is not None:
            now = now._replace(track=track, gaps=gaps)
        return np.array(drawing.frame(self.batch.scenario(env), now))
