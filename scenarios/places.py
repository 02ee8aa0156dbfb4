"""Which scenarios are of one place: those that share a recording, a named town or site, or a stretch of road."""

import collections
import hashlib
import heapq
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from routegym.scenarios.landmarks import SAME_ROAD, landmarks
from routegym.scenarios.layouts import LAYOUTS
from routegym.scenarios.progress import progress_bar
from routegym.scenarios.scenario import Scene

if TYPE_CHECKING:
    from routegym.scenarios.sets import ScenarioSet

_GENERATED = re.compile(rf"({'|'.join(LAYOUTS)})-\d+-\d+")  # layout, seed and index
_COMMONROAD_MAP = re.compile(r"(?:C-)?([A-Z]{3})[_-]([^_-]+)-\d+")  # country, town and number
_MAP_NUMBERS = range(1000)
_SCENES_AT_ONCE = 10_000  # whose landmarks are held before repeats are dropped


class Footprint(NamedTuple):
    """Where a set's scenarios are, as sorted hashes that can be saved with a policy."""

    recordings: np.ndarray
    towns: np.ndarray
    landmarks: np.ndarray


def name_hash(name: str) -> int:
    """The number that stands for a name in packs and saved policies."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=7).digest())


def is_generated(scene: Scene) -> bool:
    """Whether a scene is a random layout. Those all lie about the origin, and yet each is a place of its own."""
    return not scene.place and _GENERATED.fullmatch(scene.recording) is not None


def places_of(scenarios: "ScenarioSet") -> np.ndarray:
    """Each scenario's place, numbered from 0."""
    summary = scenarios.summary()
    recordings, recording = np.unique(summary.recording, return_inverse=True)
    west_edges = {index: _x_range(scene)[0] for index, scene in _mapped_scenes(scenarios, summary.generated)}
    sweep = _Sweep()
    for index in progress_bar(sorted(west_edges, key=west_edges.__getitem__), desc="comparing roads", unit="scene"):
        sweep.add(int(recording[index]), scenarios[index].scene)
    sweep.join_along_axes()
    first_of_place = np.arange(len(recordings))
    for members in sweep.places.subsets():
        first_of_place[list(members)] = min(members)
    return np.unique(first_of_place[recording], return_inverse=True)[1]


def footprint(scenarios: "ScenarioSet") -> Footprint:
    """The recordings, towns and roads of a set."""
    summary = scenarios.summary()
    towns: set[str] = set()
    marks = [np.empty(0, np.int64)]
    for _, scene in _mapped_scenes(scenarios, summary.generated):
        towns |= _towns(scene)
        marks.extend(landmarks(scene))
        if len(marks) > 2 * _SCENES_AT_ONCE:
            marks = [np.unique(np.concat(marks))]
    return Footprint(
        recordings=np.unique(summary.recording),
        towns=np.array(sorted(map(name_hash, towns)), np.int64),
        landmarks=np.unique(np.concat(marks)),
    )


def unseen(scenarios: "ScenarioSet", seen: Footprint) -> "ScenarioSet":
    """The scenarios whose place has no recording, town or road in `seen`."""
    summary = scenarios.summary()
    known = np.isin(summary.recording, seen.recordings)
    recordings = set(seen.recordings.tolist())
    town_is_known: dict[str, bool] = {}
    for index, scene in _mapped_scenes(scenarios, summary.generated):
        for town in _towns(scene):
            if town not in town_is_known:
                # A footprint may hold recordings alone, and a town's numbered maps are recordings.
                maps = (name_hash(f"{town}-{number}") for number in _MAP_NUMBERS)
                town_is_known[town] = name_hash(town) in seen.towns or not recordings.isdisjoint(maps)
            known[index] |= town_is_known[town]
        marks = landmarks(scene)
        known[index] |= _count_in(marks.elsewhere, seen.landmarks) >= SAME_ROAD
        known[index] |= _count_in(marks.on_axes, seen.landmarks) >= marks.enough_on_axes
    place = places_of(scenarios)
    return scenarios[~np.isin(place, place[known])]


