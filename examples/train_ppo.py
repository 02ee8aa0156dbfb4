"""PPO on the pure JAX simulator. With its defaults it learns to drive in a few minutes on two cores.

    python examples/train_ppo.py                                   # writes runs/ppo/
    python examples/train_ppo.py --maps data --rules               # drives on your maps, under limits and lights
    python examples/train_ppo.py --scenarios scenes.pack           # real scenarios in the mix
    python examples/train_ppo.py --load runs/ppo/policy.safetensors --maps Town03.xodr --rules

Needs the `train` extra. docs/training.md explains the options, and running on several devices and processes.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import multiprocessing
import os
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from matplotlib.figure import Figure
from tqdm import tqdm

import routegym
from routegym.envs import EnvState, Pool, View, observations
from routegym.envs.observations import ROUTE_AT
from routegym.reward import Outcome
from routegym.scenarios import Footprint, ScenarioSet, Signal, footprint, generate, load, load_map, unseen

STARTED = time.monotonic()
TEST_SEED = 2**31  # generated test scenarios come from a seed that training never uses
MAP_FILE = re.compile(r"\.(xml|xodrz?|osm|pb|parquet|tfrecord.*)(\.gz)?$", re.IGNORECASE)
CHUNK = 70  # scenarios that are generated from one seed, in one process
STEP_S = 0.1
GENTLE_THROTTLE = 2.3 / 6  # of the car's 6 m/s², as the driving score counts over 2.4 as uncomfortable
FAR_S = 4.0  # a collision that is farther off is no concern yet
# The defaults that depend on whether there are --maps, whose drives are longer and more varied.
WITHOUT_MAPS = {"generated": 4200, "steps": 24_000_000, "minutes": 4.5}
WITH_MAPS = {"generated": 1400, "steps": 42_000_000, "minutes": 9.0}


def option(default, text, **keywords):
    return dataclasses.field(default=default, metadata={"help": text, **keywords})


def by_maps(name, text):
    return option(None, f"{text}; by default {WITHOUT_MAPS[name]:,}, or {WITH_MAPS[name]:,} with --maps")


@dataclasses.dataclass(frozen=True)
class Args:
    seed: int = option(0, "for the network, the generated training set and the split")
    maps: str = option("", "a map or a folder of them, to generate drives on too; some places are held out to test")
    scenarios: str = option("", "a file, folder or pack to train on too; some places are held out to test")
    rules: bool = option(False, "show the agent speed limits and lights, and enforce them")
    reward: str = option("route", "the route reward, or its goal bonus alone", choices=("route", "goal"))
    test_share: float = option(0.2, "of those maps or scenarios to hold out; with --load, 1 tests on all")
    ego: str = option("recorded", "which vehicles to drive; a pack keeps its own", choices=("default", "recorded"))
    generated: int = by_maps("generated", "training scenarios on random roads")
    drives: int = option(3500, "training drives on the maps")
    test_size: int = option(700, "the most scenarios to test on")
    steps: int = by_maps("steps", "env steps to train for")
    minutes: float = by_maps("minutes", "on a slow machine, wind training down early to end by this time")
    repeat: int = option(3, "env steps for which each choice of action is held in training")
    retry: float = option(0.5, "the chance that an episode that misses the goal is driven again")
    envs: int = option(256, "envs in all, shared between the devices")
    horizon: int = option(32, "choices in each env between updates")
    epochs: int = option(2, "passes over each batch")
    minibatch: int = option(2048, "samples to a gradient step")
    learning_rate: float = option(3e-3, "annealed to 0")
    discount: float = option(0.985, "of future reward, for each choice")
    gae_lambda: float = option(0.92, "of the advantage estimate")
    clip: float = option(0.2, "of the probability ratio")
    value_weight: float = option(5.0, "weight of the critic's error")
    entropy: float = option(0.002, "weight of the entropy bonus")
    cpu_devices: int = option(2, "devices to split the CPU into, where there is no accelerator")
    coordinator: str = option("", "host:port of process 0, to train in several processes")
    processes: int = option(1, "how many processes train")
    process: int = option(0, "which of them this is")
    load: str = option("", "only evaluate this saved policy, on generated scenarios, --maps or --scenarios")
    out: str = option("", "folder for the results; by default runs/ppo, then runs/ppo-2 and so on, or that of --load")
    json: bool = option(False, "print only the final evaluation, as JSON")


def time_to_collision(view):
    """The seconds (..., users) until the car touches each road user if both keep their velocity, up to `FAR_S`."""
    x, y, vx, vy, cos, sin, length, width = jnp.moveaxis(view.users, -1, 0)
    own_length, own_width = view.length[..., None], view.width[..., None]
    begins, ends = 0.0, FAR_S
    # Two boxes touch while their shadows overlap on all four of their axes.
    for axis_x, axis_y in ((1, 0), (0, 1), (cos, sin), (-sin, cos)):
        shadows = own_length * abs(axis_x) + own_width * abs(axis_y)
        shadows += length * abs(axis_x * cos + axis_y * sin) + width * abs(axis_y * cos - axis_x * sin)
        rate = vx * axis_x + vy * axis_y
        rate = jnp.where(abs(rate) < 1e-3, 1e-3, rate)
        level_in = -(x * axis_x + y * axis_y) / rate
        begins = jnp.maximum(begins, level_in - shadows / abs(2 * rate))
        ends = jnp.minimum(ends, level_in + shadows / abs(2 * rate))
    return jnp.where((begins < ends) & (length > 0), begins, FAR_S)


def danger(context):
    """A reward term that charges for near misses, which are far more common than collisions, and so teach sooner."""
    view = View.of(observations.default(context))
    x, *_ = jnp.moveaxis(view.users, -1, 0)
    soonest = jnp.where(x > -view.length[:, None] / 2, time_to_collision(view), FAR_S).min(axis=-1)
    return -0.06 * jnp.clip((1.5 - soonest) / 0.5, 0, 1) * (view.speed > 0)


def discomfort(context):
    """A reward term that charges for braking and turning, from a little inside the driving score's bounds."""
    pose, before = context.pose, context.previous_pose
    braking = (before.speed - pose.speed) / STEP_S
    yaw_rate = abs(pose.yaw - before.yaw) / STEP_S
    excess = jax.nn.relu(braking - 2.5) + jax.nn.relu(yaw_rate * pose.speed - 4) + 5 * jax.nn.relu(yaw_rate - 0.8)
    return -0.012 * excess - 1e-4 * braking**2


