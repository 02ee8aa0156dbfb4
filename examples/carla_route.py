"""The route reward on a CARLA leaderboard route, from the town's OpenDRIVE file and the route's sparse waypoints.

    python examples/carla_route.py Town01.xodr routes_training.xml     # needs the carla package, and no server

`OfflineCar` stands in for your env. With a server, pass your own env to `with_route_reward`, and write the town's
file by `world.get_map().save_to_disk(path)`. This example has only been run against the offline client.
"""

import math
import sys
from pathlib import Path

import carla
import gymnasium as gym
import numpy as np
from defusedxml import ElementTree

from routegym.scenarios import load_map
from routegym.wrappers import Outcome, RouteObservation, RouteReward, Waypoints


def from_carla(location):
    """CARLA's axes are left-handed: its y is the file's -y."""
    return location.x, -location.y, location.z


def with_route_reward(env, town, locations):
    """`env.unwrapped.vehicle` is the actor, and `locations` are the route's waypoints."""
    source = Waypoints(
        route=town.route([from_carla(location) for location in locations]),
        position=lambda env: from_carla(env.unwrapped.vehicle.get_transform().location)[:2],
        heading=lambda env: -math.radians(env.unwrapped.vehicle.get_transform().rotation.yaw),
        off_road="off_road",
    )
    return RouteObservation(RouteReward(env, source))


class OfflineCar(gym.Env):
    """A car that turns left by the action, in radians, and moves a metre. CARLA's map says whether it is in a lane."""

    action_space = observation_space = gym.spaces.Box(-0.3, 0.3, (1,))

    def __init__(self, carla_map, start):
        self.carla_map, self.start, self.vehicle = carla_map, start, self

    def get_transform(self):
        return self.transform

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.transform = self.carla_map.get_waypoint(self.start).transform
        return np.zeros(1, np.float32), {"off_road": False}

    def step(self, action):
        rotation = carla.Rotation(yaw=self.transform.rotation.yaw - math.degrees(action[0]))
        location = self.transform.location + carla.Location(rotation.get_forward_vector())
        self.transform = carla.Transform(location, rotation)
        off_road = self.carla_map.get_waypoint(location, project_to_road=False) is None
        return np.float32(action), 0.0, False, False, {"off_road": off_road}


def steer(observation):
    """Turn towards the route a few metres ahead."""
    ahead, left = observation["route"][:8], observation["route"][8:16]
    return np.clip([0.5 * math.atan2(left[1], ahead[1])], -0.3, 0.3)


def main(map_file, routes_file):
    town = load_map(map_file)
    carla_map = carla.Map(town.name, Path(map_file).read_text("utf-8"))
    for route in ElementTree.parse(routes_file).findall(f"route[@town='{town.name}']"):
        points = route.findall("waypoint") or route.findall("waypoints/position")  # leaderboard 1 and 2
        locations = [carla.Location(*(float(point.get(axis)) for axis in "xyz")) for point in points]
        env = with_route_reward(OfflineCar(carla_map, locations[0]), town, locations)
        observation, info = env.reset()
        while not info["outcome"]:
            observation, _, _, _, info = env.step(steer(observation))
        print(f"route {route.get('id')}: {Outcome(info['outcome']).name}, progress {info['route_progress']:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
