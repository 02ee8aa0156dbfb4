"""How a step's time and a process's memory grow when one thing is ten times its usual size.

python benchmarks/scaling.py
"""

import dataclasses
import functools
import json
import sys

import gymnasium as gym
import numpy as np
from timing import peak_mb, python, rate, side_by_side, spread, stepping, table

from routegym.scenarios.builder import scenarios_of
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording, Track

USUAL = {"envs": 1024, "road users": 30, "paths": 1, "route metres": 200, "scenarios": 200}


def winding_road(sizes):
    """Copies of a scenario on a winding road with an oncoming lane, and traffic in the field beside it."""
    rng, x, times = np.random.default_rng(0), np.arange(sizes["route metres"] + 40.0), np.arange(100) / 10
    line = np.column_stack([x, 10 * np.sin(x / 60)])
    lanes = [Lane(line - (0, 3.5 * i), 1.75) for i in range(sizes["paths"])] + [
        Lane(line[::-1] + np.array((0, 3.5)), 1.75)
    ]

    def track(xy, times):
        return Track("car", times, xy, np.full(len(xy), np.nan), np.full(xy.shape, np.nan), (4.5, 1.9), True)

    starts = rng.uniform((0, 20), (200, 60), (sizes["road users"], 2))
    tracks = [track(line[20:-20], x[:-40] / 10), *(track(s + np.outer(times, (5, 0)), times) for s in starts)]
    (scenario,) = scenarios_of(Recording("road", "road", lanes, tracks, [0]), "default")
    return [dataclasses.replace(scenario, scene=dataclasses.replace(scenario.scene)) for _ in range(sizes["scenarios"])]


if __name__ == "__main__" and sys.argv[1:]:
    sizes = json.loads(sys.argv[1])
    work = stepping(gym.make_vec("routegym/RouteDrive-v0", sizes["envs"], scenarios=winding_road(sizes)))
    print(json.dumps([1e9 / rate(work, 2), round(peak_mb())]))
elif __name__ == "__main__":
    cases = {", ".join(f"{name} {size:,}" for name, size in USUAL.items()): USUAL}
    cases |= {f"{name} {10 * size:,}": USUAL | {name: 10 * size} for name, size in USUAL.items()}
    runs = side_by_side({name: functools.partial(python, __file__, json.dumps(sizes)) for name, sizes in cases.items()})
    results = {name: np.array([json.loads(run) for run in printed]).T for name, printed in runs.items()}
    rows = [[name, spread(times), round(memory.max())] for name, (times, memory) in results.items()]
    table(["the usual sizes, then each times ten", "ns for each env's step", "peak MB"], rows)
