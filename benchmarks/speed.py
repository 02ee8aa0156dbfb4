"""Every interface beside its peer, in one run. Prints the tables of docs/performance.md.

bash benchmarks/peers/setup.sh && python benchmarks/speed.py [--peers DIR] [--chart FILE] [SECTION...]
"""

import argparse
import functools
import itertools
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import gymnasium as gym
import highway_env  # noqa: F401  (registers the environments)
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from timing import DATA, ROOT, figure, python, random_actions, rate, scanning, side_by_side, spread, stepping, table

from routegym import Paths, SimulatorState, checks
from routegym.envs import Simulator, observations
from routegym.envs.sb3 import RouteDriveVecEnv
from routegym.metrics import OffRouteMetric, ProgressionMetric
from routegym.scenarios import generate, load
from routegym.wrappers import RouteReward, VectorRouteReward, Waypoints

ENV = "routegym/RouteDrive-v0"


def peer(folder, name, copies, *arguments):
    """The steps a second of so many copies of a peer's script at once."""
    command = [
        folder / name / "bin" / "python",
        ROOT / "benchmarks" / "peers" / f"time_{name}.py",
        *map(str, arguments),
    ]
    running = [subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) for _ in range(copies)]
    return sum(float(process.communicate()[0]) for process in running)


def one_by_one(env, actions):
    def work():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        return len(actions)

    env.reset(seed=0)
    return work


def environments(args):
    sets = {"CommonRoad": load(args.data / "commonroad", "recorded"), "generated": generate(504, seed=1)}
    cores = checks.cores()
    samplers = {
        "PufferLib": functools.partial(peer, args.peers, "puffer", cores, 1),
        **{f"envpool, {n}": functools.partial(peer, args.peers, "envpool", 1, 0.5, cores, n) for n in (8, 64, 1024)},
        "highway-env": functools.partial(rate, one_by_one(gym.make("highway-fast-v0"), [0, 1, 2, 3, 4])),
    }

    def vector(count, **settings):
        return lambda scenarios: stepping(gym.make_vec(ENV, count, scenarios=scenarios, **settings))

    rows = {
        "`make_vec`, 1,024 envs": (vector(1024), "PufferLib", "envpool, 1024"),
        "the same, replay": (vector(1024, traffic="replay"), "PufferLib"),
        "the same, replay, with a like observation": (
            vector(1024, traffic="replay", observe=like_pufferlibs),
            "PufferLib",
        ),
        "1,024 envs, `rules=True`": (vector(1024, rules=True), "PufferLib"),
        "1,024 envs, `SAME_STEP`": (vector(1024, autoreset_mode="SameStep"), "PufferLib"),
        "`lax.scan`, 1,024 envs": (lambda s: scanning(Simulator(s), 1024), "PufferLib"),
        "`lax.scan`, replay": (lambda s: scanning(Simulator(s, traffic="replay"), 1024), "PufferLib"),
        "`make_vec`, 64 envs": (vector(64), "envpool, 64"),
        "SB3 `VecEnv`, 64 envs": (lambda s: stepping(RouteDriveVecEnv(64, s)), "envpool, 64"),
        "`make_vec`, 8 envs": (vector(8), "envpool, 8"),
        "SB3 `VecEnv`, 8 envs": (lambda s: stepping(RouteDriveVecEnv(8, s)), "envpool, 8"),
        "`gymnasium.make`": (lambda s: one_by_one(gym.make(ENV, scenarios=s), random_actions(500)), "highway-env"),
    }
    peers = list(samplers)
    for (row, (make, *_)), (name, scenarios) in itertools.product(rows.items(), sets.items()):
        samplers[row, name] = functools.partial(rate, make(scenarios))
    samples = side_by_side(samplers)

    def ratios(row):
        return "; ".join(
            f"{figure(median(samples[row, 'CommonRoad']) / median(samples[p]))}x {p}" for p in rows[row][1:]
        )

    lines = [[row, *(spread(samples[row, name]) for name in sets), ratios(row)] for row in rows]
    table(["interface", *(f"steps/s, {name}" for name in sets), "CommonRoad against the peer"], lines)
    table(["peer, envs", "steps/s"], [[name, spread(samples[name])] for name in peers])
    if args.chart:
        names = "reacting traffic", "replay", "replay, PufferLib's size of observation"
        bars = {f"routegym, {name}": samples[row, "CommonRoad"] for name, row in zip(names, rows, strict=False)}
        bars |= {
            "PufferLib (C), replay": samples["PufferLib"],
            "envpool highway-fast (C++), reacting": samples["envpool, 1024"],
        }
        chart(bars | {"highway-env highway-fast, reacting": samples["highway-env"]}, cores, args.chart)


