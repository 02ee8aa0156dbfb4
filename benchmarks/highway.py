"""How episodes end on each highway-env env: for correct driving, for wrong exits, and for a careful driver in traffic.

python benchmarks/highway.py [SEEDS]
"""

import collections
import itertools
import sys
import warnings

import gymnasium as gym
import highway_env  # noqa: F401  (registers the environments)
import numpy as np
from highway_env.vehicle.behavior import IDMVehicle

from routegym.wrappers import HighwaySource, Outcome, RouteReward

IDS = [name for name, spec in gym.registry.items() if str(spec.entry_point).startswith("highway_env.")]
REFUSED = [name for name in IDS if any(kind in name for kind in ("parking", "random-road", "multi-agent"))]
ENVS = [name for name in IDS if name not in REFUSED]
# The nodes where each kind of map's wrong exits end. The right ones end at "o1", "nxr" and "exit".
_WRONG_ENDS = {"intersection": ("o2", "o3"), "roundabout": ("exr", "wxr", "sxr"), "exit": ("3",)}
_RIGHT_END = {"intersection": "o1", "roundabout": "nxr", "exit": "exit"}
WRONG_EXITS = [(name, end) for name in ENVS for end in _WRONG_ENDS.get(name.split("-")[0], ())]
OPEN_ROADS = ["highway-v0", "highway-fast-v0", "merge-v1", "merge-generic-v1", "two-way-v0", "u-turn-v1"]
JUNCTIONS = ["roundabout-v1", "roundabout-generic-v1", "intersection-v2"]
_LOOKAHEAD_M = 5.0


def make(name, source=None, **config):
    """The wrapped env, with the cheapest observation, as nothing here looks at it."""
    config = {"observation": {"type": "AttributesObservation", "attributes": ["time"]}, **config}
    return RouteReward(gym.make(name, config=config, disable_env_checker=True), source)


def make_quiet(name, source=None, **config):
    """The wrapped env with little traffic to make, for `drive` to remove."""
    if name.startswith("intersection"):
        config = {"spawn_probability": 0, "initial_vehicle_count": 1, **config}
    if name == "intersection-v1":
        config = {"policy_frequency": 5, **config}  # once a second is too slow to steer by
    return make(name, source, **{"vehicles_count": 0, **config})


def _pursue(core, lanes):
    """An action that holds the speed and steers along `lanes`, dropping those that are behind."""
    car, network, actions = core.vehicle, core.road.network, core.action_type
    while True:
        lane = network.get_lane(lanes[0])
        along = lane.local_coordinates(car.position)[0] + _LOOKAHEAD_M
        if along <= lane.length:
            break
        onward = lanes[1:] or [network.next_lane(lanes[0], position=car.position)]
        if onward == lanes:
            break
        lanes[:] = onward
    dx, dy = lane.position(max(along, 0), 0) - car.position
    left = dy * np.cos(car.heading) - dx * np.sin(car.heading)
    curvature = 4 * left / (dx * dx + dy * dy + _LOOKAHEAD_M**2)
    steering = np.clip(np.arctan(car.LENGTH * curvature / 2) / actions.steering_range[1], -1, 1)
    action = np.array([0] * actions.longitudinal + [steering] * actions.lateral, np.float32)
    if isinstance(core.action_space, gym.spaces.Box):
        return action
    notches = np.round((action + 1) / 2 * (actions.actions_per_axis - 1)).astype(int)
    return np.ravel_multi_index(notches, [actions.actions_per_axis] * len(action))


def _lanes_to(core, end):
    """The car's lane, then the outer lane of each road on the way to the node `end`."""
    network, first = core.road.network, core.vehicle.lane_index
    nodes = network.shortest_path(first[1], end) if end else []
    return [first, *((a, b, len(network.graph[a][b]) - 1) for a, b in itertools.pairwise(nodes))]


