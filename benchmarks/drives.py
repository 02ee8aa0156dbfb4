"""How fast scenarios are generated, on random roads and on maps, and how hard they are.

python benchmarks/drives.py [FILE...]     # prints the table of docs/scenarios.md
"""

import functools
import sys
import time

import numpy as np
from timing import table

from routegym import evaluate
from routegym.envs import follow
from routegym.scenarios import ScenarioSet, generate, load_map

COUNT = 140  # of each set
BLIND_SPEEDS_M_S = (4, 6, 7, 8, 9, 10, 12, 15, 20)


def shares(flags):
    """The share of each set's scenarios for which a flag is true."""
    return np.reshape(flags, (-1, COUNT)).mean(axis=1)


def goals(policy, scenarios, **settings):
    episodes = evaluate(policy, scenarios, **settings).episodes
    return shares([episode.outcome.name == "GOAL" for episode in episodes])


def coast(observation):
    return np.zeros((len(observation), 2))


def main(files):
    rows, sets = [], []
    for town in [None, *map(load_map, files)]:
        began = time.process_time()
        sets.append(generate(COUNT, seed=1, map=town))
        rows.append([town.name if town else "random roads", f"{COUNT / (time.process_time() - began):.0f}"])
    scenarios = ScenarioSet.join(sets)
    blind = [goals(functools.partial(follow, speed=speed), scenarios) for speed in BLIND_SPEEDS_M_S]
    columns = {
        "with lights": shares([scenario.stop_arcs.size > 0 for scenario in scenarios]),
        **{f"`{name}`": goals(name, scenarios, rules=True) for name in ("log", "expert", "follow")},
        "coasting": goals(coast, scenarios),
        "blind": np.max(blind, axis=0),
    }
    rows = [row + [f"{column[i]:.0%}" for column in columns.values()] for i, row in enumerate(rows)]
    table(["road", "scenarios a second", *columns], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
