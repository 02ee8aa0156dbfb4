"""Sets of scenarios, in memory or in packs."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, overload

import numpy as np

from routegym import checks
from routegym.scenarios import filters, places
from routegym.scenarios.scenario import Scenario, Scene, Skipped
from routegym.scenarios.shares import nearest_share


class Summary(NamedTuple):
    """What is known of each scenario of a set without reading it; each field is (scenarios,).

    A field that a pack does not hold is 0, so 0 must be right for the scenarios of packs older than the field.
    """

    recording: np.ndarray  # a hash of the recording's name
    paths: np.ndarray  # on-route paths
    crowd: np.ndarray  # the most road users at one step
    traffic: np.ndarray  # rows of traffic
    road: np.ndarray  # metres of lane
    route: np.ndarray  # on-route points
    kerbs: np.ndarray  # pieces of kerb
    goal_edges: np.ndarray  # edges of the goal region
    heights: np.ndarray  # 1 if the scene has heights
    generated: np.ndarray  # 1 if it is known to be generated, so that a split need not read its road
    log: np.ndarray  # steps
    line: (
        np.ndarray
    )  # at least the points of the longest on-route path, and of all off-route ones with a gap after each
    speed_limits: np.ndarray  # 1 if any is known
    stop_lines: np.ndarray  # on each on-route path
    signals: np.ndarray  # lights times steps


def summarise(scenario: Scenario) -> tuple[int, ...]:
    """One scenario's entry in a `Summary`."""
    scene = scenario.scene
    entry = {
        "recording": places.name_hash(scene.recording),
        "paths": len(scenario.on_route),
        "crowd": scene.crowd,
        "traffic": len(scene.traffic),
        "road": lane_metres(scene),
        "route": sum(map(len, scenario.on_route)),
        "kerbs": len(scene.kerbs),
        "goal_edges": len(scenario.goal_region),
        "heights": int(len(scene.road_z) > 0),
        "generated": int(places.is_generated(scene)),
        "log": len(scenario.log),
        "line": max(*map(len, scenario.on_route), sum(map(len, scenario.off_route)) + len(scenario.off_route)),
        "speed_limits": int(len(scenario.speed_limits) > 0),
        "stop_lines": scenario.stop_arcs.shape[1],
        "signals": scenario.signals.size,
    }
    return tuple(entry[name] for name in Summary._fields)


def lane_metres(scene: Scene) -> int:
    """The length of all of a scene's lanes."""
    return int(np.hypot(*(scene.road[:, 3:5] - scene.road[:, :2]).T).sum())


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
        store = bisect.bisect_right(self._first_rows, int(row)) - 1
        return self._stores[store][int(row) - self._first_rows[store]]

    @functools.cached_property
    def _first_rows(self) -> list[int]:
        return list(itertools.accumulate(map(len, self._stores), initial=0))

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

    def filter(
        self,
        *,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        min_turn: float | None = None,
        max_turn: float | None = None,
        drivable: bool | None = None,
    ) -> "ScenarioSet":
        """The scenarios whose logs meet every condition given, in order. Those of a pack are still read on use.

        Args:
            min_seconds: The least that the log lasts.
            max_seconds: The most.
            min_turn: The least angle between the log's leftmost and rightmost headings, in radians.
            max_turn: The most.
            drivable: `True` keeps the logs that stay within the car's limits and on the road, and touch nobody.
                `False` keeps the others.
        """
        seconds = filters.Bounds.of("seconds", min_seconds, max_seconds)
        turn = filters.Bounds.of("turn", min_turn, max_turn)
        return self[filters.matching(self, seconds, turn, drivable)]

    def split(self, test_share: float = 0.2, seed: int = 0) -> tuple["ScenarioSet", "ScenarioSet"]:
        """A training set and a test set, as near to `test_share` as keeping each place on one side allows.

        Scenarios are of one place if they share a recording, a named town or site, or a stretch of road.
        """
        if not 0 < checks.non_negative("test_share", test_share) < 1:
            raise ValueError(f"test_share must be between 0 and 1, not {test_share}")
        rng = np.random.default_rng(checks.whole_number("seed", seed))
        place = places.places_of(self)
        sizes = np.bincount(place)
        if len(sizes) < 2:
            raise ValueError(
                f"a split needs scenarios of at least 2 places, and this set has {len(sizes)}: "
                "scenarios of one recording, town or road stay on one side"
            )
        order = rng.permutation(len(sizes))
        test = np.isin(place, order[nearest_share(sizes[order], test_share)])
        return self[~test], self[test]

    def shard(self, index: int, count: int) -> "ScenarioSet":
        """Worker `index`'s share, of `count` shares that differ in size by at most one."""
        if checks.whole_number("index", index) >= checks.whole_number("count", count, minimum=1):
            raise ValueError(f"index must be below count ({count}), not {index}")
        return self[index::count]
