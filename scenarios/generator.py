"""Seeded scenarios: a logged drive through a random layout or a given map, and traffic that gets in the way."""

import os

import numpy as np

from routegym import checks
from routegym.scenarios.builder import Builder
from routegym.scenarios.drives import Drives
from routegym.scenarios.layouts import LAYOUTS
from routegym.scenarios.maps import Map, load_map
from routegym.scenarios.phases import started_at
from routegym.scenarios.progress import progress_bar
from routegym.scenarios.recording import Recording
from routegym.scenarios.scenario import Scenario, Unusable
from routegym.scenarios.scenes import scene_of
from routegym.scenarios.sets import ScenarioSet
from routegym.scenarios.traffic import traffic_on


def generate(count: int, seed: int = 0, map: Map | str | os.PathLike[str] | None = None) -> ScenarioSet:
    """`count` scenarios, each of which depends on `seed` and its index alone.

    Args:
        count: How many.
        seed: Any whole number from 0.
        map: A `Map`, or a file for `load_map`, to drive 150 to 600 m on. By default, each scenario has a small
            random layout of its own, and the kinds of layout take turns.
    """
    indices = range(checks.whole_number("count", count, minimum=1))
    seed = checks.whole_number("seed", seed)
    if not isinstance(map, Map | str | os.PathLike | None):
        raise TypeError(f"map must be a Map or the path of a file, not {type(map).__name__}")
    try:
        make = _on_a_layout if map is None else Drives(map if isinstance(map, Map) else load_map(map)).scenario
        return ScenarioSet(make(seed, i) for i in progress_bar(indices, desc="generating", unit="scenario"))
    except Unusable as error:
        raise ValueError(f"{map.name if isinstance(map, Map) else map}: {error}") from None


def _on_a_layout(seed: int, index: int) -> Scenario:
    rng = np.random.default_rng([seed, index])
    kind = list(LAYOUTS)[index % len(LAYOUTS)]
    layout = LAYOUTS[kind](rng)
    name = f"{kind}-{seed}-{index}"
    traffic = None
    while traffic is None:
        traffic = traffic_on(rng, layout.route, layout.streams, pace=layout.speed / layout.limit)
    sdc, *others = traffic.tracks
    tracks = [sdc._replace(name=layout.manoeuvre or "sdc"), *others]
    recording = Recording(name, name, layout.lanes, tracks, [0], lights=started_at(layout.lights, traffic.clock))
    scenario = Builder(recording, scene_of(recording)).attempt(0, traffic.time_limit)
    assert isinstance(scenario, Scenario), scenario
    return scenario
