"""Prints the steps a second of PufferLib's C driving env on one core. Run in the peers' folder: SECONDS."""

import os
import sys
import time

import numpy as np

sys.path.insert(0, os.getcwd())
import binding

SCENES = 64
actions = np.zeros((SCENES, 2), np.int32)
buffers = (np.zeros((SCENES, 1847), np.float32), actions, np.zeros(SCENES, np.float32), *np.zeros((2, SCENES), bool))
rewards = ["vehicle_collision", "offroad_collision", "goal_post_respawn", "vehicle_collision_post_respawn"]
settings = {f"reward_{name}": 0.25 for name in rewards}
settings |= {"human_agent_idx": 0, "spawn_immunity_timer": 50, "map_id": 0, "max_agents": 1}
envs = binding.vectorize(*(binding.env_init(*(b[i : i + 1] for b in buffers), 0, **settings) for i in range(SCENES)))
binding.vec_reset(envs, 0)
episode = np.random.default_rng(0).integers(0, (7, 13), (91, SCENES, 2))  # it resets itself after 91 steps

for seconds in (0.1, float(sys.argv[1])):
    began, steps = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        for actions[:] in episode:
            binding.vec_step(envs)
        steps += len(episode) * SCENES
print(steps / (time.perf_counter() - began))
