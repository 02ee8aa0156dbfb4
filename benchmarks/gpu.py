"""Checks the default JAX device's results against the CPU's, then times the simulator and PPO on it.

python benchmarks/gpu.py [--envs N] [--data DIR]
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PPO runs in a second process

import jax
import numpy as np
from timing import DATA, ROOT, python, random_actions, rate, scanning, spread, table

from routegym import SimulatorState
from routegym.envs import Simulator
from routegym.metrics import OffRouteMetric, ProgressionMetric
from routegym.scenarios import load

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--envs", type=int, default=65_536)
parser.add_argument("--data", type=Path, default=DATA, help="holds commonroad/")
args = parser.parse_args()
scenarios, cpu = load(args.data / "commonroad", "recorded"), jax.devices("cpu")[0]
simulator = Simulator(scenarios)
print("device:", jax.devices()[0].device_kind)

# Each step starts from the same state on both devices, so that rounding cannot build up.
state, agreement = simulator.reset(np.arange(len(scenarios)))[0], []
for action in random_actions(60, len(scenarios)):
    _, expected = Simulator.step(*jax.device_put((simulator, state, action), cpu))
    state, step = simulator.step(state, action)
    same = [
        np.isclose(a, b, atol=1e-3).reshape(len(a), -1).all(axis=1) for a, b in zip(step[:7], expected[:7], strict=True)
    ]
    agreement.append(np.all(same, axis=0).mean())
print(f"steps whose observation, reward and outcome match the CPU's to 0.001: {np.mean(agreement):.3%}")
assert np.mean(agreement) > 0.995, "a near-tie may fall either way, but not this often"

log = scenarios[0].log[:, :2] + scenarios[0].origin
positions = SimulatorState.from_positions(log + 4 * random_actions(len(log)), log, scenarios[0].sdc_paths)
for metric in (ProgressionMetric(), OffRouteMetric()):
    np.testing.assert_allclose(jax.jit(metric.compute)(positions).value, metric.compute(positions).value, atol=1e-3)
print("the metrics match NumPy's float64 to 0.001\n")

work = scanning(simulator, args.envs)
with tempfile.TemporaryDirectory() as out:
    sizes = "--envs", args.envs // 4, "--minibatch", args.envs, "--steps", 2000 * args.envs, "--generated", 700
    python(ROOT / "examples" / "train_ppo.py", *sizes, "--json", "--out", out)
    first, *_, last = json.loads(Path(out, "curve.json").read_text())
learning = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
rows = [[f"`lax.scan`, {args.envs:,} envs", spread([rate(work, 2) for _ in range(5)])], ["PPO", spread([learning])]]
table(["interface", "steps/s"], rows)
