"""Driving every scenario of a set once, and the rates of the outcomes."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from routegym import checks
from routegym.envs import drawing
from routegym.envs.batch import CONTACT, OUTCOME, PROGRESS, PUBLIC, REWARD, TIMESTEP, Batch, trace_step
from routegym.envs.drivers import follow
from routegym.envs.inputs import checked_actions, scenario_set
from routegym.envs.pool import Pool
from routegym.reward import Outcome, RewardConfig
from routegym.scenarios import Scenario
from routegym.scenarios.build import MAX_LOG_SPEED_M_S
from routegym.scenarios.loading import progress_bar
from routegym.scenarios.scenario import STEP_S
from routegym.wrappers.trace import Trace

POLICIES = ("follow", "log", "random")
_Z = 1.959964  # of a two-sided 95% interval


class Episode(NamedTuple):
    """How one scenario went."""

    scenario: str
    steps: int
    reward: float  # the episode's return
    route_progress: float
    outcome: Outcome
    contact: bool  # whether the SDC ever touched a road user, whoever was to blame


class Rate(NamedTuple):
    """A share of the episodes, with its 95% Wilson score interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: int, count: int) -> "Rate":
        middle, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
        low, high = ((middle + sign * spread) / (count + _Z**2) for sign in (-1, 1))
        return cls(hits / count, low if hits else 0.0, high if hits < count else 1.0)


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """The episodes of `evaluate`, in the order of their scenarios."""

    episodes: list[Episode]
    recorded: list[tuple[Scenario, Trace]]

    @property
    def rates(self) -> dict[Outcome, Rate]:
        """The rate of each ending."""
        counts = np.bincount([episode.outcome for episode in self.episodes], minlength=len(Outcome)).tolist()
        return {outcome: Rate.of(counts[outcome], len(self.episodes)) for outcome in Outcome if outcome}

    @property
    def success_rate(self) -> float:
        return self.rates[Outcome.GOAL].value

    def save_picture(self, out: str | os.PathLike[str]) -> None:
        """Draw the recorded episodes as a `.gif`, or the end of the first as a `.png`."""
        if not self.recorded:
            raise ValueError("no episode was recorded: pass record=1 or more to evaluate")
        drawing.save(self.recorded, out)

    def __repr__(self) -> str:
        rates = sorted(self.rates.items(), key=lambda item: -item[1].value)
        parts = [f"{o.name.lower()} {r.value:.1%} ({r.low:.1%} to {r.high:.1%})" for o, r in rates if r.value]
        return f"{len(self.episodes)} episode{'s' * (len(self.episodes) != 1)}: {', '.join(parts)}"


def evaluate(
    policy: Callable[[np.ndarray], Any] | str,
    scenarios: Any = None,
    *,
    seed: int = 0,
    batch_size: int = 512,
    record: int = 1,
    **settings: Any,
) -> Evaluation:
    """Drive every scenario exactly once.

    Args:
        policy: A function from observations (n, 87) to actions (n, 2), on NumPy or JAX; or `"follow"`, `"random"`
            or `"log"`, which replays each logged drive. `n` is the same in every call.
        scenarios: A scenario set or a path; by default, the environment's generated ones.
        seed: For `"random"`.
        batch_size: How many scenarios are driven at a time.
        record: How many of the first episodes to keep for `Evaluation.save_picture`.
        settings: The fields of `RewardConfig`.
    """
    if not callable(policy) and policy not in POLICIES:
        raise ValueError(f"policy must be a function or one of {', '.join(POLICIES)}, not {policy!r}")
    config, rng = RewardConfig.from_settings(settings), np.random.default_rng(checks.whole_number("seed", seed))
    checks.whole_number("record", record)
    scenarios = scenario_set(scenarios)
    count = min(checks.whole_number("batch_size", batch_size, minimum=1), len(scenarios))
    size, replay = None if scenarios.in_memory else count, policy == "log"
    pool = Pool.unfilled(scenarios, size, config, *[MAX_LOG_SPEED_M_S * STEP_S] * replay)
    named = {"follow": follow, "random": lambda _: rng.uniform(-1, 1, (count, 2)), "log": None}
    batch, result = Batch(pool, count, replay), Evaluation([], [])
    with progress_bar(total=len(scenarios), desc="driving", unit="episode") as bar:
        for places in _batches(pool, count):
            for finished in _drive(batch, places, policy if callable(policy) else named[policy], result, record):
                bar.update(finished)
    return result


def _batches(pool: Pool, count: int) -> Iterator[np.ndarray]:
    """The places of all the pool's scenarios, at most `count` at a time."""
    done, total = 0, len(pool.scenarios)
    while done < total:
        wanted = np.arange(done, min(done + count, total))
        places = np.arange(pool.load(wanted)) + pool.first if pool.streams else wanted
        done += len(places)
        yield places


def _drive(batch: Batch, places: np.ndarray, policy: Any, result: Evaluation, record: int) -> Iterator[int]:
    """Add an episode to `result` for each of `places`, and yield how many end at each step."""
    batch.start(np.resize(places, batch.count))
    scenarios = [batch.scenario(env) for env in range(batch.count)]
    traces = [Trace(batch.state(env)) for env in range(min(record - len(result.recorded), len(places)))]
    running, total, last = np.arange(batch.count) < len(places), np.zeros(batch.count), batch.rows[:PUBLIC].copy()
    lengths = np.array([len(scenario.log) for scenario in scenarios])
    logs, begins = np.concat([scenario.log for scenario in scenarios]), np.cumsum(lengths) - lengths
    touched = last[CONTACT] > 0
    while running.any():
        if policy is None:
            batch.step(logs[begins + np.minimum(batch.rows[TIMESTEP].astype(int) + 1, lengths - 1)])
        else:
            batch.step(checked_actions(policy(batch.observation), (batch.count, 2)))
        last[:, running] = batch.rows[:PUBLIC, running]
        total += running * last[REWARD]
        touched |= last[CONTACT] > 0
        for env, trace in enumerate(traces):
            if running[env]:
                trace.add(trace_step(last[:, env].tolist()))
                trace.outcome = int(last[OUTCOME, env])
        ended = running & (last[OUTCOME] > 0)
        running &= ~ended
        yield int(ended.sum())
    result.recorded.extend(zip(scenarios, traces, strict=False))
    ends = zip(scenarios[: len(places)], last.T.tolist(), total.tolist(), touched.tolist(), strict=False)
    for scenario, row, reward, contact in ends:
        outcome = Outcome(int(row[OUTCOME]))
        result.episodes.append(Episode(scenario.name, int(row[TIMESTEP]), reward, row[PROGRESS], outcome, contact))
