"""A batch of episodes behind NumPy arrays: the one engine of the Gymnasium envs and of `evaluate`.

A small batch is bound by the cost of each array passed to XLA, so state and results travel as one float32
matrix with a column for each env. It runs on the CPU, where those arrays are, and leaves any GPU to the learner.
"""

import functools
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from routegym import checks
from routegym.arrays import Array
from routegym.envs import compiled, cpu
from routegym.envs.observation import OBSERVATION_SIZE
from routegym.envs.pool import Pool
from routegym.envs.simulator import EnvState, Simulator, to_device
from routegym.envs.vehicle import Pose, drive
from routegym.reward.payment import Outcome
from routegym.scenarios import Scenario
from routegym.state import SimulatorState

# The matrix's rows. CONTROL takes an action in its first two or, to replay a log, a whole pose.
CONTROL, POSE, TERMS = slice(0, 4), slice(4, 8), slice(8, 13)
REWARD, PROGRESS, OFF_ROUTE, OUTCOME, PLACE, TIMESTEP, CONTACT, IN_GOAL, PUBLIC = range(13, 22)
_MIN_SHARE = 96  # envs that are worth a thread's hand-over
_BLOCK = 32  # envs whose temporaries stay in a core's nearest caches
_CACHED_PATHS = 512  # scenarios


def _private(state: EnvState) -> EnvState:
    """The fields of a state that have no public row. They follow those rows, in their own order."""
    return state._replace(scenario=None, timestep=None, outcome=None, pose=None, in_goal=None)  # type: ignore[arg-type]


def _private_shapes(simulator: Simulator) -> EnvState:
    first_state = functools.partial(Simulator.first_state)  # a new function, so that JAX keeps no trace of it
    return _private(jax.eval_shape(first_state, simulator, np.zeros(1, np.int32)))


def _unpacked(simulator: Simulator, rows: Array) -> EnvState:
    shapes, structure = jax.tree.flatten(_private_shapes(simulator))
    blocks = jnp.split(rows[PUBLIC:], np.cumsum([shape.size for shape in shapes[:-1]]))
    fields = [b.T.reshape(-1, *shape.shape[1:]).astype(shape.dtype) for b, shape in zip(blocks, shapes, strict=True)]
    whole = rows.astype(jnp.int32)
    return jax.tree.unflatten(structure, fields)._replace(
        scenario=whole[PLACE],
        timestep=whole[TIMESTEP],
        outcome=whole[OUTCOME],
        pose=Pose(*rows[POSE]),
        in_goal=rows[IN_GOAL] > 0,
    )


def _step(static: Any, arrays: Any, rows: Array) -> tuple[Array, Array]:
    """Move each running episode, and start each other one anew in the scenario at its `PLACE`."""
    simulator, replay = Simulator.tree_unflatten(static[0], arrays), static[1]
    state = _unpacked(simulator, rows)
    running, state = simulator.restarted(state, state.scenario)
    pose = Pose(*rows[CONTROL]) if replay else drive(state.pose, rows[:2].T)
    state, step = simulator.advance(state, pose, running)
    results = step.reward, step.route_progress, step.off_route_distance, state.outcome
    public = *state.pose, *step.reward_terms, *results, state.scenario, state.timestep, step.contact, state.in_goal
    blocks = [field.reshape(rows.shape[1], -1).T for field in (*public, *jax.tree.leaves(_private(state)))]
    return jnp.concat([block.astype(jnp.float32) for block in (rows[CONTROL], *blocks)]), step.observation