def straying(context):
    """A reward term that charges for leaving the lane's centre. Without it, the agent swerves to dodge `danger`."""
    offset = jnp.linalg.norm(context.route_ahead([0.0]), axis=-1)[:, 0]
    return -0.005 * jnp.clip(offset - 0.3, 0, 1.5)


def idling(context):
    """A reward term that charges for standing, except at a light. Without it, waiting for ever is the safe choice."""
    at_light = (context.stop_line_distance < 10) & ((context.light == Signal.RED) | (context.light == Signal.YELLOW))
    return -0.004 * jnp.clip(1 - context.pose.speed / 2, 0, 1) * ~at_light


def reward_settings(args):
    """Under --rules the aim is the driving score. Without, it is the goal, which a gentle driver reaches too late."""
    if args.reward == "goal":
        return {"progress_weight": 0, "failure_penalty": 0}
    terms = {"danger": danger, "straying": straying}
    if args.rules:
        terms |= {"discomfort": discomfort, "idling": idling}
    # Pay for progress comes at once, and so is easier to learn from than the goal's.
    return {"progress_weight": 3, "goal_bonus": 0.5 if args.rules else 1, "failure_penalty": 2.5, "terms": terms}


def car_features(view):
    """The car and its route."""
    speed = view.speed[..., None]
    ahead, left = jnp.moveaxis(view.route / (ROUTE_AT[:, None] + 5), -1, 0)
    dx, dy = jnp.moveaxis(jnp.diff(view.route, axis=-2), -1, 0)
    turn = dx[..., :-1] * dy[..., 1:] - dy[..., :-1] * dx[..., 1:]
    curvature = 2 * turn / (np.diff(ROUTE_AT)[:-1] * np.diff(ROUTE_AT)[1:] * (ROUTE_AT[2:] - ROUTE_AT[:-2]))
    cornering = jnp.tanh(abs(curvature) * speed**2 / 8)  # what each bend would take at this speed
    radius = 1 / (abs(curvature) + 1e-4)
    easy_speed = jnp.minimum(jnp.sqrt(3.5 * radius), 0.8 * radius)  # at 3.5 m/s² across, or 0.8 rad/s
    braking = jax.nn.relu(speed**2 - easy_speed**2) / (2 * ROUTE_AT[:-2] + 4)  # that would slow to it in time
    bends = [cornering, jnp.tanh(braking.max(axis=-1, keepdims=True) / 2)]
    car = jnp.stack([view.speed / 10, view.yaw_rate, view.length / 8, view.width / 2, view.distance_left / 100], -1)
    return [car, 2 * ahead - 1, 2 * left, jnp.tanh(8 * left), *bends, view.room / 5]


