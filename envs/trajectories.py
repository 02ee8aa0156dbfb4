"""Episodes step by step: recording them from a batch, and saving them."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from routegym.envs.engine.batch import Batch
from routegym.envs.outputs import trajectories_path
from routegym.envs.readings import Reading
from routegym.reward import Outcome
from routegym.scenarios.delays import Delays

_CHUNK_STEPS = 256  # of the whole batch, kept before they are sorted by env; most episodes are shorter


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trajectory:
    """One episode. Each array has a row for the start, and then one for each step."""

    episode: int  # its index in `Evaluation.episodes`, and in the scenarios
    scenario: str
    outcome: Outcome
    xy: np.ndarray  # (rows, 2) float64, in map coordinates
    yaw: np.ndarray
    speed: np.ndarray
    action: np.ndarray  # (rows, 2): the one that led to this row; 0 at the start
    reward: np.ndarray
    route_progress: np.ndarray
    off_route_distance: np.ndarray
    contact: np.ndarray
    speed_limit: np.ndarray  # infinite where unknown
    ran_red_light: np.ndarray
    time_to_collision: np.ndarray
    log_distance: np.ndarray
    delays: Delays | None  # each field is (rows, places); `None` if the traffic replays its logs

    def delays_at(self, timestep: int) -> Delays | None:
        """For `scenario.others(timestep, delays)`, which gives the road users as they were at that step."""
        return None if self.delays is None else Delays(*(field[timestep] for field in self.delays))

    def __repr__(self) -> str:
        return f"<Trajectory of {self.scenario}: {self.outcome.name} after {len(self.xy) - 1} steps>"


_ARRAYS = [field.name for field in dataclasses.fields(Trajectory) if field.type is np.ndarray]
_DELAYS = [f"delay_{name}" for name in Delays._fields]


class Recorder:
    """Keeps the steps of the running episodes of a batch."""

    def __init__(self, batch: Batch):
        self._batch = batch
        self._chunk: np.ndarray | None = None  # (steps, envs), with a named field for each array
        self._filled = 0
        self._first = np.zeros(batch.count, int)  # the step of the chunk at which each env's episode begins
        self._earlier: dict[int, list[np.ndarray]] = {}  # by env, its episode's parts of earlier chunks

    def add(self, reading: Reading, wanted: np.ndarray) -> None:
        """Take the batch's latest step, for the envs in the mask `wanted`."""
        if not wanted.any():
            return
        arrays = self._arrays(reading)
        if self._chunk is None:
            fields = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
            self._chunk = np.zeros((_CHUNK_STEPS, self._batch.count), fields)
        goes_on = self._batch.rows[self._batch.at.state.timestep] > 0
        if self._filled == _CHUNK_STEPS:
            for env in np.flatnonzero(wanted & goes_on).tolist():
                self._earlier.setdefault(env, []).append(self._chunk[self._first[env] :, env].copy())
            self._first[:], self._filled = 0, 0
        self._first[~goes_on] = self._filled
        for name, array in arrays.items():
            self._chunk[name][self._filled] = array
        self._filled += 1

    def take(self, env: int, episode: int) -> Trajectory:
        """The episode that has just ended in an env."""
        assert self._chunk is not None
        batch, scenario = self._batch, self._batch.scenario(env)
        parts = [*self._earlier.pop(env, []), self._chunk[self._first[env] : self._filled, env]]
        arrays = {name: np.concat([part[name] for part in parts]) for name in self._chunk.dtype.names or ()}
        arrays["xy"] = arrays["xy"] + scenario.origin
        delays = Delays(*map(arrays.pop, _DELAYS)) if _DELAYS[0] in arrays else None
        outcome = Outcome(int(batch.rows[batch.at.state.outcome, env]))
        return Trajectory(episode, scenario.name, outcome, delays=delays, **arrays)

    def drop(self, env: int) -> None:
        """Forget the episode that has just ended in an env."""
        self._earlier.pop(env, None)

    def _arrays(self, reading: Reading) -> dict[str, np.ndarray]:
        rows, at, pose = self._batch.rows, self._batch.at, self._batch.at.state.pose
        arrays = {
            "xy": rows[[pose.x, pose.y]].T,
            "yaw": rows[pose.yaw],
            "speed": reading.speed.astype(np.float32),
            "action": np.array([reading.acceleration, reading.steering], np.float32).T,
            "reward": rows[at.reward],
            "route_progress": rows[at.route_progress],
            "off_route_distance": rows[at.off_route_distance],
            "contact": rows[at.contact] > 0,
            "speed_limit": reading.speed_limit.astype(np.float32),
            "ran_red_light": reading.ran_red_light > 0,
            "time_to_collision": reading.time_to_collision.astype(np.float32),
            "log_distance": reading.log_distance.astype(np.float32),
        }
        return arrays | _named(self._batch.delays())


def _named(delays: Delays | None) -> dict[str, np.ndarray]:
    return {} if delays is None else dict(zip(_DELAYS, delays, strict=True))


def save(trajectories: Sequence[Trajectory], out: str | os.PathLike[str]) -> None:
    """Write them end to end as an `.npz`, in which trajectory `i` has the rows `offsets[i] : offsets[i + 1]`."""
    path = trajectories_path(out)
    each = [{name: getattr(one, name) for name in _ARRAYS} | _named(one.delays) for one in trajectories]
    arrays: dict[str, Any] = {
        "episode": np.array([one.episode for one in trajectories], np.int64),
        "scenario": np.array([one.scenario for one in trajectories], str),
        "outcome": np.array([one.outcome.name.lower() for one in trajectories], str),
        "offsets": np.cumsum([0, *(len(one.xy) for one in trajectories)]),
    }
    for name in each[0] if each else _ARRAYS:
        arrays[name] = np.concat([one[name] for one in each] or [np.empty(0)])
    with path.open("wb") as file:  # given a name, NumPy would add `.npz` to one that ends in `.NPZ`
        np.savez_compressed(file, **arrays)
