"""The scenarios that are on the device: a whole set, or a changing part of one that is too large."""

import functools
from typing import Unpack

import numpy as np

from routegym import checks
from routegym.arrays import Array
from routegym.envs.engine.bank import Bank, Layout
from routegym.envs.engine.calls import to_device
from routegym.envs.engine.filling import aligned, build_part, check_goals
from routegym.envs.inputs import scenario_set
from routegym.envs.parts import Parts
from routegym.envs.settings import Scenarios, SimulatorSettings, check_names, config_of, parts_of
from routegym.envs.simulator import Simulator
from routegym.reward import RewardConfig
from routegym.scenarios import Scenario, ScenarioSet

DEFAULT_SIZE = 512
_HEADROOM = 1.25  # over the first load's sizes, so that most later loads fit whole


class Pool:
    """A `Simulator` over a set of any size, in memory that does not grow with the set.

    The simulator's bank has two halves. New episodes are drawn from one while those still running in the other
    finish; `refresh` then refills that one. Shapes stay the same, so nothing is compiled again. Refills go
    through the set in a shuffled order, every scenario once before any comes twice.

    Args:
        scenarios: A scenario set or a path.
        size: The most scenarios in each half. A set of up to twice as many is held whole. By default, 512 for
            a pack, and a set that is already in memory is held whole.
        seed: Fixes the order.
        settings: As for `Simulator`.
    """

    on_host: Simulator  # with its arrays in NumPy

    def __init__(
        self, scenarios: Scenarios, size: int | None = None, seed: int = 0, **settings: Unpack[SimulatorSettings]
    ):
        check_names(settings, SimulatorSettings)
        self._set_up(scenario_set(scenarios), size, config_of(settings), parts_of(settings))
        self.restart(checks.whole_number("seed", seed))

    @classmethod
    def unfilled(cls, scenarios: ScenarioSet, size: int | None, config: RewardConfig | None, parts: Parts) -> "Pool":
        """A pool that waits for `restart` or `load`."""
        pool = object.__new__(cls)
        pool._set_up(scenarios, size, config, parts)
        return pool

    def _set_up(self, scenarios: ScenarioSet, size: int | None, config: RewardConfig | None, parts: Parts) -> None:
        self.scenarios, self._config, self.parts = scenarios, config, parts
        self.size = DEFAULT_SIZE if size is None else checks.whole_number("the pool's size", size, minimum=1)
        self.streams = len(scenarios) > 2 * self.size and not (size is None and scenarios.in_memory)
        self.first, self.count = 0, len(scenarios)
        self.indices = np.arange(2 * self.size if self.streams else len(scenarios))
        """For each place in the simulator, the index in the set of the scenario that is there."""
        if not self.streams:
            self._resident = list(scenarios)
            self.on_host = Simulator.holding(ScenarioSet(self._resident), config, parts)
            return
        self._layout = Layout.of(scenarios, config, parts.max_step, parts.edges, parts.reacts)
        self._resident = [scenarios[0]] * (2 * self.size)
        sample = np.linspace(0, len(scenarios) - 1, min(self.size, 64)).astype(int)
        summary = scenarios.summary()
        sizes = (
            summary.traffic,
            summary.road,
            summary.route,
            summary.kerbs,
            summary.goal_edges,
            summary.log,
            summary.line,
            summary.signals,
        )
        largest = np.unique([size.argmax() for size in sizes])
        sample = np.setdiff1d(sample, largest) if len(sample) > len(largest) else sample
        usual, most = (build_part(list(scenarios[rows]), self._layout) for rows in (sample, largest))
        self._room = (_HEADROOM * usual.sizes * self.size / len(sample) + 2 * most.sizes).astype(int)
        self._room[:2] = self.size

    @functools.cached_property
    def simulator(self) -> Simulator:
        """The simulator over the scenarios that are in the pool now."""
        return to_device(self.on_host)

    def scenario(self, place: int) -> Scenario:
        """The scenario at a place in the simulator."""
        return self._resident[place]

    def restart(self, seed: int) -> None:
        """Begin the order of `seed` anew. No episode may be running."""
        if self.streams:
            self._rng, self._queue, self.first = np.random.default_rng(seed), np.arange(0), self.size
            self.refresh([])

    def refresh(self, running: Array) -> bool:
        """Refill the other half and draw from it, unless an episode there is still running.

        `running` is `EnvState.scenario` for all episodes. Returns whether `simulator` has been replaced.
        """
        if not self.streams or (np.asarray(running) // self.size != self.first // self.size).any():
            return False
        if not len(self._queue):
            order = self._rng.permutation(len(self.scenarios))
            self._queue, self._batch = order, -(-len(order) // -(-len(order) // self.size))  # even loads
        self._queue = self._queue[self.load(self._queue[: self._batch]) :]
        return True

    def load(self, indices: np.ndarray) -> int:
        """Put as many of these scenarios as fit into the other half, and draw from it. Returns how many."""
        loaded = list(self.scenarios[indices[: self.size]])
        check_goals(loaded, self._config)
        while (fill := ((part := build_part(loaded, self._layout)).sizes / self._room).max()) > 1:
            if len(loaded) == 1:
                raise ValueError(f"scenario {loaded[0].name} does not fit the pool: give the pool a greater size")
            loaded = loaded[: max(int(0.9 * len(loaded) / fill), 1)]
        half = 1 - self.first // self.size
        self.first, self.count = half * self.size, len(loaded)
        self.indices[self.first : self.first + self.count] = indices[: self.count]
        self._resident[self.first : self.first + self.count] = loaded
        arrays = []
        for field, (new, room) in enumerate(zip(part.moved(half * self._room).bank, self._room, strict=True)):
            both = aligned([2, room, *new.shape[1:]], new.dtype)  # a new array, as JAX may share the old one's memory
            both[half, : len(new)] = new
            if hasattr(self, "on_host"):
                both[1 - half] = self.on_host.bank[field].reshape(both.shape)[1 - half]
            arrays.append(both.reshape(-1, *new.shape[1:]))
        drawn = np.array([self.first, self.count], np.int32)
        self.on_host = Simulator.tree_unflatten((self._layout, self._config, self.parts), (Bank(*arrays), drawn))
        self.__dict__.pop("simulator", None)
        return self.count