def rule_features(view):
    """The speed limit and the next light. All are 0 where they are unknown, as they are without --rules."""
    spare = view.speed_limit - view.speed
    limit = [1 - jnp.tanh(spare / 2), 1 - jnp.tanh(spare / 8)]
    distance = jnp.minimum(view.stop_line_distance, 100)
    braking = view.speed**2 / (2 * jnp.maximum(distance + 1, 0.1))  # that would stop the car at the line
    line = [1 - distance / 100, 1 - jnp.tanh(distance / 6), jnp.tanh(braking / 4)]
    lights = [(view.light == colour) * part for colour in (Signal.GREEN, Signal.YELLOW, Signal.RED) for part in line]
    return [jnp.stack(limit + lights, axis=-1)]


def user_features(view):
    """Each road user, as (..., users, features), and 0 for nobody."""
    x, y, vx, vy, cos, sin, length, _ = jnp.moveaxis(view.users, -1, 0)
    speed = view.speed[..., None]
    touch = (length + view.length[..., None]) / 2
    nearest_in = jnp.clip(-(x * vx + y * vy) / (vx * vx + vy * vy + 0.1), 0, 5)  # seconds, at these velocities
    miss = jnp.hypot(x + vx * nearest_in, y + vy * nearest_in)
    users = [x / 30, jnp.tanh((x - jnp.clip(x, -touch, touch)) / 8), y / 20, jnp.tanh(y / 3), vx / 8, vy / 5]
    users += [cos, sin, jnp.exp(-miss / 4), (vx + speed) / 10, 2 * (1 - time_to_collision(view) / FAR_S) ** 2]
    # Will it be on our route, and how far from where we will be? Without this the agent waits for every car.
    start_x, start_y = jnp.moveaxis(view.route[..., None, :-1, :], -1, 0)
    step_x, step_y = jnp.moveaxis(jnp.diff(view.route, axis=-2)[..., None, :, :], -1, 0)
    for seconds in (0.0, 1.0, 2.0, 3.5):
        to_x = (x + (vx + speed) * seconds)[..., None] - start_x
        to_y = (y + vy * seconds)[..., None] - start_y
        share = jnp.clip((to_x * step_x + to_y * step_y) / (step_x**2 + step_y**2 + 1e-9), 0, 1)  # of each segment
        squared = (to_x - share * step_x) ** 2 + (to_y - share * step_y) ** 2
        nearness = 1 / (1 + (squared / 6) ** 2)
        arc = ROUTE_AT[:-1] + share * np.diff(ROUTE_AT)
        gap = (nearness * arc).sum(axis=-1) / (nearness.sum(axis=-1) + 1e-9) - speed * seconds
        near = nearness.max(axis=-1)
        users += [near, near * jnp.tanh(gap / 15), near / (1 + (gap / 7) ** 2)]
    return jnp.stack(users, axis=-1) * (length > 0)[..., None]


def features(observation):
    """The observation, recast so that the differences that matter, such as one lane, are about 1."""
    view = View.of(observation)
    return jnp.concat(car_features(view) + rule_features(view), axis=-1), user_features(view)