def documented(context):
    """The first example of docs/extending.md."""
    users = context.road_users(16)
    return {
        "speed": context.pose.speed[:, None] / 20,
        "route": context.route_ahead([0, 5, 10, 20, 40]) / 40,
        "positions": users.xy / 40,
        "velocities": users.velocity / 20,
        "present": users.valid,
    }


def comfort(context):
    return -0.01 * (context.pose.speed - context.previous_pose.speed) ** 2


def like_pufferlibs(context):
    """63 road users and 200 road edges, in any order: 1,956 numbers."""
    users, edges = context.road_users(63, ordered=False), context.road_edges(200, ordered=False)
    return users._asdict() | {"edge points": edges.xy, "edge starts": edges.start, "edge ends": edges.end}


def own_observations(args):
    scenarios = load(args.data / "commonroad", "recorded")
    cases = {
        "`default`": {},
        "16 road users of 5 numbers, with a comfort term": {"observe": documented, "terms": {"comfort": comfort}},
        "`road_edges`": {"observe": observations.road_edges},
        "`lidar`": {"observe": observations.lidar},
    }
    works = {name: stepping(gym.make_vec(ENV, 1024, scenarios=scenarios, **own)) for name, own in cases.items()}
    samples = side_by_side({name: functools.partial(rate, work) for name, work in works.items()})
    rows = [[name, spread(own), f"{median(own) / median(samples['`default`']):.0%}"] for name, own in samples.items()]
    table(["observation, 1,024 envs", "steps/s", "of the default"], rows)


def chart(bars, cores, out):
    axes = Figure(figsize=(7.5, 2.3), layout="constrained").subplots()
    values = [median(samples) for samples in bars.values()]
    drawn = axes.barh(list(bars), values, color=["#2a9d67" if "routegym" in name else "#9aa1ab" for name in bars])
    axes.bar_label(drawn, map(figure, values), padding=4)
    axes.set(xticks=[], xlabel=f"steps a second on {cores} CPU cores", xlim=(0, 1.12 * max(values)))
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.figure.savefig(out)


def dense_search(state, tuned=False):
    """Both metrics from every segment's distance and an argmin.

    As one would first write it, points are (x, y) pairs. `tuned` keeps x and y apart, so that XLA stores nothing.
    """
    paths = state.sdc_paths
    points = jnp.stack([paths.x, paths.y], axis=-1)
    start, step = points[:, :-1], jnp.diff(points, axis=1)
    x0, y0, dx, dy = paths.x[:, :-1], paths.y[:, :-1], jnp.diff(paths.x), jnp.diff(paths.y)

    def feet(xy):
        if tuned:
            x, y = xy[0] - x0, xy[1] - y0
            share = jnp.clip((x * dx + y * dy) / (dx * dx + dy * dy), 0, 1)
            distance = jnp.sqrt((x - share * dx) ** 2 + (y - share * dy) ** 2)
        else:
            share = jnp.clip(((xy - start) * step).sum(-1) / (step**2).sum(-1), 0, 1)
            distance = jnp.linalg.norm(start + share[..., None] * step - xy, axis=-1)
        distance = jnp.where(paths.valid[:, 1:], distance, jnp.inf)
        arc = paths.arc_length[:, :-1] + share * jnp.diff(paths.arc_length)
        return distance.min(axis=1), jnp.take_along_axis(arc, distance.argmin(axis=1)[:, None], axis=1)[:, 0]

    first, last = feet(state.log_xy[0])[1], feet(state.log_xy[-1])[1]

    def one(xy):
        distance, arc = feet(xy)
        on, off = (jnp.where(paths.on_route == side, distance, jnp.inf) for side in (True, False))
        i = on.argmin()
        return jnp.maximum((arc[i] - first[i]) / (last[i] - first[i]), 0), on[i] * (
            (on[i] > 5) | (on[i] - off.min() > 2)
        )

    return jnp.vectorize(one, signature="(2)->(),()")(state.xy)


