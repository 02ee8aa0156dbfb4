"""Putting the SDC where a test wants it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import routegym
from routegym.envs import Simulator
from routegym.envs.dynamics import Pose
from routegym.scenarios.builder import scenarios_of
from routegym.scenarios.recording import Recording, Task
from routegym.wrappers import Outcome


def rectangle(x, y, length=4.0, width=2.0):
    return np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * (length / 2, width / 2) + (x, y)


def task_scene(lanes, *tracks, start=(50, 0, 0, 10), duration=20.0, **goal):
    """The scenario of a task, or the reason for none."""
    task = Task("task", 0.0, np.array(start, float), duration, **goal)
    (scenario,) = scenarios_of(Recording("made", "made", lanes, tracks, [task]), "default")
    return scenario


def steered(scenario, track):
    """The scenario with another log, through `track` (map coordinates), which `evaluate("log")` then drives."""
    xy = np.asarray(track, float) - scenario.origin
    step = np.diff(xy, axis=0, prepend=2 * xy[:1] - xy[1:2])
    moved = np.linalg.norm(step, axis=1)
    last_moved = np.maximum.accumulate(np.where(moved > 1e-6, np.arange(len(xy)), 0))
    yaw = np.unwrap(np.arctan2(step[:, 1], step[:, 0])[last_moved])
    log = np.column_stack([xy, yaw, 10 * moved]).astype(np.float32)
    return dataclasses.replace(scenario, log=log, time_limit=len(log))


def outcomes(*scenarios):
    return [episode.outcome for episode in routegym.evaluate("log", scenarios).episodes]


def is_off_road(scenario, poses):
    """Whether the simulator ends an episode off the road at each pose (x, y, yaw), with no traffic about."""
    scene = scenario.scene
    empty = dataclasses.replace(scene, traffic=scene.traffic[:0], traffic_z=scene.traffic_z[:0])
    simulator, count = Simulator([dataclasses.replace(scenario, scene=empty)]), len(poses)
    poses = np.resize(poses, (-(-count // 2048) * 2048, 3)).astype(np.float32)  # one shape, so it compiles once
    pose = Pose(*poses.T, jnp.zeros(len(poses), jnp.float32))
    state = simulator.reset(np.zeros(len(poses), int))[0]._replace(pose=pose)
    step = jax.jit(Simulator.step)(simulator, state, jnp.zeros((len(poses), 2)))[1]
    return np.asarray(step.outcome == Outcome.OFF_ROAD)[:count]
