"""A batch of episodes behind NumPy arrays: the one engine of the Gymnasium envs and of `evaluate`.

A small batch is bound by the cost of each array passed to XLA, so state and results travel as one matrix.
It runs on the CPU, where those arrays are, and leaves any GPU to the learner.
"""

import functools
import math
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from routegym import checks
from routegym.arrays import Array
from routegym.envs.engine import compiled, cpu
from routegym.envs.engine.calls import to_device
from routegym.envs.engine.filling import aligned
from routegym.envs.engine.packing import Packing
from routegym.envs.engine.pool import Pool
from routegym.envs.parts import Entry
from routegym.envs.simulator import Simulator
from routegym.envs.state import EnvState, terms_type
from routegym.reward import Outcome
from routegym.scenarios import Scenario
from routegym.scenarios.delays import Delays
from routegym.state import SimulatorState
from routegym.wrappers.trace import Trace

_MIN_SHARE = 96  # envs that are worth a thread's hand-over
_BLOCK = 32  # envs whose temporaries stay in a core's nearest caches
_CALL_BYTES = 2**20  # of observations from one call, so that they are copied out while still in a cache
_CACHED_PATHS = 512  # scenarios


class Column(NamedTuple):
    """What the matrix holds for each env."""

    action: Array
    reward: Array
    terms: Array  # (envs, terms)
    route_progress: Array
    off_route_distance: Array
    contact: Array
    state: EnvState


def each(function: Callable[..., Any], observation: Any, *others: Any) -> Any:
    """`function` of an observation's array or of each in its dict, and of the same array of `others`."""
    if isinstance(observation, dict):
        return {key: function(array, *(other[key] for other in others)) for key, array in observation.items()}
    return function(observation, *others)


def of_env(observations: Any, env: int) -> Any:
    """One env's observation, as a view."""
    if isinstance(observations, dict):
        return {key: array[env, ...] for key, array in observations.items()}
    return observations[env, ...]


def _packing(simulator: Simulator) -> Packing[Column]:
    def example(simulator: Simulator) -> Column:
        state, number = simulator._first_state(jnp.zeros(1, jnp.int32)), jnp.zeros(1, jnp.float32)
        terms = jnp.zeros((1, len(terms_type(tuple(simulator.parts.terms))._fields)), jnp.float32)
        return Column(jnp.zeros((1, 2), jnp.float32), number, terms, number, number, number, state)

    return Packing(jax.eval_shape(example, simulator))


def _step(static: Any, arrays: Any, matrix: Array) -> tuple[Array, Any]:
    """`autoreset_step`, in which an episode that has ended starts the scenario that its state names."""
    simulator = Simulator.tree_unflatten(static, arrays)
    packing = _packing(simulator)
    given = packing.unpack(matrix)
    state, step = simulator._autoreset_step(given.state, given.action, given.state.scenario)
    column = Column(
        action=given.action,
        reward=step.reward,
        terms=jnp.column_stack(step.reward_terms),
        route_progress=step.route_progress,
        off_route_distance=step.off_route_distance,
        contact=step.contact,
        state=state,
    )
    return packing.pack(column), step.observation


