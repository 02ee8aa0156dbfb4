"""A batch of episodes behind NumPy arrays: the one engine of the Gymnasium envs and of `evaluate`."""

import weakref
from typing import Any, NamedTuple

import numpy as np

from routegym.arrays import Array
from routegym.envs.engine.pool import Pool
from routegym.envs.engine.stepper import Stepper, blank, each, packing_of
from routegym.envs.state import terms_type
from routegym.reward import Outcome
from routegym.scenarios import Scenario
from routegym.scenarios.delays import Delays
from routegym.state import SimulatorState
from routegym.wrappers.trace import Trace

_CACHED_PATHS = 512  # scenarios


class _Starts(NamedTuple):
    """The first step of each scenario that new episodes are drawn from."""

    rows: np.ndarray
    rest: np.ndarray
    observation: Any


def of_env(observations: Any, env: int) -> Any:
    """One env's observation, as a view."""
    if isinstance(observations, dict):
        return {key: array[env, ...] for key, array in observations.items()}
    return observations[env, ...]


class Batch:
    """`count` episodes in the scenarios of a pool. `rows` and `observation` are new arrays after each step.

    `rows` holds all that the fronts report. `at` is a `Column` of the rows of each field, so `rows[at.state.outcome]`
    holds the outcomes.
    """

    at: Any

    def __init__(self, pool: Pool, count: int):
        self.pool, self.count = pool, count
        self.term_names: tuple[str, ...] = terms_type(tuple(pool.parts.terms))._fields
        self.rows = np.zeros((0, count), np.float32)
        self.observation = blank(np, pool.parts.observation, count)
        self._rest: list[Array] = []  # of the state, in the stepper's shares
        self._whole: tuple[list[Array], np.ndarray] | None = None  # the last of those that was read, and its join
        self._stepper: Stepper | None = None
        self._starts: _Starts | None = None

    def __getstate__(self) -> dict[str, Any]:
        rest = [self._joined(self._rest)] if self._rest else []
        return {**self.__dict__, "_rest": rest, "_whole": None, "_stepper": None, "_starts": None}

    def start(self, places: np.ndarray, envs: np.ndarray | None = None) -> None:
        """Start the scenarios at `places` in all envs, or in place in the given ones."""
        stepper = self._ready()
        if envs is None:
            self.rows, self._rest, self.observation = self._first_steps(stepper, places)
            return
        starts = self._starts = self._starts or self._all_first_steps(stepper)
        chosen, rest = places - self.pool.first, self._joined(self._rest)
        self.rows[:, envs], rest[envs] = starts.rows[:, chosen], starts.rest[chosen]
        self._rest = stepper.split(rest)
        each(lambda now, first: now.__setitem__(envs, first[chosen]), self.observation, starts.observation)

    def step(self, actions: np.ndarray) -> None:
        """Apply `actions` (envs, 2). An episode that has ended starts the scenario that its state names instead."""
        stepper = self._ready()
        self.rows[self.at.action] = actions.T
        self.rows, self._rest, self.observation = stepper.step(self.rows, self._rest)

    def _ready(self) -> Stepper:
        """The stepper for the scenarios that the pool holds now."""
        if self._stepper is None or self._stepper.simulator is not self.pool.on_host:
            self._stepper, self._starts = Stepper(self.pool.on_host, self.count), None
            if self._rest:
                self._rest = self._stepper.split(self._joined(self._rest))
            else:
                packing = packing_of(self.pool.on_host)
                self.at, self._sizes = packing.at, packing.sizes
        return self._stepper

    def _joined(self, rest: list[Array]) -> np.ndarray:
        return np.concat([np.asarray(share) for share in rest])[: self.count]

    def _first_steps(self, stepper: Stepper, places: np.ndarray) -> tuple[np.ndarray, list[Array], Any]:
        rows = np.zeros((self._sizes.rows, self.count), np.float32)
        rows[self.at.state.scenario] = places
        rows[self.at.state.outcome] = Outcome.ENV_ENDED
        return stepper.step(rows, stepper.split(np.zeros((self.count, self._sizes.rest), np.float32)))

    def _all_first_steps(self, stepper: Stepper) -> _Starts:
        drawn = self.pool.first + np.arange(self.pool.count)
        blocks = np.resize(drawn, (-(-len(drawn) // self.count), self.count))
        rows, rests, observations = zip(*(self._first_steps(stepper, places) for places in blocks), strict=True)
        return _Starts(
            rows=np.concat(rows, axis=1),
            rest=np.concat([self._joined(rest) for rest in rests]),
            observation=each(lambda *arrays: np.concat(arrays), *observations),
        )

    def scenario(self, env: int) -> Scenario:
        return self.pool.scenario(int(self.rows[self.at.state.scenario, env]))

    def column(self, env: int) -> list[float]:
        """One env's part of `rows`."""
        return self.rows[:, env].tolist()

    def delays(self, envs: int | slice | np.ndarray = slice(None)) -> Delays | None:
        """The road users that are held up in these envs now, for `Scenario.others`; `None` under replay."""
        at = self.at.state.delays
        if at is None:
            return None
        if self._whole is None or self._whole[0] is not self._rest:
            self._whole = self._rest, self._joined(self._rest)
        rest = self._whole[1][envs]
        return Delays(*(rest[..., span].copy() for span in at))

    def state(self, env: int, column: list[float] | None = None) -> SimulatorState:
        """One env's state in full: now, or when it had an earlier `column` of this episode."""
        scenario, column, at = self.scenario(env), column or self.column(env), self.at.state
        timestep, outcome = int(column[at.timestep]), int(column[at.outcome])
        return SimulatorState(
            xy=np.array([column[at.pose.x], column[at.pose.y]]),
            valid=True,
            log_xy=scenario.log[:, :2].astype(np.float64),
            log_valid=np.ones(len(scenario.log), bool),
            sdc_paths=_paths(scenario),
            origin=scenario.origin,
            timestep=timestep,
            collided=outcome == Outcome.COLLISION,
            off_road=outcome == Outcome.OFF_ROAD,
            yaw=np.float64(column[at.pose.yaw]),
            speed=np.float64(column[at.pose.speed]),
            others=scenario.others(timestep, self.delays(env) if timestep else None),
            in_goal=bool(column[at.in_goal]),
        )

    def new_trace(self, env: int, first_column: list[float] | None = None) -> Trace:
        """An empty trace of an env's episode."""
        return Trace(self.state(env, first_column), term_names=self.term_names)

    def trace_step(self, column: list[float]) -> tuple[float, ...]:
        """An entry of `Trace.steps`."""
        at, pose = self.at, self.at.state.pose
        rows = pose.x, pose.y, pose.yaw, at.route_progress, at.off_route_distance
        return *(column[row] for row in rows), *column[at.terms]


_recent_paths: weakref.WeakKeyDictionary[Scenario, Any] = weakref.WeakKeyDictionary()


def _paths(scenario: Scenario) -> Any:
    """`scenario.sdc_paths`, from a cache that keeps no scenario alive."""
    paths = _recent_paths.get(scenario)
    if paths is None:
        if len(_recent_paths) >= _CACHED_PATHS:
            _recent_paths.clear()
        paths = _recent_paths[scenario] = scenario.sdc_paths
    return paths