class Agent(eqx.Module):
    """An encoder of each road user, pooled so that their order does not matter, under an actor and a critic."""

    encoder: eqx.nn.Linear
    actor: eqx.nn.MLP
    critic: eqx.nn.MLP
    log_std: jax.Array
    top_throttle: jax.Array  # not learned, but saved with the weights that were learned under it

    def __init__(self, key, top_throttle=1.0):
        keys = jax.random.split(key, 3)
        own, users = jax.eval_shape(features, jnp.zeros(observations.OBSERVATION_SIZE))
        self.encoder = eqx.nn.Linear(users.shape[-1], 48, use_bias=False, key=keys[0])  # so that nobody adds nothing
        actor = eqx.nn.MLP(own.size + 48, 2, 64, 2, key=keys[1])
        self.actor = eqx.tree_at(lambda mlp: mlp.layers[-1].weight, actor, replace_fn=lambda w: w / 20)
        self.critic = eqx.nn.MLP(own.size + 48, "scalar", 64, 2, key=keys[2])
        self.log_std = jnp.full(2, -0.7, jnp.float32)
        self.top_throttle = jnp.full(1, top_throttle, jnp.float32)

    def __call__(self, own, users):
        """The mean choice and the value of one observation's features."""
        encoded = jax.nn.relu(jax.vmap(self.encoder)(users))
        seen = jnp.concat([own, encoded.sum(axis=0)])
        return self.actor(seen), self.critic(seen)

    def log_prob(self, mean, choice):
        return jax.scipy.stats.norm.logpdf(choice, mean, jnp.exp(self.log_std)).sum(axis=-1)

    def action(self, choice):
        """The env's action. Halving it keeps the first random choices from throwing the car off the road."""
        return jnp.minimum(choice / 2, jnp.append(self.top_throttle, 1))


@eqx.filter_jit
def act(agent, observation):
    return agent.action(jax.vmap(agent)(*features(observation))[0])


class Batch(NamedTuple):
    own: jax.Array
    users: jax.Array
    choice: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    weight: jax.Array  # 0 for a choice that only starts a new episode


class Held(NamedTuple):
    """What has come of holding an action so far."""

    state: EnvState
    observation: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array


def hold(args, simulator, state, observation, action, new_scenario, retries):
    """Keep to one action for `repeat` steps. A step costs far less than learning from a choice does."""

    def step(held, _):
        # An episode that begins on the way coasts, as the action was not meant for it.
        over = (state.outcome != Outcome.RUNNING) | held.terminated | held.truncated
        again = retries & (held.state.outcome != Outcome.GOAL)
        next_scenario = jnp.where(again, held.state.scenario, new_scenario)
        new_state, result = simulator.autoreset_step(held.state, action * ~over[:, None], next_scenario)
        reward = held.reward + result.reward * ~over
        terminated = held.terminated | result.terminated
        truncated = held.truncated | result.truncated
        return Held(new_state, result.observation, reward, terminated, truncated), None

    no = jnp.zeros(len(action), bool)
    return jax.lax.scan(step, Held(state, observation, jnp.zeros(len(action)), no, no), length=args.repeat)[0]


def collect(args, agent, simulator, state, observation, key):
    """Make `horizon` choices in each of one device's envs, and estimate each one's advantage."""
    noise_key, scenario_key, retry_key = jax.random.split(key, 3)
    shape = (args.horizon, len(observation))

    def choose(carry, random):
        state, observation = carry
        noise, new_scenario, retries = random
        own, users = features(observation)
        mean, value = jax.vmap(agent)(own, users)
        choice = mean + jnp.exp(agent.log_std) * noise
        held = hold(args, simulator, state, observation, agent.action(choice), new_scenario, retries)
        weight = (state.outcome == Outcome.RUNNING).astype(jnp.float32)
        sample = Batch(own, users, choice, agent.log_prob(mean, choice), advantage=None, target=None, weight=weight)
        return (held.state, held.observation), (sample, value, held.reward, held.terminated, held.truncated)

    retries = jax.random.bernoulli(retry_key, args.retry, shape)
    random = jax.random.normal(noise_key, (*shape, 2)), simulator.sample(scenario_key, shape), retries
    (state, observation), history = jax.lax.scan(choose, (state, observation), random)
    batch, value, reward, terminated, truncated = history
    _, last_value = jax.vmap(agent)(*features(observation))
    next_value = jnp.concat([value[1:], last_value[None]])
    # A time limit is no failure, so the return goes on. The next value may be a new episode's, so this one stands in.
    next_value = jnp.where(truncated, value, next_value)
    error = reward + args.discount * next_value * ~terminated - value

    def accumulate(later, now):
        error, goes_on = now
        return (advantage := error + args.discount * args.gae_lambda * goes_on * later), advantage

    _, advantage = jax.lax.scan(accumulate, 0 * error[0], (error, ~terminated & ~truncated), reverse=True)
    batch = batch._replace(advantage=advantage, target=advantage + value)
    return state, observation, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), batch)