def _count_in(values: np.ndarray, ordered: np.ndarray) -> int:
    return int((ordered.searchsorted(values, "right") - ordered.searchsorted(values, "left")).sum())


def _mapped_scenes(scenarios: "ScenarioSet", generated: np.ndarray) -> Iterator[tuple[int, Scene]]:
    """The scenes that are not generated, each with the first of a run of scenarios that share it."""
    previous = None
    for index in progress_bar(np.flatnonzero(generated == 0), desc="reading roads", unit="scenario"):
        scene = scenarios[int(index)].scene
        if scene is not previous and not is_generated(scene):
            yield int(index), scene
        previous = scene


def _towns(scene: Scene) -> set[str]:
    """The names of a scene's town or site. A format 1 pack has them only within CommonRoad's names of maps."""
    towns = {scene.place} if scene.place else set()
    if match := _COMMONROAD_MAP.match(scene.recording):
        towns.add("_".join(match.groups()))
    return towns


def _x_range(scene: Scene) -> tuple[float, float]:
    """The west and east edges of a scene's road, with a metre to spare."""
    x = scene.road.reshape(-1, 3)[:, 0] + scene.origin[0]
    return x.min(initial=np.inf) - 1, x.max(initial=-np.inf) + 1


class _Sweep:
    """Joins recordings, known by number, into places.

    Scenes are added from west to east, so that only the landmarks of one strip of the map are held.
    """

    def __init__(self) -> None:
        self.places = DisjointSet()
        self._recording_in: dict[str, int] = {}  # for each town
        self._recordings_at: dict[int, frozenset[int]] = {}  # for each landmark, one of each place that has it
        self._held: list[tuple[float, list[int]]] = []  # a heap of scenes' east edges and the landmarks they brought
        # The recordings that have each set of landmarks on the axes, and how many of those are enough for them.
        self._on_axes: dict[tuple[frozenset[int], float], set[int]] = collections.defaultdict(set)

    def add(self, recording: int, scene: Scene) -> None:
        self.places.add(recording)
        for town in _towns(scene):
            self.places.merge(recording, self._recording_in.setdefault(town, recording))

        found = landmarks(scene)
        if len(found.on_axes) >= SAME_ROAD:
            self._on_axes[frozenset(found.on_axes.tolist()), found.enough_on_axes].add(recording)

        west, east = _x_range(scene)
        self._forget_west_of(west)
        marks = found.elsewhere.tolist()
        heapq.heappush(self._held, (east, [mark for mark in marks if mark not in self._recordings_at]))

        nobody: frozenset[int] = frozenset()
        owners = [self._recordings_at.get(mark, nobody) for mark in marks]
        counts = collections.Counter(owners)
        shared: collections.Counter[int] = collections.Counter()
        for recordings, count in counts.items():
            shared.update(dict.fromkeys(self._places_of(recordings), count))
        for place, count in shared.items():
            if count >= SAME_ROAD:
                self.places.merge(recording, place)

        with_this = {recordings: self._places_of(recordings | {recording}) for recordings in counts}
        for mark, recordings in zip(marks, owners, strict=True):
            self._recordings_at[mark] = with_this[recordings]

    def join_along_axes(self) -> None:
        """Join each scene that lies mostly on the axes with those that have enough of it, once all are added."""
        for (marks, enough), recordings in self._on_axes.items():
            if len(marks) < enough:
                continue
            first = min(recordings)
            for (other_marks, _), others in self._on_axes.items():
                if len(marks & other_marks) >= enough:
                    for other in others:
                        self.places.merge(first, other)

    def _forget_west_of(self, x: float) -> None:
        while self._held and self._held[0][0] < x:
            _, marks = heapq.heappop(self._held)
            for mark in marks:
                del self._recordings_at[mark]

    def _places_of(self, recordings: frozenset[int]) -> frozenset[int]:
        """The recordings that stand for the places of these."""
        return frozenset(self.places[recording] for recording in recordings)
