"""Sets of scenarios, in memory or in packs."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, overload

import numpy as np

from routegym import checks
from routegym.scenarios.scenario import Scenario, Skipped


class Summary(NamedTuple):
    """What is known of each scenario of a set without reading it; each field is (scenarios,)."""

    recording: np.ndarray  # a hash of the recording's name
    paths: np.ndarray  # on-route paths
    crowd: np.ndarray  # the most road users at one step
    traffic: np.ndarray  # rows of traffic
    road: np.ndarray  # metres of lane
    route: np.ndarray  # on-route points
    kerbs: np.ndarray  # pieces of kerb
    goal_edges: np.ndarray  # edges of the goal region
    heights: np.ndarray  # 1 if the scene has heights


def summarise(scenario: Scenario) -> tuple[int, ...]:
    """One scenario's entry in a `Summary`."""
    scene = scenario.scene
    name = int.from_bytes(hashlib.blake2b(scene.recording.encode(errors="replace"), digest_size=7).digest())
    road = int(np.hypot(*(scene.road[:, 3:5] - scene.road[:, :2]).T).sum())
    sizes = len(scenario.on_route), scene.crowd, len(scene.traffic), road, sum(map(len, scenario.on_route))
    return (name, *sizes, len(scene.kerbs), len(scenario.goal_region), int(len(scene.road_z) > 0))


class Store(Protocol):
    """Where some of a set's scenarios are kept."""

    in_memory: bool

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Scenario: ...

    def summaries(self) -> np.ndarray:
        """A row of `summarise` for each scenario."""


class _List(list[Scenario]):
    in_memory = True

    def summaries(self) -> np.ndarray:
        return np.array([summarise(scenario) for scenario in self], np.int64).reshape(-1, len(Summary._fields))


class ScenarioSet(Sequence[Scenario]):
    """Scenarios in order. An integer index gives a scenario; a slice, mask or list of indices gives a set.

    `a + b` joins two sets.
    """

    def __init__(self, scenarios: Iterable[Scenario] = (), skipped: Iterable[Skipped] = ()):
        store = _List(scenarios)
        if wrong := [item for item in store if not isinstance(item, Scenario)]:
            raise TypeError(f"scenarios must be a ScenarioSet, a path or a list of scenarios; got {wrong[0]!r}")
        self._stores: list[Store] = [store]
        self._rows = np.arange(len(store))
        self._skipped: list[Callable[[], Iterable[Skipped]]] = [list(skipped).copy]

    @classmethod
    def over(
        cls, stores: list[Store], rows: np.ndarray, skipped: list[Callable[[], Iterable[Skipped]]]
    ) -> "ScenarioSet":
        """The set of `rows` of the stores laid end to end, with functions that list what was skipped."""
        made = cls()
        made._stores, made._rows, made._skipped = stores, rows, skipped
        return made

    @classmethod
    def join(cls, sets: Iterable["ScenarioSet"]) -> "ScenarioSet":
        """The sets one after another."""
        stores: list[Store] = []
        rows, skipped, size = [np.arange(0)], [], 0
        for part in sets:
            stores += part._stores
            rows.append(part._rows + size)
            skipped += part._skipped
            size += sum(map(len, part._stores))
        return cls.over(stores, np.concat(rows), skipped)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<ScenarioSet of {len(self)} scenarios>"

    def __add__(self, other: "ScenarioSet") -> "ScenarioSet":
        return self.join([self, other]) if isinstance(other, ScenarioSet) else NotImplemented

    def __deepcopy__(self, memo: dict[int, Any]) -> "ScenarioSet":
        return self  # nothing in it changes, and Gymnasium copies an env's arguments several times

    def __iter__(self) -> Iterator[Scenario]:
        return (self[i] for i in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Scenario: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "ScenarioSet": ...
    def __getitem__(self, index: Any) -> "Scenario | ScenarioSet":
        row = self._rows[index]
        if row.ndim:
            return self.over(self._stores, row, [])
        for store in self._stores:
            if row < len(store):
                break
            row -= len(store)
        return store[int(row)]

    @functools.cached_property
    def skipped(self) -> list[Skipped]:
        """What could not become a scenario, with the reasons."""
        return [item for listed in self._skipped for item in listed()]

    @property
    def in_memory(self) -> bool:
        """False if some scenarios are read from a pack on use."""
        return all(store.in_memory for store in self._stores)

    def summary(self) -> Summary:
        """The sizes and recordings of the scenarios."""
        if self.in_memory:
            return Summary(*_List(self).summaries().T)
        return Summary(*np.concat([store.summaries() for store in self._stores])[self._rows].T)

    def split(self, test_share: float = 0.2, seed: int = 0) -> tuple["ScenarioSet", "ScenarioSet"]:
        """A training set and a test set of about `test_share`. Each recording stays on one side."""
        if not 0 < checks.non_negative("test_share", test_share) < 1:
            raise ValueError(f"test_share must be between 0 and 1, not {test_share}")
        _, recording, sizes = np.unique(self.summary().recording, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise ValueError(f"a split needs scenarios of at least 2 recordings, and this set has {len(sizes)}")
        order = np.random.default_rng(checks.whole_number("seed", seed)).permutation(len(sizes))
        cut = abs(np.cumsum(sizes[order])[:-1] - test_share * len(self)).argmin() + 1
        test = np.isin(recording, order[:cut])
        return self[~test], self[test]

    def shard(self, index: int, count: int) -> "ScenarioSet":
        """Worker `index`'s share, of `count` shares that differ in size by at most one."""
        if checks.whole_number("index", index) >= checks.whole_number("count", count, minimum=1):
            raise ValueError(f"index must be below count ({count}), not {index}")
        return self[index::count]