def both_metrics(state):
    return ProgressionMetric().compute(state).value, OffRouteMetric().compute(state).value


def metrics(args):
    rng, rows = np.random.default_rng(0), []
    lines = [np.cumsum(rng.normal((0.5, 0.005 * (i - 22)), 0.02, (800, 2)), axis=0) for i in range(45)]
    for name, shape in (("one state", ()), ("a trajectory of 91", (91,)), ("a batch of 1,024", (1024,))):
        xy, paths = (
            rng.uniform((0, -90), (400, 90), (*shape, 2)),
            Paths.from_polylines(lines[::3], lines[1::3] + lines[2::3]),
        )
        state = SimulatorState.from_positions(xy, lines[21][50:700:7], paths)
        on_device = jax.device_put(state)
        searches = both_metrics, dense_search, functools.partial(dense_search, tuned=True)
        compiled = [jax.jit(search).lower(on_device).compile() for search in searches]
        np.testing.assert_allclose(compiled[0](on_device), compiled[1](on_device), atol=2e-3)
        calls = [functools.partial(c, on_device) for c in (*compiled, both_metrics)]
        calls.append(functools.partial(both_metrics, state))
        calls[-2]()  # compiles
        samples = side_by_side(
            {c: lambda c=c: 1e3 / rate(lambda: bool(jax.block_until_ready(c())), 0.2) for c in calls}
        )
        memory = [f", {c.memory_analysis().temp_size_in_bytes / 1e6:.1f} MB" for c in compiled]
        rows.append([name, *(spread(s) + m for s, m in zip(samples.values(), [*memory, "", ""], strict=True))])
    table(
        [
            "both metrics: ms, temporaries",
            "under `jit`",
            "plain dense search",
            "tuned dense search",
            "on JAX, no `jit`",
            "on NumPy",
        ],
        rows,
    )


class Stopwatch(gym.Wrapper):
    """Notes how long each of an env's steps and resets takes."""

    def __init__(self, env):
        super().__init__(env)
        self.seconds = {"step": [], "reset": []}

    def step(self, action):
        return self._timed("step", self.env.step, action)

    def reset(self, **options):
        return self._timed("reset", self.env.reset, **options)

    def _timed(self, name, call, *arguments, **options):
        began, result = time.perf_counter(), call(*arguments, **options)
        self.seconds[name].append(time.perf_counter() - began)
        return result


