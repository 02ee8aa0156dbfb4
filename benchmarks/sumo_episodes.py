"""How episodes end on SUMO, for its own driver, for wrong turns and for crashes.

python benchmarks/sumo_episodes.py [SEEDS]
"""

import collections
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import libsumo
import numpy as np
import sumo

from routegym.wrappers import Outcome, RouteReward, SumoSource

NETWORKS = {
    "grid": "--grid --grid.number=4 -L 2 --sidewalks.guess --bikelanes.guess --tls.guess",
    "spider": "--spider --spider.arm-number=5 --spider.circle-number=3 --lefthand",
    "random": "--rand --rand.iterations=40 -L 3 --random-lanenumber --turn-lanes=1",
    "bare": "--grid --grid.number=4 --grid.length=60 -L 2 --no-internal-links",
}
REROUTING = ("--device.rerouting.probability=1", "--device.rerouting.period=3", "--device.rerouting.adaptation-steps=1")
QUIET = ("--no-warnings", "--no-step-log", "--xml-validation=never")


def network(folder, options):
    file = Path(folder) / "made.net.xml"
    command = [Path(sumo.SUMO_HOME, "bin", "netgenerate"), *options.split(), "--seed=1", "-o", file]
    subprocess.run(command, check=True, capture_output=True)
    return file


class Town(gym.Env):
    """Random trips, all driven by SUMO. "ego" departs after `delay` seconds, and may arrive anywhere on an edge."""

    observation_space = action_space = gym.spaces.Discrete(1)
    api = libsumo

    def __init__(self, net, seconds=1.0, options=(), others=20, delay=3, repeat=1):
        self.command = [f"{sumo.SUMO_HOME}/bin/sumo", "-n", str(net), f"--step-length={seconds}", *QUIET, *options]
        self.others, self.delay, self.repeat = others, delay, repeat

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.close()
        self.api.start([*self.command, f"--seed={seed or 0}"])
        self.edges = [edge for edge in self.api.edge.getIDList() if not edge.startswith(":")]
        speed, position = (str(self.np_random.choice(["max", "random"])) for _ in range(2))
        self.add("ego", depart=self.delay, departSpeed=speed, arrivalPos=position)
        for number in range(self.others):
            self.add(f"other {number}", depart=0)
        self.api.simulationStep()
        self.verdict = None
        return 0, {}

    def add(self, name, **trip):
        edges = ()
        while len(edges) < 3:
            edges = self.api.simulation.findRoute(*map(str, self.np_random.choice(self.edges, 2))).edges
        self.api.route.add(name, edges)
        self.api.vehicle.add(name, name, departLane="random", departPos="random_free", **trip)

    def step(self, action):
        simulation = self.api.simulation
        for _ in range(self.repeat):
            self.api.simulationStep()
            if any("ego" in (crash.collider, crash.victim) for crash in simulation.getCollisions()):
                self.verdict = self.verdict or "crashed"
            if "ego" in simulation.getArrivedIDList():
                self.verdict = self.verdict or "arrived"
        return 0, 0.0, self.verdict is not None, simulation.getTime() > 2000, {}

    def close(self):
        if self.api.isLoaded():
            self.api.close()


def make(net, **settings):
    return RouteReward(Town(net, **settings), SumoSource("ego"))


def finish(env):
    """Our outcome, and SUMO's own verdict when it ends the episode too."""
    terminated = truncated = False
    while not (terminated or truncated):
        _, _, terminated, truncated, info = env.step(0)
    town = env.unwrapped
    while not (town.verdict or truncated):
        truncated = town.step(0)[3]
    return Outcome(info["outcome"]), town.verdict


def depart(env, seed):
    env.reset(seed=seed)
    while "ego" not in env.unwrapped.api.vehicle.getIDList():
        env.step(0)
    return env.unwrapped.api


def correct(env, seed):
    env.reset(seed=seed)
    return finish(env)


def rerouted(env, seed):
    """Slow down the edges ahead, for the rerouting device to avoid. The env needs `REROUTING`."""
    api = depart(env, seed)
    for edge in api.vehicle.getRoute("ego")[2:-1]:
        api.edge.setMaxSpeed(edge, 3)
    return finish(env)


def wrong_turn(env, seed):
    """Take another edge at one junction, and then the best way to the same destination."""
    api = depart(env, seed)
    edges, detours = api.vehicle.getRoute("ego"), []
    for index, edge in enumerate(edges[:-1]):
        lanes = [f"{edge}_{lane}" for lane in range(api.edge.getLaneNumber(edge))]
        onward = {api.lane.getEdgeID(link[0]) for lane in lanes for link in api.lane.getLinks(lane)}
        for other in sorted(onward - {edges[index + 1]}):
            if rest := api.simulation.findRoute(other, edges[-1]).edges:
                detours.append([*edges[: index + 1], *rest])
    api.vehicle.setRoute("ego", detours[np.random.default_rng(seed).integers(len(detours))])
    return finish(env)


def crash(env, seed):
    """Drive blindly into a row of cars that stand across the second edge."""
    api = depart(env, seed)
    edge = api.vehicle.getRoute("ego")[1]
    api.route.add("blocked", [edge])
    for lane in range(api.edge.getLaneNumber(edge)):
        name = f"{edge}_{lane}"
        if "passenger" not in api.lane.getDisallowed(name):
            api.vehicle.add(name, "blocked")
            api.vehicle.moveTo(name, name, api.lane.getLength(name) / 2)
            api.vehicle.setSpeed(name, 0)
    api.vehicle.setSpeedMode("ego", 0)
    api.vehicle.setSpeed("ego", 5)
    return finish(env)


def tally(name, drive, seeds, net, **settings):
    with make(net, **settings) as env:
        endings = collections.Counter(drive(env, seed) for seed in range(seeds))
    print(f"{name}:", ", ".join(f"{n} {ours.name} ({theirs})" for (ours, theirs), n in endings.items()), flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    for kind, options in NETWORKS.items():
        with tempfile.TemporaryDirectory() as folder:
            net = network(folder, options)
            for step in (0.1, 1.0):
                case = f"{kind}, {step} s"
                tally(f"{case}, own driver", correct, count, net, seconds=step)
                tally(f"{case}, rerouted", rerouted, count, net, seconds=step, options=REROUTING)
                tally(f"{case}, wrong turn", wrong_turn, count, net, seconds=step)
                tally(f"{case}, crash", crash, count, net, seconds=step, others=0)