def _compiled(static: Any, block: int, count: int) -> Any:
    """`_step` on `count` envs, `block` at a time."""
    _, _, parts = static
    if not parts.fit_one_kernel:
        return jax.jit(functools.partial(_step, static))

    def step(arrays: Any, matrix: Array) -> tuple[Array, Any]:
        def one_block(number: Array, results: tuple[Array, Any]) -> tuple[Array, Any]:
            first, step_block = number * block, cpu.loop_body(functools.partial(_step, static))
            new = step_block(arrays, lax.dynamic_slice_in_dim(matrix, first, block))
            return jax.tree.map(
                lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, first, 0), results, new
            )

        if count == block:
            return _step(static, arrays, matrix)
        blanks = jnp.empty_like(matrix), _blank(jnp, parts.observation, count)
        return lax.fori_loop(0, count // block, one_block, blanks)

    return cpu.jit(step)


def _blank(xp: Any, entries: Entry | dict[str, Entry], count: int) -> Any:
    return each(lambda entry: xp.empty((count, *entry.shape), entry.dtype), entries)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(checks.cores(), "routegym")


class Batch:
    """`count` episodes in the scenarios of a pool. `rows` and `observation` are new arrays after each step.

    `at` is a `Column` of the rows of each field, so `rows[at.state.outcome]` holds the outcomes. The first `reported`
    rows hold all that the fronts report.
    """

    at: Any
    reported: int

    def __init__(self, pool: Pool, count: int):
        self.pool, self.count = pool, count
        self.term_names: tuple[str, ...] = terms_type(tuple(pool.parts.terms))._fields
        self.rows = np.zeros((0, count), np.float32)
        self.observation = _blank(np, pool.parts.observation, count)
        self._starts: tuple[Simulator, np.ndarray, Any] | None = None
        self._simulator: Simulator | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_starts": None, "_simulator": None, "_call": None}

    def start(self, places: np.ndarray, envs: np.ndarray | None = None) -> None:
        """Start the scenarios at `places` in all envs, or in place in the given ones."""
        if envs is None:
            self.rows, self.observation = self._first_steps(places)
            return
        if self._starts is None or self._starts[0] is not self.pool.on_host:
            drawn = self.pool.first + np.arange(self.pool.count)
            blocks = np.resize(drawn, (-(-len(drawn) // self.count), self.count))
            rows, observations = zip(*map(self._first_steps, blocks), strict=True)
            self._starts = self.pool.on_host, np.concat(rows, axis=1), each(lambda *a: np.concat(a), *observations)
        _, first_rows, first_observations = self._starts
        chosen = places - self.pool.first
        self.rows[:, envs] = first_rows[:, chosen]
        each(lambda now, first: now.__setitem__(envs, first[chosen]), self.observation, first_observations)

    def step(self, actions: np.ndarray) -> None:
        """Apply `actions` (envs, 2). An episode that has ended starts the scenario that its state names instead."""
        self.rows[self.at.action] = actions.T
        self.rows, self.observation = self._run(self.rows)

    def _first_steps(self, places: np.ndarray) -> tuple[np.ndarray, Any]:
        if not len(self.rows):
            packing = _packing(self.pool.on_host)
            self.at, self._height, self.reported = packing.at, packing.size, packing.at.state.in_goal + 1
        rows = np.zeros((self.count, self._height), np.float32).T
        rows[self.at.state.scenario] = places
        rows[self.at.state.outcome] = Outcome.ENV_ENDED
        return self._run(rows)

    def _run(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        if self._simulator is not self.pool.on_host:
            self._prepare()
        if self._size == self.count <= _MIN_SHARE:
            matrix, observation = self._call(rows.T)
            return np.array(matrix).T, each(np.array, observation)
        matrix, observations = aligned(rows.T.shape, np.float32), _blank(np, self.pool.parts.observation, self.count)

        def work(envs: slice) -> None:
            count = envs.stop - envs.start
            part, observation = self._call(_lengthened(rows.T[envs], self._size))
            matrix[envs] = np.asarray(part)[:count]
            each(lambda whole, part: np.copyto(whole[envs], np.asarray(part)[:count]), observations, observation)

        def take_turns() -> None:
            for envs in waiting:
                work(envs)

        waiting = iter(self._shares)
        jobs = [_threads().submit(take_turns) for _ in range(self._cores - 1)]
        take_turns()
        for job in jobs:
            job.result()
        return matrix.T, observations

    def _prepare(self) -> None:
        """Split the batch evenly between the CPU's cores, in whole blocks."""
        arrays, static = self.pool.on_host.tree_flatten()
        self._cores = max(min(checks.cores(), self.count // _MIN_SHARE), 1)
        size = sum(array.nbytes for array in jax.tree.leaves(self.observation))
        share = math.ceil(self.count / (self._cores * math.ceil(size / self._cores / _CALL_BYTES)))
        block = _BLOCK if share > _MIN_SHARE else math.ceil(share / math.ceil(share / _BLOCK))
        self._size = block * math.ceil(share / block)
        arrays = to_device(arrays, cpu.device)
        self._call = functools.partial(compiled.shared(_compiled, static, block, self._size, arrays=arrays), arrays)
        self._simulator = self.pool.on_host
        self._shares = [slice(begin, min(begin + self._size, self.count)) for begin in range(0, self.count, self._size)]

    def scenario(self, env: int) -> Scenario:
        return self.pool.scenario(int(self.rows[self.at.state.scenario, env]))

    def column(self, env: int) -> list[float]:
        """One env's reported rows."""
        return self.rows[: self.reported, env].tolist()

    def delays(self, envs: int | slice | np.ndarray = slice(None)) -> Delays | None:
        """The road users that are held up in these envs now, for `Scenario.others`; `None` under replay."""
        at = self.at.state.delays
        return at and Delays(*(self.rows[rows, envs].T.copy() for rows in at))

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


def _lengthened(matrix: np.ndarray, count: int) -> np.ndarray:
    """The same for `count` envs, of which the last ones may repeat."""
    if len(matrix) == count:
        return matrix
    return matrix.take(np.arange(count), axis=0, out=aligned((count, matrix.shape[1]), np.float32), mode="clip")


_recent_paths: weakref.WeakKeyDictionary[Scenario, Any] = weakref.WeakKeyDictionary()


def _paths(scenario: Scenario) -> Any:
    """`scenario.sdc_paths`, from a cache that keeps no scenario alive."""
    paths = _recent_paths.get(scenario)
    if paths is None:
        if len(_recent_paths) >= _CACHED_PATHS:
            _recent_paths.clear()
        paths = _recent_paths[scenario] = scenario.sdc_paths
    return paths
