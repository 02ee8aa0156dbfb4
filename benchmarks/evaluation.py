"""How long `evaluate` takes on small and large sets, and how long its pictures take.

python benchmarks/evaluation.py
"""

import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import DATA, figure, rate, seconds, table

from routegym import evaluate
from routegym.scenarios import generate, load, write_pack

SIZES = (100, 10_000)


def evaluations(name, scenarios, folder):
    """The set is repeated to each size, and read from a pack. The times include compiling."""
    for size in SIZES:
        write_pack(scenarios[np.arange(size) % len(scenarios)], pack := folder / f"{name}-{size}.pack")
        for policy in ("expert", "follow"):
            began = time.perf_counter()
            result = evaluate(policy, pack, rules=True)
            took = time.perf_counter() - began
            steps = sum(episode.steps for episode in result.episodes)
            yield [name, f"{size:,}", f"`{policy}`", f"{took:.1f}", figure(steps / took)]


def pictures(name, scenarios, folder):
    env = gym.make("routegym/RouteDrive-v0", scenarios=scenarios, render_mode="rgb_array")
    env.reset(seed=0)

    def one_frame():
        if any(env.step(np.zeros(2, np.float32))[2:4]):
            env.reset()
        env.render()
        return 1

    result = evaluate("expert", scenarios[:4], record=4)
    gif = seconds(lambda: result.save_picture(folder / "drive.gif"))
    steps = sum(episode.steps for episode in result.episodes)
    return [name, f"{1000 / rate(one_frame, 3):.1f}", f"{gif:.1f} ({steps} steps)"]


if __name__ == "__main__":
    sets = {"generated": generate(500, seed=1), "CommonRoad": load(DATA / "commonroad", "recorded")}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rows = [row for name, scenarios in sets.items() for row in evaluations(name, scenarios, folder)]
        table(["set", "scenarios", "policy", "seconds", "steps/s"], rows)
        rows = [pictures(name, scenarios, folder) for name, scenarios in sets.items()]
        table(["set", "ms for `env.render()`", "seconds for a GIF of four episodes"], rows)
