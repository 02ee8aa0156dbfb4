"""Which scenarios are of one place: those that share a recording, a named town or site, or a stretch of road."""

import collections
import hashlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from routegym.scenarios.landmarks import SAME_ROAD, landmarks
from routegym.scenarios.maps import LAYOUTS
from routegym.scenarios.progress import progress_bar
from routegym.scenarios.scenario import Scene

if TYPE_CHECKING:
    from routegym.scenarios.sets import ScenarioSet

_GENERATED = re.compile(rf"({'|'.join(LAYOUTS)})-\d+-\d+")  # layout, seed and index
_COMMONROAD_MAP = re.compile(r"(?:C-)?([A-Z]{3})[_-]([^_-]+)-\d+")  # country, town and number
_MAP_NUMBERS = range(1000)


class Footprint(NamedTuple):
    """Where a set's scenarios are, as sorted hashes that can be saved with a policy."""

    recordings: np.ndarray
    towns: np.ndarray
    landmarks: np.ndarray


class Survey(NamedTuple):
    """The places of a set."""

    place: np.ndarray  # (scenarios,): places are numbered from 0, whatever the order of the set
    footprint: Footprint


def name_hash(name: str) -> int:
    """The number that stands for a name in packs and saved policies."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=7).digest())


def is_generated(scene: Scene) -> bool:
    """Whether a scene is a random layout. Those all lie about the origin, and yet each is a place of its own."""
    return not scene.place and _GENERATED.fullmatch(scene.recording) is not None


def survey(scenarios: "ScenarioSet") -> Survey:
    """Group a set's scenarios into places."""
    summary = scenarios.summary()
    recordings, recording = np.unique(summary.recording, return_inverse=True)
    places = _Places()
    for index, scene in _mapped_scenes(scenarios, summary.generated):
        places.add(int(recording[index]), scene)
    first_of_place = np.arange(len(recordings))
    for members in places.recordings.subsets():
        first_of_place[list(members)] = min(members)
    _, place = np.unique(first_of_place[recording], return_inverse=True)
    towns = np.sort(np.fromiter(places.recording_in, np.int64))
    return Survey(place, Footprint(recordings, towns, np.sort(np.fromiter(places.recordings_at, np.int64))))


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
        known[index] |= _count_in(landmarks(scene), seen.landmarks) >= SAME_ROAD
    place = survey(scenarios).place
    return scenarios[~np.isin(place, place[known])]


def _count_in(values: np.ndarray, ordered: np.ndarray) -> int:
    return int((ordered.searchsorted(values, "right") - ordered.searchsorted(values, "left")).sum())


def _mapped_scenes(scenarios: "ScenarioSet", generated: np.ndarray) -> Iterator[tuple[int, Scene]]:
    """The scenes that are not generated, each with the first of a run of scenarios that share it."""
    previous = None
    for index in progress_bar(np.flatnonzero(generated == 0), desc="finding places", unit="scenario"):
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


class _Places:
    """Recordings, known by number, joined into places as their scenes are added."""

    def __init__(self) -> None:
        self.recordings = DisjointSet()
        self.recording_in: dict[int, int] = {}  # for each town's hash
        self.recordings_at: dict[int, frozenset[int]] = {}  # for each landmark, one of each place that has it

    def add(self, recording: int, scene: Scene) -> None:
        self.recordings.add(recording)
        for town in _towns(scene):
            self.recordings.merge(recording, self.recording_in.setdefault(name_hash(town), recording))

        marks = landmarks(scene).tolist()
        owners = [self.recordings_at.get(mark, frozenset()) for mark in marks]
        counts = collections.Counter(owners)
        shared: collections.Counter[int] = collections.Counter()
        for recordings, count in counts.items():
            shared.update(dict.fromkeys(self._places_of(recordings), count))
        for place, count in shared.items():
            if count >= SAME_ROAD:
                self.recordings.merge(recording, place)

        with_this = {recordings: self._places_of(recordings | {recording}) for recordings in counts}
        self.recordings_at.update(zip(marks, map(with_this.__getitem__, owners), strict=True))

    def _places_of(self, recordings: frozenset[int]) -> frozenset[int]:
        """The recordings that stand for the places of these."""
        return frozenset(self.recordings[recording] for recording in recordings)
