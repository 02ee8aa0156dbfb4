"""Driving every scenario of a set once, and the rates of the outcomes."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from routegym import checks
from routegym.envs import drawing, observations
from routegym.envs.drivers import follow
from routegym.envs.engine.batch import Batch
from routegym.envs.engine.pool import Pool
from routegym.envs.inputs import checked_actions, scenario_set
from routegym.envs.settings import Scenarios, SimulatorSettings, check_names, config_of, parts_of
from routegym.reward import Outcome
from routegym.scenarios import Scenario
from routegym.scenarios.progress import progress_bar
from routegym.wrappers.trace import Trace

POLICIES = ("follow", "expert", "log", "random")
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
    policy: Callable[[Any], Any] | Literal["follow", "expert", "log", "random"],
    scenarios: Scenarios = None,
    *,
    seed: int = 0,
    batch_size: int = 512,
    record: int = 1,
    **settings: Unpack[SimulatorSettings],
) -> Evaluation:
    """Drive every scenario exactly once.

    Args:
        policy: A function from a batch of `n` observations to actions (n, 2), on NumPy or JAX, with the same `n` in
            every call. Or `"follow"`, `"random"`, `"expert"`, which drives by `Simulator.expert_action`, or `"log"`,
            which puts the car on its log.
        scenarios: A scenario set or a path; by default, the environment's generated ones.
        seed: For `"random"`.
        batch_size: How many scenarios are driven at a time.
        record: How many of the first episodes to keep for `Evaluation.save_picture`.
        settings: As for `Simulator`.
    """
    if not callable(policy) and policy not in POLICIES:
        raise ValueError(f"policy must be a function or one of {', '.join(POLICIES)}, not {policy!r}")
    check_names(settings, SimulatorSettings)
    config, parts = config_of(settings), parts_of(settings)
    if policy == "follow" and parts.observe is not observations.default:
        raise ValueError("the policy 'follow' reads the default observation, so it cannot be given observe")
    if policy in ("expert", "log"):
        parts = dataclasses.replace(parts, driver="expert" if policy == "expert" else "log")
    rng = np.random.default_rng(checks.whole_number("seed", seed))
    checks.whole_number("record", record)
    scenarios = scenario_set(scenarios)
    count = min(checks.whole_number("batch_size", batch_size, minimum=1), len(scenarios))
    named = {"follow": follow, "random": lambda _: rng.uniform(-1, 1, (count, 2))}
    act = policy if callable(policy) else named.get(policy, lambda _: np.zeros((count, 2), np.float32))

    pool = Pool.unfilled(scenarios, None if scenarios.in_memory else count, config, parts)
    batch, result = Batch(pool, count), Evaluation([], [])
    with progress_bar(total=len(scenarios), desc="driving", unit="episode") as bar:
        for places in _batches(pool, count):
            for finished in _drive(batch, places, act, result, record):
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
    at, scenarios = batch.at, [batch.scenario(env) for env in range(len(places))]
    traces = [batch.new_trace(env) for env in range(min(record - len(result.recorded), len(places)))]
    running, returns = np.arange(batch.count) < len(places), np.zeros(batch.count)
    last = batch.rows[: batch.reported].copy()  # of each env's first episode
    touched = last[at.contact] > 0
    while running.any():
        batch.step(checked_actions(policy(batch.observation), (batch.count, 2)))
        last[:, running] = batch.rows[: batch.reported, running]
        returns += running * last[at.reward]
        touched |= last[at.contact] > 0
        for env, trace in enumerate(traces):
            if running[env]:
                trace.add(batch.trace_step(last[:, env].tolist()))
                trace.outcome = int(last[at.state.outcome, env])
        ended = running & (last[at.state.outcome] > 0)
        running &= ~ended
        yield int(ended.sum())
    result.recorded.extend(zip(scenarios, traces, strict=False))
    for env, (scenario, column) in enumerate(zip(scenarios, last.T.tolist(), strict=False)):
        episode = Episode(
            scenario=scenario.name,
            steps=int(column[at.state.timestep]),
            reward=returns.item(env),
            route_progress=column[at.route_progress],
            outcome=Outcome(int(column[at.state.outcome])),
            contact=touched.item(env),
        )
        result.episodes.append(episode)
