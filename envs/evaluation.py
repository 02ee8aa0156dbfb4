"""Driving every scenario of a set once."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Unpack

import numpy as np

from routegym import checks
from routegym.envs import observations, outputs, pictures, readings
from routegym.envs.engine.batch import Batch
from routegym.envs.engine.pool import DEFAULT_SIZE, Pool
from routegym.envs.engine.stepper import each
from routegym.envs.inputs import checked_actions, scenario_set
from routegym.envs.measures import Episode, Tally
from routegym.envs.parts import Parts
from routegym.envs.policies import POLICIES, Act, Policy, actor
from routegym.envs.readings import MeasuringParts, Reading
from routegym.envs.results import Evaluation
from routegym.envs.schedule import IDLE, Schedule
from routegym.envs.settings import Scenarios, SimulatorSettings, check_names, config_of, parts_of
from routegym.envs.trajectories import Recorder, Trajectory
from routegym.scenarios import ScenarioSet
from routegym.scenarios.progress import progress_bar


def evaluate(
    policy: Policy,
    scenarios: Scenarios = None,
    *,
    seed: int = 0,
    batch_size: int = 512,
    record: int | Literal["all", "failed"] = 1,
    failures: str | os.PathLike[str] | None = None,
    **settings: Unpack[SimulatorSettings],
) -> Evaluation:
    """Drive every scenario exactly once, and measure each drive.

    Args:
        policy: A function from a batch of `n` observations to actions (n, 2), on NumPy or JAX, with the same `n` in
            every call. If it has a parameter `episode_start` or a method `reset(mask)`, that gets `n` bools, which
            are true where an observation is its episode's first. Or `"follow"`, `"random"`, `"expert"`, which drives
            by `Simulator.expert_action`, or `"log"`, which puts the car on its log.
        scenarios: A scenario set or a path; by default, the environment's generated ones.
        seed: For `"random"`.
        batch_size: How many scenarios are driven at a time.
        record: Whose trajectories to keep: those of this many first episodes, of `"all"`, or of the `"failed"`.
        failures: A folder in which to draw each failed episode.
        settings: As for `Simulator`.
    """
    parts = MeasuringParts.of(_parts_for(policy, settings))
    config, seed = config_of(settings), checks.whole_number("seed", seed)
    if isinstance(record, str) and record not in ("all", "failed"):
        raise ValueError(f"record must be a number of episodes, 'all' or 'failed', not {record!r}")
    scenarios = scenario_set(scenarios)
    keeps_first = {"all": len(scenarios), "failed": 0}[record] if isinstance(record, str) else record
    keeps_first = checks.whole_number("record", keeps_first)
    count = min(checks.whole_number("batch_size", batch_size, minimum=1), len(scenarios))
    folder = None if failures is None else outputs.made_folder("failures", failures)
    needs_failed = record == "failed" or folder is not None

    batch = Batch(Pool.unfilled(scenarios, _pool_size(scenarios, count), config, parts), count)
    schedule, tally, recorder = Schedule(batch), Tally(batch), Recorder(batch)
    episodes: dict[int, Episode] = {}
    kept: dict[int, Trajectory] = {}
    with progress_bar(total=len(scenarios), desc="driving", unit="episode") as bar:
        for reading, ended in _steps(batch, schedule, actor(policy, count, seed)):
            tally.add(reading)
            recorder.add(reading, (schedule.episode != IDLE) & (needs_failed | (schedule.episode < keeps_first)))
            for env in ended:
                index = schedule.episode.item(env)
                episode = episodes[index] = tally.episode(env)
                keeps = index < keeps_first or (record == "failed" and episode.failed)
                draws = folder is not None and episode.failed
                if not (keeps or draws):
                    recorder.drop(env)
                    continue
                trajectory = recorder.take(env, index)
                if keeps:
                    kept[index] = trajectory
                if folder is not None and draws:
                    pictures.save_failure(batch.scenario(env), trajectory, folder)
            bar.update(len(ended))
    order = sorted(kept)
    return Evaluation([episodes[i] for i in sorted(episodes)], [kept[i] for i in order], _only(scenarios, order))


def _pool_size(scenarios: ScenarioSet, count: int) -> int:
    """Twice the batch, so that the long episodes of one half have mostly ended when the other half is used up."""
    return max(2 * count, DEFAULT_SIZE) if scenarios.in_memory else 2 * count


def _only(scenarios: ScenarioSet, indices: list[int]) -> ScenarioSet:
    """These scenarios, in a set that keeps no others in memory, and leaves those of a pack there."""
    chosen = scenarios[np.array(indices, int)]
    return ScenarioSet(chosen) if chosen.in_memory else chosen


def _parts_for(policy: Policy, settings: Mapping[str, Any]) -> Parts:
    if not callable(policy) and policy not in POLICIES:
        raise ValueError(f"policy must be a function or one of {', '.join(POLICIES)}, not {policy!r}")
    check_names(settings, SimulatorSettings)
    parts = parts_of(settings)
    if policy == "follow" and settings.get("observe") not in (None, observations.default):
        raise ValueError("the policy 'follow' reads the default observation, so it cannot be given observe")
    if policy in ("expert", "log"):
        return dataclasses.replace(parts, driver="expert" if policy == "expert" else "log")
    return parts


def _steps(batch: Batch, schedule: Schedule, act: Act) -> Iterator[tuple[Reading, list[int]]]:
    """Drive until every episode has ended. Yields each step's reading, and the envs whose episodes it ends."""
    seen, reading = readings.split(batch.observation)
    while True:
        ended = schedule.ended()
        yield reading, ended
        starts = (batch.rows[batch.at.state.timestep] == 0) & (schedule.episode != IDLE)
        schedule.replace(ended)
        idle = schedule.episode == IDLE
        if idle.all():
            return
        held = _rows_of(seen, idle)
        batch.step(checked_actions(act(seen, starts), (batch.count, 2)))
        seen, reading = readings.split(batch.observation)
        _put_rows(seen, idle, held)  # so that the policy sees no episode but those that are scored


def _rows_of(observation: Any, envs: np.ndarray) -> Any:
    return each(lambda array: array[envs], observation)


def _put_rows(observation: Any, envs: np.ndarray, rows: Any) -> None:
    each(lambda array, part: array.__setitem__(envs, part), observation, rows)