def loss(agent, args, batch):
    def mean(values):
        return (values * batch.weight).sum() / (batch.weight.sum() + 1e-8)

    action_mean, value = jax.vmap(agent)(batch.own, batch.users)
    ratio = jnp.exp(agent.log_prob(action_mean, batch.choice) - batch.log_prob)
    advantage = batch.advantage - mean(batch.advantage)
    advantage /= jnp.sqrt(mean(advantage**2)) + 1e-6
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - args.clip, 1 + args.clip) * advantage)
    return mean(args.value_weight * (value - batch.target) ** 2 - gain) - args.entropy * agent.log_std.sum()


OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(eps=1e-6))


def evened(update):
    """A hidden layer's update with all its singular values brought near one size, as in the Muon optimizer."""
    if update.ndim < 2 or len(update) <= 2:
        return update
    matrix = update / (jnp.linalg.norm(update) + 1e-12)
    for _ in range(5):  # Newton-Schulz iterations
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return 0.4 * max(update.shape) ** 0.5 * matrix  # so that its entries are about as large as Adam's


def improve(args, agent, optimizer_state, batch, done, key):
    """PPO's epochs on one device's batch, with gradients averaged over all devices."""
    weights, shapes = eqx.partition(agent, eqx.is_array)
    done = jax.lax.pmax(done[0], "envs")  # processes' clocks differ, but they must take the same steps
    size, devices = len(batch.weight), jax.lax.axis_size("envs")
    order = jnp.concat([jax.random.permutation(k, size) for k in jax.random.split(key, args.epochs)])

    def descend(carry, rows):
        weights, optimizer_state = carry
        gradient = eqx.filter_grad(loss)(eqx.combine(weights, shapes), args, jax.tree.map(lambda a: a[rows], batch))
        flat, unflatten = ravel_pytree(gradient)  # one exchange between devices, not one for each layer
        update, optimizer_state = OPTIMIZER.update(unflatten(jax.lax.pmean(flat, "envs")), optimizer_state)
        rate = args.learning_rate * jnp.maximum(1 - done, 0)
        return (jax.tree.map(lambda w, u: w - rate * evened(u), weights, update), optimizer_state), None

    minibatches = order.reshape(-1, args.minibatch // devices)
    return *jax.lax.scan(descend, (weights, optimizer_state), minibatches)[0], done


def remeshed(tree, mesh, spec):
    """Arrays as they lie on this process's devices, seen as part of another mesh. Nothing is copied."""

    def one(array):
        shards = [shard.data for shard in array.addressable_shards]
        shape = (len(shards[0]) * mesh.size, *array.shape[1:]) if spec else array.shape
        return jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, spec), shards)

    return jax.tree.map(one, tree)