def _compiled(static: Any, block: int, count: int) -> Any:
    """`_step` on `count` envs, `block` at a time."""
    step_block = cpu.one_kernel(functools.partial(_step, static))

    def step(arrays: Any, rows: Array) -> tuple[Array, Array]:
        def one_block(number: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
            first = number * block
            new_rows, observation = step_block(arrays, lax.dynamic_slice_in_dim(rows, first, block, axis=1))
            write = lax.dynamic_update_slice_in_dim
            return write(results[0], new_rows, first, axis=1), write(results[1], observation, first, axis=0)

        return lax.fori_loop(0, count // block, one_block, (rows, jnp.zeros((count, OBSERVATION_SIZE), jnp.float32)))

    return cpu.jit(step)


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(checks.cores(), "routegym")


class Batch:
    """`count` episodes in the scenarios of a pool. `rows` and `observation` are new arrays after each step."""

    def __init__(self, pool: Pool, count: int, replay: bool = False):
        self.pool, self.count, self._replay = pool, count, replay
        self.rows = np.zeros((0, count), np.float32)
        self.observation = np.zeros((count, OBSERVATION_SIZE), np.float32)
        self._starts: tuple[Simulator, np.ndarray, np.ndarray] | None = None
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
            self._starts = self.pool.on_host, np.concat(rows, axis=1), np.concat(observations)
        self.rows[:, envs] = self._starts[1][:, places - self.pool.first]
        self.observation[envs] = self._starts[2][places - self.pool.first]

    def step(self, control: np.ndarray) -> None:
        """Apply `control` (envs, 2 or 4). An episode that has ended starts the scenario at its `PLACE` instead."""
        self.rows[: control.shape[-1]] = control.T
        self.rows, self.observation = self._run(self.rows)

    def _first_steps(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(self.rows):
            private = sum(shape.size for shape in jax.tree.leaves(_private_shapes(self.pool.on_host)))
            self._height = PUBLIC + private
        rows = np.zeros((self._height, self.count), np.float32)
        rows[PLACE], rows[OUTCOME] = places, Outcome.ENV_ENDED
        return self._run(rows)

    def _run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._simulator is not self.pool.on_host:
            self._prepare()
        if len(self._shares) == 1:
            return self._run_share(rows, np.array)
        results = np.empty_like(rows), np.empty_like(self.observation)

        def work(envs: slice) -> None:
            results[0][:, envs], results[1][envs] = self._run_share(rows[:, envs].copy(), np.asarray)

        jobs = [_threads().submit(work, envs) for envs in self._shares[1:]]
        work(self._shares[0])
        for job in jobs:
            job.result()
        return results

    def _run_share(self, rows: np.ndarray, to_numpy: Any) -> tuple[np.ndarray, np.ndarray]:
        count, size = rows.shape[1], self._size
        rows, observation = self._call(rows if count == size else rows.take(np.arange(size), axis=1, mode="clip"))
        return to_numpy(rows)[:, :count], to_numpy(observation)[:count]

    def _prepare(self) -> None:
        """Split the batch evenly between the CPU's cores, in whole blocks."""
        arrays, static = self.pool.on_host.tree_flatten()
        share = math.ceil(self.count / max(min(checks.cores(), self.count // _MIN_SHARE), 1))
        block = math.ceil(share / math.ceil(share / _BLOCK))
        self._size = block * math.ceil(share / block)
        arrays = to_device(arrays, cpu.device)
        step = compiled.shared(_compiled, (static, self._replay), block, self._size, arrays=arrays)
        self._call = functools.partial(step, arrays)
        self._simulator = self.pool.on_host
        self._shares = [slice(begin, begin + self._size) for begin in range(0, self.count, self._size)]

    def scenario(self, env: int) -> Scenario:
        return self.pool.scenario(int(self.rows[PLACE, env]))

    def state(self, env: int) -> SimulatorState:
        """One env's state, in full."""
        return state_in(self.scenario(env), self.rows[:PUBLIC, env].astype(np.float64))


def state_in(scenario: Scenario, row: np.ndarray) -> SimulatorState:
    """The state of an episode of `scenario`, from its column of the matrix."""
    pose, timestep, outcome = row[POSE], int(row[TIMESTEP]), int(row[OUTCOME])
    log = scenario.log[:, :2].astype(np.float64), np.ones(len(scenario.log), bool)
    now = timestep, outcome == Outcome.COLLISION, outcome == Outcome.OFF_ROAD, pose[2], pose[3]
    state = SimulatorState(pose[:2], True, *log, _paths(scenario), scenario.origin, *now)
    return state._replace(others=scenario.others(timestep), in_goal=bool(row[IN_GOAL]))


_recent_paths: weakref.WeakKeyDictionary[Scenario, Any] = weakref.WeakKeyDictionary()


def _paths(scenario: Scenario) -> Any:
    """`scenario.sdc_paths`, from a cache that keeps no scenario alive."""
    paths = _recent_paths.get(scenario)
    if paths is None:
        if len(_recent_paths) >= _CACHED_PATHS:
            _recent_paths.clear()
        paths = _recent_paths[scenario] = scenario.sdc_paths
    return paths


def trace_step(row: Any) -> tuple[float, ...]:
    """An entry of `Trace.steps`, from an episode's column of the matrix."""
    return *row[POSE][:3], row[PROGRESS], row[OFF_ROUTE], *row[TERMS]
