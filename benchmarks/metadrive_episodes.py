"""How episodes end on MetaDrive, for its own driver, for wrong turns and for crashes; and what the wrapper costs.

python benchmarks/metadrive_episodes.py [SEEDS]
"""

import collections
import logging
import sys
import time

import gymnasium as gym
from metadrive import MetaDriveEnv
from metadrive.component.vehicle.vehicle_type import DefaultVehicle
from metadrive.engine.base_engine import BaseEngine
from metadrive.policy.env_input_policy import EnvInputPolicy
from metadrive.policy.idm_policy import IDMPolicy

from routegym.wrappers import Outcome, RouteReward

BaseEngine.try_pull_asset = staticmethod(lambda: None)  # only rendering needs the assets, which are a download
IDLE = [0.0, 0.0]
EMPTY = {"traffic_density": 0, "on_continuous_line_done": False}  # its own driver often touches a solid line
SETTINGS = {"three blocks": {}, "any lanes": {"map": 4, "random_lane_num": True, "random_lane_width": True, **EMPTY}}


class Repeated(gym.Wrapper):
    """Makes one step of several. MetaDrive's own driver cannot steer with only one decision a second."""

    def __init__(self, env, repeat):
        super().__init__(env)
        self.repeat = repeat

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)  # MetaDrive takes no options

    def step(self, action):
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                break
        return observation, reward, terminated, truncated, info


def make(kind=MetaDriveEnv, repeat=1, **config):
    defaults = {"agent_policy": IDMPolicy, "num_scenarios": 1000, "horizon": 2000, "log_level": logging.ERROR}
    env = kind({**defaults, "store_map": False, **config})
    return RouteReward(env if repeat == 1 else Repeated(env, repeat))


def finish(env, action=IDLE):
    """Our outcome, and MetaDrive's own verdict when it ends the episode too."""
    while True:
        _, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            break
    outcome = Outcome(info["outcome"])
    while not (verdicts := [key for key in ("crash", "arrive_dest", "out_of_road", "max_step") if info[key]]):
        info = env.unwrapped.step(action)[-1]
    return outcome, verdicts[0]


def correct(env, seed):
    env.reset(seed=seed)
    return finish(env)


def wrong_turn(env, seed):
    """Send the driver to another exit of the last block."""
    env.reset(seed=seed)
    car = env.unwrapped.agent
    exits = [socket.positive_road.end_node for socket in env.unwrapped.current_map.blocks[-1].get_socket_list()]
    exits.remove(car.navigation.checkpoints[-1])
    car.navigation.set_route(car.lane_index, exits[seed % len(exits)])
    return finish(env)


def crash(env, seed):
    """Drive into a car that stands in the lane. The env must take actions."""
    env.reset(seed=seed)
    core = env.unwrapped
    x, y = core.agent.position
    parked = core.engine.spawn_object(DefaultVehicle, vehicle_config={}, position=(x + 20, y), heading=0)
    ending = finish(env, [0.0, 1.0])
    core.engine.clear_objects([parked.id])
    return ending


class Timed(gym.Wrapper):
    """Adds up the CPU time of the steps inside it."""

    seconds = steps = 0

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)  # MetaDrive takes no options

    def step(self, action):
        began = time.process_time()
        result = self.env.step(action)
        self.seconds += time.process_time() - began
        self.steps += 1
        return result


def cost(seeds):
    inner = Timed(make().env)
    outer = Timed(RouteReward(inner))
    for seed in range(seeds):
        correct(outer, seed)
    outer.close()
    own, added = inner.seconds / inner.steps, (outer.seconds - inner.seconds) / inner.steps
    print(f"a step takes {own * 1e6:.0f} µs, and the wrapper adds {added * 1e6:.0f} µs: {added / own:.1%}")


def tally(name, drive, seeds, **config):
    with make(**config) as env:
        endings = collections.Counter(drive(env, seed) for seed in range(seeds))
    print(f"{name}:", ", ".join(f"{n} {ours.name} ({theirs})" for (ours, theirs), n in endings.items()), flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    cost(min(count, 20))
    for repeat in (1, 10):
        step = f"{repeat / 10} s"
        for setting, options in SETTINGS.items():
            tally(f"{step}, own driver, {setting}", correct, count, repeat=repeat, **options)
        for block in "XTO":
            tally(f"{step}, wrong turn, block {block}", wrong_turn, count, repeat=repeat, map=block, **EMPTY)
        tally(f"{step}, crash", crash, count, repeat=repeat, agent_policy=EnvInputPolicy)