def start(args, scenarios, local, key):
    """A pool of this process's share of the scenarios, and its envs' first states and observations."""
    share = scenarios.shard(args.process, args.processes)
    pool = Pool(share, seed=args.seed, rules=args.rules, **reward_settings(args))
    first = pool.simulator.reset(pool.simulator.sample(key, args.envs // args.processes))
    return pool, *jax.device_put(first, NamedSharding(local, P("envs")))


def tested(args, agent, scenarios):
    """The agent's mean action, chosen anew at every step, under the simulator's own reward."""
    return routegym.evaluate(functools.partial(act, agent), scenarios, batch_size=256, record=4, rules=args.rules)


def train(args, agent, scenarios, test):
    """Returns the agent and its learning curve."""
    local, whole = Mesh(jax.local_devices(), "envs"), Mesh(jax.devices(), "envs")
    split, shared = P("envs"), P()
    weights, shapes = eqx.partition(agent, eqx.is_array)

    @jax.jit
    @functools.partial(
        jax.shard_map, mesh=local, in_specs=(shared, shared, split, split, shared), out_specs=split, check_vma=False
    )
    def rollout(weights, simulator, state, observation, key):
        key = jax.random.fold_in(key, jax.lax.axis_index("envs"))
        return collect(args, eqx.combine(weights, shapes), simulator, state, observation, key)

    @jax.jit
    @functools.partial(
        jax.shard_map, mesh=whole, in_specs=(shared, shared, split, split, shared), out_specs=shared, check_vma=False
    )
    def update(weights, optimizer_state, batch, done, number):
        key = jax.random.fold_in(jax.random.key(args.seed), number)
        return improve(args, eqx.combine(weights, shapes), optimizer_state, batch, done, key)

    key = jax.random.fold_in(jax.random.key(args.seed + 1), args.process)
    pool, state, observation = start(args, scenarios, local, key)
    simulator = jax.device_put(pool.simulator, NamedSharding(local, shared))
    initial = jax.device_put((weights, OPTIMIZER.init(weights)), NamedSharding(local, shared))
    weights, optimizer_state = remeshed(initial, whole, shared)
    steps = number = refresh_at = 0
    began, done = None, 0.0
    curve, test_at = [], 1 / 8
    averaged = jax.device_get(weights)
    quiet = args.json or args.process > 0
    with tqdm(total=100, unit="%", disable=quiet, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as bar:
        while done < 1:
            if steps >= refresh_at and pool.refresh(state.scenario):  # only a pack too large to hold is refreshed
                simulator = jax.device_put(pool.simulator, NamedSharding(local, shared))
                refresh_at = steps + 2000 * pool.size * args.processes
            own_weights, own_key = remeshed(weights, local, shared), jax.random.fold_in(key, number)
            state, observation, batch = rollout(own_weights, simulator, state, observation, own_key)
            number, steps, now = number + 1, steps + args.envs * args.horizon * args.repeat, time.monotonic()
            began = began if number > 2 else now  # after compiling
            late = (now - began) / max(STARTED + 60 * args.minutes - began, 1e-3)
            share = np.full(local.size, max(steps / args.steps, (late - 0.1) / 0.9), np.float32)
            batch, share = remeshed((batch, jax.device_put(share, NamedSharding(local, split))), whole, split)
            weights, optimizer_state, done = update(weights, optimizer_state, batch, share, number)
            done = float(done)
            # An average over about the last eighth of training drives more steadily than the newest weights.
            averaged = optax.incremental_update(jax.device_get(weights), averaged, min(8 / number, 1))
            bar.update(min(100 * done, 100) - bar.n)
            if done >= test_at:
                agent = eqx.combine(averaged, shapes)
                test_at = min(2 * test_at, 1)
                if args.process == 0:
                    success = tested(args, agent, test).success_rate
                    curve.append({"steps": steps, "seconds": time.monotonic() - STARTED, "success_rate": success})
                    bar.set_postfix_str(f"{steps / 1e6:.1f}M steps, {success:.0%} of unseen scenarios reach the goal")
    return agent, curve


def named_weights(agent):
    leaves = jax.tree.leaves_with_path(eqx.filter(agent, eqx.is_array))
    return {jax.tree_util.keystr(path): np.ascontiguousarray(leaf) for path, leaf in leaves}


def loaded(agent, path):
    """The saved agent, and the footprint of what it was trained on."""
    try:
        saved = safetensors.numpy.load_file(path)
        trained_on = Footprint(**{name: saved.pop("trained_on." + name) for name in Footprint._fields})
    except KeyError:
        raise ValueError(f"{path}: not a policy that this version of the example saved") from None
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise ValueError(f"{path}: not a saved policy: {error}") from None
    if {k: v.shape for k, v in saved.items()} != {k: v.shape for k, v in named_weights(agent).items()}:
        raise ValueError(f"{path}: holds the weights of a different network")
    return jax.tree.map_with_path(lambda at, leaf: saved.get(jax.tree_util.keystr(at), leaf), agent), trained_on


def save(agent, curve, trained_on, out):
    places = {"trained_on." + name: hashes for name, hashes in trained_on._asdict().items()}
    (out / "policy.safetensors").write_bytes(safetensors.numpy.save(named_weights(agent) | places))
    (out / "curve.json").write_text(json.dumps(curve))
    axes = Figure(layout="constrained").subplots()
    axes.plot([point["steps"] / 1e6 for point in curve], [point["success_rate"] for point in curve], ".-")
    axes.set(xlabel="million steps", ylabel="success rate on unseen scenarios", ylim=(0, 1))
    axes.figure.savefig(out / "curve.png")


def warn(text):
    print(f"train_ppo.py: {text}", file=sys.stderr)


def report_skipped(path, skipped):
    """One line for each of the commonest reasons."""
    sources = {}
    for source, reason in skipped:
        sources.setdefault(reason, []).append(source)
    for reason in sorted(sources, key=lambda reason: -len(sources[reason]))[:5]:
        warn(f"{path}: skipped {len(sources[reason])}, such as {sources[reason][0]!r}: {reason!r}")


def read_maps(path):
    """The maps of a file or a folder that have room for a drive, and a few drives on each, which say where it is."""
    root = Path(path).expanduser()
    files = sorted(file for file in root.rglob("*") if MAP_FILE.search(file.name)) if root.is_dir() else [root]
    maps, samples, skipped = [], ScenarioSet(), []
    for file in files:
        try:
            town = load_map(file)
            samples += generate(4, map=town)
            maps.append(town)
        except (ValueError, OSError) as error:
            _, _, reason = str(error).partition(": ")  # it begins with the name of the file or of its map
            if file == root:
                raise ValueError(f"{path}: {reason}") from None
            skipped.append((file.name, reason))
    report_skipped(path, skipped)
    if not maps:
        raise ValueError(f"{path}: the folder holds no map on which a drive can be generated")
    return maps, samples


def maps_of(scenarios, maps):
    recordings = {scenario.scene.recording for scenario in scenarios}
    return [town for town in maps if town.scene.recording in recordings]


def chunks(count, seed, town=None):
    """Jobs for `generate_all`. Each has a seed that no other --seed leads to."""
    return [(min(CHUNK, count - at), seed + (at << 32), town) for at in range(0, count, CHUNK)]


def generate_chunk(count, seed, town):
    try:
        return list(generate(count, seed, map=town))
    except ValueError as error:  # a map with barely room for a drive can fail on one seed and not on another
        warn(f"skipped {count} drives: {error}")
        return []


def generate_all(jobs):
    """The scenarios of all jobs, from all cores if there are enough to pay for starting processes."""
    if sum(count for count, _, _ in jobs) < 700:
        made = itertools.starmap(generate_chunk, jobs)
    else:
        with multiprocessing.get_context("spawn").Pool(min(os.cpu_count() or 1, 8)) as workers:
            made = workers.starmap(generate_chunk, jobs, chunksize=1)
    return ScenarioSet(itertools.chain.from_iterable(made))


def test_drives(count, maps):
    """At least `count` drives, as many on each map."""
    each = -(-count // len(maps))
    return generate_all([job for town in maps for job in chunks(each, TEST_SEED, town)])


def hold_out(args, scenarios, trained_on):
    """The scenarios to train on, and those of other places to test on."""
    if not args.load:
        return scenarios.split(args.test_share, args.seed)
    held_out = scenarios if args.test_share == 1 else unseen(scenarios, trained_on)
    if scenarios and not held_out:
        path = args.maps or args.scenarios
        raise ValueError(f"{path}: the policy was trained on all its places; --test-share 1 tests on them")
    return ScenarioSet(), held_out


def sources(args, trained_on):
    """The real scenarios and the maps to train on, and the scenarios that are held out."""
    if args.scenarios:
        real = load(args.scenarios, args.ego)
        report_skipped(args.scenarios, real.skipped)
        real, held_out = hold_out(args, real, trained_on)
        return real, [], held_out
    if not args.maps:
        return ScenarioSet(), [], generate_all(chunks(args.test_size, TEST_SEED))
    maps, samples = read_maps(args.maps)
    if len(maps) == 1 and not args.load:
        warn(f"{args.maps}: one map leaves no place to hold out, so the test is on other drives on that map")
        training = testing = maps
    else:
        training, testing = (maps_of(part, maps) for part in hold_out(args, samples, trained_on))
    return ScenarioSet(), training, test_drives(args.test_size, testing)


def training_set(args, real, maps, held_out):
    """Random roads, with drives on the maps or with the real scenarios."""
    jobs = chunks(args.generated, args.seed)
    sizes = np.sqrt([len(town.lanes) for town in maps])  # a town has more to teach than one junction
    for town, size in zip(maps, sizes, strict=True):
        jobs += chunks(int(np.ceil(args.drives * size / sizes.sum())), args.seed, town)
    made = generate_all(jobs)
    if not real or not made:
        return made or real
    # A pack may hold these same generated scenarios.
    made = made[~np.isin(made.summary().recording, held_out.summary().recording)]
    # A small real set is repeated until it gets about half of the steps; its drives are a third as long.
    return real[np.arange(len(real)).repeat(max(3 * len(made) // len(real), 1))] + made


def check(args):
    sizes = "drives", "test_size", "steps", "repeat", "envs", "horizon", "epochs", "minibatch"
    counts = *sizes, "cpu_devices", "processes"
    shares = "discount", "gae_lambda", "test_share", "retry"
    limits = dict.fromkeys(counts, (1, np.inf)) | dict.fromkeys(shares, (0, 1))
    limits |= {"seed": (0, TEST_SEED - 1), "generated": (0, np.inf)}
    for name, (low, high) in (limits | {"process": (0, args.processes - 1)}).items():
        if not low <= getattr(args, name) <= high:
            allowed = f"{low} or more" if high == np.inf else f"from {low} to {high}"
            raise ValueError(f"--{name.replace('_', '-')} must be {allowed}, not {getattr(args, name)}")
    if args.maps and args.scenarios:
        raise ValueError("give --maps or --scenarios, not both: each holds out its own places")
    if not args.generated and not args.scenarios and not args.maps:
        raise ValueError("--generated 0 needs --maps or --scenarios")
    if args.envs * args.horizon % args.minibatch:
        raise ValueError(f"--minibatch ({args.minibatch}) must divide --envs x --horizon ({args.envs * args.horizon})")
    if args.processes > 1 and not args.coordinator:
        raise ValueError("--processes needs --coordinator")
    if args.load and not Path(args.load).is_file():
        raise ValueError(f"--load must be a file, such as runs/ppo/policy.safetensors, not {args.load}")


def folder(args):
    """Where to write. Unless it is named, it is never over an earlier run's policy."""
    if args.out or args.load:
        return Path(args.out or Path(args.load).parent)
    names = (Path("runs", f"ppo-{n}" if n > 1 else "ppo") for n in itertools.count(1))
    return next(name for name in names if not (name / "policy.safetensors").exists())


def main(args):
    defaults = WITH_MAPS if args.maps else WITHOUT_MAPS
    args = dataclasses.replace(args, **{name: value for name, value in defaults.items() if getattr(args, name) is None})
    check(args)
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        jax.config.update("jax_num_cpu_devices", args.cpu_devices)
    if args.processes > 1:
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # the CPU's collectives print a greeting from C++, which must not reach our output
        jax.distributed.initialize(
            args.coordinator, args.processes, args.process, coordinator_bind_address=args.coordinator
        )
    devices = jax.device_count()
    if args.envs % devices or args.minibatch % devices:
        raise ValueError(f"--envs and --minibatch must be multiples of the number of devices, {devices}")
    agent = Agent(jax.random.key(args.seed), GENTLE_THROTTLE if args.rules else 1.0)
    trained_on, curve = None, []
    if args.load:
        agent, trained_on = loaded(agent, args.load)
        if agent.top_throttle[0] < 1 and not args.rules:
            warn(f"{args.load}: was trained with --rules, and without it sees no limits or lights")
    (out := folder(args)).mkdir(parents=True, exist_ok=True)  # so that a bad one fails before training
    real, maps, held_out = sources(args, trained_on)
    if not held_out:
        raise ValueError(f"{args.maps or args.scenarios}: gives no scenario to test on")
    test = held_out[np.sort(np.random.default_rng(0).permutation(len(held_out))[: args.test_size])]
    if not args.load:
        scenarios = training_set(args, real, maps, held_out)
        agent, curve = train(args, agent, scenarios, test)
        if args.process > 0:
            return
        (out := folder(args)).mkdir(exist_ok=True)  # another run may have taken the first meanwhile
        save(agent, curve, footprint(scenarios), out)

    result = tested(args, agent, test)
    result.save_picture(picture := out / ("loaded.gif" if args.load else "agent.gif"))
    rates = {outcome.name.lower(): rate._asdict() for outcome, rate in result.rates.items()}
    report = {"success_rate": result.success_rate, "driving_score": result.driving_score}
    report |= {"episodes": len(result.episodes), "rates": rates}
    report |= {"steps": curve[-1]["steps"] if curve else 0, "seconds": time.monotonic() - STARTED}
    text = f"{args.maps or args.scenarios or 'generated scenarios'}, {result}\nwrote {picture if args.load else out}"
    print(json.dumps(report) if args.json else text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for field in dataclasses.fields(Args):
        kind = {"action": "store_true"} if field.type is bool else {"type": field.type}
        text = field.metadata["help"] + (f"; by default {field.default}" if field.default else "")
        keywords = {**kind, **field.metadata, "help": text}
        parser.add_argument("--" + field.name.replace("_", "-"), default=field.default, **keywords)
    try:
        main(Args(**vars(parser.parse_args())))
    except (ValueError, OSError) as error:
        sys.exit(f"train_ppo.py: error: {error}")
