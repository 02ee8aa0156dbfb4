"""What the benchmarks share."""

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"


def rate(work, seconds=0.5):
    """How many units a second `work()` gets through; it returns how many it did."""
    began, done = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        done += work()
    return done / (time.perf_counter() - began)


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def side_by_side(samplers, rounds=5):
    """Samples of each named measurement, taken in turns so that all see the same load on the machine."""
    samples = {name: [] for name in samplers}
    for _ in range(rounds):
        for name, sample in samplers.items():
            samples[name].append(sample())
    return samples


def figure(value):
    for unit, size in (("M", 1e6), ("k", 1e3), ("", 1)):
        if value >= size or not unit:
            return f"{value / size:.3g}{unit}"


def spread(samples):
    """The median, then the least and the greatest."""
    return f"{figure(statistics.median(samples))} ({figure(min(samples))} to {figure(max(samples))})"


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def peak_mb():
    """This process's peak memory. On Linux, `ru_maxrss` would start from the parent's."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def python(*arguments, **options):
    """What a new Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def random_actions(*shape):
    return np.random.default_rng(0).uniform(-1, 1, (*shape, 2)).astype(np.float32)


def stepping(envs):
    """Work for `rate`: a vector env under random actions, once its episodes are out of step with each other."""
    actions = random_actions(20, envs.num_envs)

    def work():
        for action in actions:
            envs.step(action)
        return actions.size // 2

    envs.reset()
    for _ in range(5):
        work()
    return work


def scanning(simulator, count, steps=100):
    """Work for `rate`: the pure functions under `lax.scan`, with random actions, resets and observations."""
    import jax

    @jax.jit
    def run(simulator, carry, actions, key):
        def step(carry, inputs):
            return simulator.autoreset_step(carry[0], *inputs), None

        return jax.lax.scan(step, carry, (actions, simulator.sample(key, (steps, count))))[0]

    actions, keys = jax.device_put(random_actions(steps, count)), iter(range(10**9))
    carry = simulator.step(simulator.reset(simulator.sample(jax.random.key(0), count))[0], actions[0])

    def work():
        nonlocal carry
        carry = jax.block_until_ready(run(simulator, carry, actions, jax.random.key(next(keys))))
        return steps * count

    work()
    return work
