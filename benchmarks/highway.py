"""How episodes end on each highway-env env, for correct driving and for wrong exits, with the traffic removed.

python benchmarks/highway.py [SEEDS]
"""

import collections
import itertools
import sys
import warnings

import gymnasium as gym
import highway_env  # noqa: F401  (registers the environments)
import numpy as np

from routegym.wrappers import HighwaySource, Outcome, RouteReward

LEFT, IDLE, RIGHT = 0, 1, 2
ENVS = [
    *("highway-v0", "highway-fast-v0", "merge-v1", "merge-generic-v1", "roundabout-v1", "roundabout-generic-v1"),
    *("intersection-v2", "intersection-v1", "racetrack-v1", "racetrack-large-v1", "racetrack-oval-v1"),
    *("u-turn-v1", "exit-v1", "two-way-v0"),
]
WRONG_EXITS = [
    *((name, exit_) for name in ("intersection-v2", "intersection-v1") for exit_ in ("o2", "o3")),
    *(("roundabout-v1", "exr"), ("exit-v1", "3")),
]


def _make(name):
    config = {"observation": {"type": "Kinematics"}}  # the cheapest; nothing here looks at it
    if name.startswith("intersection"):
        config |= {"spawn_probability": 0, "initial_vehicle_count": 1}
    if name == "intersection-v1":
        config |= {"policy_frequency": 5}
    return RouteReward(gym.make(name, config=config), HighwaySource(laps=1.2) if "racetrack" in name else None)


def _steering(core, route):
    """An action for a continuous env: pure pursuit of the lanes in `route`, or of the track."""
    car, network = core.vehicle, core.road.network
    while (lane := network.get_lane(route[0])).local_coordinates(car.position)[0] + 5 > lane.length:
        onward = route[1:] or [network.next_lane(route[0], position=car.position, np_random=core.np_random)]
        route[:] = onward
    dx, dy = lane.position(max(lane.local_coordinates(car.position)[0] + 5, 0), 0) - car.position
    curvature = 2 * (dy * np.cos(car.heading) - dx * np.sin(car.heading)) / (dx * dx + dy * dy + 25)
    steering = np.clip(np.arctan(5 * curvature) / core.action_type.steering_range[1], -1, 1)
    return np.array([0, steering][-core.action_space.shape[0] :], np.float32)


def endings(name, seeds, wrong_exit=None):
    """Drive with the env's own lanes and controller, changing lane at random where there is a choice."""
    env, counts = _make(name), collections.Counter()
    for seed in seeds:
        info, rng, core = env.reset(seed=seed)[1], np.random.default_rng(seed), env.unwrapped
        car = core.vehicle
        core.road.vehicles[:], core.road.objects[:], route = [car], [], [car.lane_index]
        if name == "intersection-v1":
            nodes = core.road.network.shortest_path(car.lane_index[1], wrong_exit or "o1")
            route += [(a, b, 0) for a, b in itertools.pairwise(nodes)]
        elif wrong_exit or name == "exit-v1":
            car.plan_route_to(wrong_exit or "exit")
        while not info["outcome"]:
            if isinstance(env.action_space, gym.spaces.Box):
                if "racetrack" in name and rng.random() < 0.02:
                    route[0] = (*route[0][:2], rng.integers(len(core.road.network.all_side_lanes(route[0]))))
                action = _steering(core, route)
            elif name == "exit-v1":
                action = IDLE if wrong_exit else RIGHT
            else:
                action = IDLE if "intersection" in name else rng.choice([LEFT, IDLE, IDLE, RIGHT])
            info = env.step(action)[4]
        counts[Outcome(info["outcome"]).name] += 1
    return dict(counts)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*out of date")
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 50)
    for name, wrong_exit in [*((name, None) for name in ENVS), *WRONG_EXITS]:
        print(
            f"{name:22} {'to ' + wrong_exit if wrong_exit else 'correct':8}",
            endings(name, seeds, wrong_exit),
            flush=True,
        )