class Cruise(gym.Env):
    """A car that goes along a sine curve, a metre a step."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, **_):
        self.xy = (0.0, 0.0)
        return 0, {}

    def step(self, action):
        self.xy = (self.xy[0] + 1, 20 * np.sin((self.xy[0] + 1) / 50))
        return 0, 0.0, False, False, {}


class Fleet(gym.vector.VectorEnv):
    """Many of `Cruise` at next to no cost. They start anywhere, and a time limit ends 1% of them on each step."""

    def __init__(self, count):
        self.num_envs, self.rng = count, np.random.default_rng(0)
        self.x, self.ended = np.zeros(count), np.zeros(count, bool)

    def reset(self, *, seed=None, options=None):
        mask = (options or {}).get("reset_mask", True)
        self.x = np.where(mask, self.rng.uniform(0, 2900, self.num_envs), self.x)
        return self.x, {}

    def step(self, actions):
        self.x += 1
        self.reset(options={"reset_mask": self.ended})
        self.ended = ~self.ended & (self.rng.random(self.num_envs) < 0.01)
        return self.x, np.zeros(self.num_envs), np.zeros(self.num_envs, bool), self.ended, {}

    def positions(self):
        return np.column_stack([self.x, 20 * np.sin(self.x / 50)])


def wrapper(args):
    def added(inner, source, actions):
        inside = Stopwatch(inner)
        work = one_by_one(outside := Stopwatch(RouteReward(inside, source)), actions)

        def sample():
            for times in (*inside.seconds.values(), *outside.seconds.values()):
                times.clear()
            work()
            step, reset = (np.subtract(outside.seconds[call], own) for call, own in inside.seconds.items())
            share = (step.sum() + reset.sum()) / sum(map(sum, inside.seconds.values()))
            return 1e6 * step.mean(), 1e3 * reset.mean(), 100 * share

        return sample

    def wave(points):
        x = np.linspace(0, 3000, points)
        return np.column_stack([x, 20 * np.sin(x / 50)])

    samplers = {
        "highway-fast": added(gym.make("highway-fast-v0"), None, np.random.default_rng(0).integers(5, size=100))
    }
    for points in (100, 3000, 100_000):
        source = Waypoints(wave(points), lambda env: env.unwrapped.xy)
        samplers[f"`Waypoints`, 3 km in {points:,} points"] = added(Cruise(), source, [0] * 3000)
    rows = []
    for name, samples in side_by_side(samplers).items():
        step, reset, share = map(spread, zip(*samples, strict=True))
        rows.append([name, step, reset, share if name == "highway-fast" else ""])
    for points in (100, 100_000):
        work = stepping(VectorRouteReward(Fleet(1024), Waypoints(wave(points), Fleet.positions)))
        whole = spread([1e6 / rate(work) for _ in range(5)])
        rows.append([f"`VectorRouteReward`, per env of 1,024 that share {points:,} points, with resets", whole, "", ""])
    work = stepping(VectorRouteReward(gym.make_vec("routegym/Drive-v0", 1024)))
    whole = spread([1e6 / rate(work) for _ in range(5)])
    rows.append(["`VectorRouteReward`, per env of 1,024, with `Drive-v0` and resets", whole, "", ""])
    table(["`RouteReward` on", "µs added to a step", "ms added to a reset", "% added in all"], rows)


def start(args):
    code = """
import gymnasium as gym, routegym, sys, timing
scenarios = routegym.scenarios.load(*sys.argv[1:]) if sys.argv[1:] else None
envs = gym.make_vec("routegym/RouteDrive-v0", 1024, scenarios=scenarios)
envs.reset()
envs.step(envs.action_space.sample())
print(timing.peak_mb())"""
    memory = {}

    def seconds(name, *arguments):
        began = time.perf_counter()
        memory[name] = python(*arguments, cwd=ROOT / "benchmarks").split()[-1]
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        real, pack = args.data / "commonroad", Path(folder, "real.pack")
        python("-m", "routegym", "pack", real, "--ego", "recorded", "--out", pack)
        commands = {
            "the first step of 1,024 envs, default scenarios": ("-c", code),
            "the same, CommonRoad from a pack": ("-c", code, pack),
            "the same, CommonRoad from its XML": ("-c", code, real, "recorded"),
            "a GIF from `routegym rollout`": ("-m", "routegym", "rollout", "--out", Path(folder, "a.gif")),
        }
        samples = side_by_side({k: functools.partial(seconds, k, *c) for k, c in commands.items()}, rounds=3)
    rows = [[k, spread(s), f"{float(memory[k]):.0f}" if commands[k][0] == "-c" else ""] for k, s in samples.items()]
    table(["from a new process to", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    sections = {function.__name__: function for function in (environments, own_observations, metrics, wrapper, start)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=list(sections), help=", ".join(sections))
    parser.add_argument("--peers", type=lambda text: Path(text).resolve(), default=ROOT / ".peers")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), default=DATA, help="holds commonroad/")
    parser.add_argument("--chart", help="draw the headline figures here")
    arguments = parser.parse_args()
    for section in arguments.sections:
        sections[section](arguments)
