"""How fast drives are generated on maps, and how hard they are. Prints a table of docs/maps.md.

python benchmarks/drives.py FILE...
"""

import functools
import sys
import time

import numpy as np
from timing import table

from routegym import evaluate
from routegym.envs import follow
from routegym.scenarios import ScenarioSet, generate, load_map

DRIVES = 200
BLIND_SPEEDS_M_S = (6, 7, 8, 9, 10, 12, 15, 20)


def goals(policy, scenarios):
    """The share of each map's drives that reach the goal."""
    episodes = evaluate(policy, scenarios).episodes
    return np.reshape([episode.outcome.name == "GOAL" for episode in episodes], (-1, DRIVES)).mean(axis=1)


def main(files):
    rows, sets = [], []
    for town in map(load_map, files):
        began = time.process_time()
        sets.append(generate(DRIVES, seed=1, map=town))
        rows.append([town.name, f"{DRIVES / (time.process_time() - began):.0f}"])
    scenarios = ScenarioSet.join(sets)
    columns = {f"`{name}`": goals(name, scenarios) for name in ("log", "expert", "follow")}
    columns["coasting"] = goals(lambda observation: np.zeros((len(observation), 2)), scenarios)
    blind = [goals(functools.partial(follow, speed=speed), scenarios) for speed in BLIND_SPEEDS_M_S]
    columns["blind, at its best speed"] = np.max(blind, axis=0)
    rows = [row + [f"{shares[i]:.1%}" for shares in columns.values()] for i, row in enumerate(rows)]
    table(["map", "drives a second", *columns], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