def drive(env, seed, end=None, moves=("LANE_LEFT", "IDLE", "IDLE", "LANE_RIGHT")):
    """One episode with the traffic removed, to the node `end` or the right exit. Returns the last info.

    The env's own controller makes one of `moves` at random each step. Any other car steers by pure pursuit.
    """
    _, info = env.reset(seed=seed)
    rng, core = np.random.default_rng(seed), env.unwrapped
    car = core.vehicle
    core.road.vehicles[:] = [car]
    core.road.objects.clear()
    kind = env.spec.id.split("-")[0]
    end = end or _RIGHT_END.get(kind)
    lanes = _lanes_to(core, end)
    if end and hasattr(car, "route"):
        car.plan_route_to(end)
    while not info["outcome"]:
        if not hasattr(car, "target_lane_index"):
            if kind == "racetrack" and rng.random() < 0.02:
                lanes[0] = (*lanes[0][:2], rng.integers(len(core.road.network.all_side_lanes(lanes[0]))))
            if kind == "lane":  # the task is to join the winding lane, which no road leads into
                lanes = [("a", "b", 0) if car.position[0] > 125 else ("c", "d", 0)]
            action = _pursue(core, lanes)
        else:
            move = "LANE_RIGHT" if end == "exit" else rng.choice(moves)
            if end == "3" and move == "LANE_RIGHT" and car.target_lane_index[2] == core.config["lanes_count"] - 1:
                move = "IDLE"  # stay out of the exit lane
            indexes = core.action_type.actions_indexes
            action = indexes.get(move, indexes["IDLE"])
        *_, info = env.step(action)
    return info


def follow_traffic(env, seed):
    """One episode in which the env's own driver model has the car, and keeps its lane. Returns the last info."""
    _, info = env.reset(seed=seed)
    core = env.unwrapped
    car = core.vehicle
    driver = IDMVehicle.create_from(car)
    driver.enable_lane_change = False
    driver.target_speed = max(car.target_speeds)
    driver.target_speeds, driver.speed_index = car.target_speeds, car.speed_index  # the envs' rewards read these
    core.road.vehicles[core.road.vehicles.index(car)] = driver
    core.vehicle = driver
    while not info["outcome"]:
        *_, info = env.step(core.action_type.actions_indexes["IDLE"])
    return info


def give_way(env, seed):
    """The first of some plans to reach the goal, or the last: approach, wait for a gap, then go. Returns its last info.

    The env's driver model takes little notice of crossing traffic, so this shows what the actions allow at a junction.
    """
    indexes = env.unwrapped.action_type.actions_indexes
    for approach, wait, ahead in itertools.product(("IDLE", "FASTER"), range(7), range(6)):
        _, info = env.reset(seed=seed)
        moves = itertools.chain([approach] * ahead, ["SLOWER"] * wait, itertools.repeat("FASTER"))
        while not info["outcome"]:
            *_, info = env.step(indexes[next(moves)])
        if info["is_success"]:
            break
    return info


def count(infos):
    return dict(collections.Counter(Outcome(info["outcome"]).name for info in infos))


def endings(name, seeds, wrong_exit=None):
    """How `drive` ends under the env's defaults, but for a shorter race and time enough to reach any wrong exit."""
    source = HighwaySource(laps=1.2) if "racetrack" in name else None
    env = make_quiet(name, source, **({"duration": 30} if wrong_exit else {}))
    return count(drive(env, seed, wrong_exit) for seed in seeds)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*out of date")
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 20)
    # First, as making an intersection changes the driver model's settings for the whole process.
    for name in OPEN_ROADS + JUNCTIONS:
        env = make(name)
        print(f"{name:22} following ", count(follow_traffic(env, seed) for seed in seeds), flush=True)
        if name in JUNCTIONS:
            print(f"{name:22} giving way", count(give_way(env, seed) for seed in seeds), flush=True)
    for name in ENVS:
        print(f"{name:22} correct   ", endings(name, seeds), flush=True)
    for name, end in WRONG_EXITS:
        print(f"{name:22} to {end:7}", endings(name, seeds, end), flush=True)
