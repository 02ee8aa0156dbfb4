"""PPO on the pure JAX simulator. With its defaults it learns to drive in a few minutes on two cores.

    python examples/train_ppo.py                                   # writes runs/ppo/
    python examples/train_ppo.py --scenarios scenes.pack           # real scenarios in the mix
    python examples/train_ppo.py --load runs/ppo/policy.safetensors

Needs the `train` extra. docs/training.md explains the options, and running on several devices and processes.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import os
import sys
import time
from collections import Counter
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
from routegym.envs import Pool, View
from routegym.envs.observations import ROUTE_AT
from routegym.scenarios import Footprint, footprint, generate, load, unseen

STARTED = time.monotonic()
TEST_SEED = 2**31  # generated test scenarios come from a seed that training never uses
REWARDS = {"route": {}, "goal": {"progress_weight": 0, "failure_penalty": 0}}


def option(default, text, **keywords):
    return dataclasses.field(default=default, metadata={"help": text, **keywords})


@dataclasses.dataclass(frozen=True)
class Args:
    seed: int = option(0, "for the network, the generated training set and the split")
    scenarios: str = option("", "a file, folder or pack to train on too; some places are held out to test")
    test_share: float = option(0.2, "of those scenarios to hold out; with --load, 1 tests on all")
    ego: str = option("recorded", "which vehicles to drive; a pack keeps its own", choices=("default", "recorded"))
    generated: int = option(8400, "generated training scenarios")
    first: int = option(700, "of those are generated at once; the rest follow when training is a fifth done")
    test_size: int = option(700, "the most scenarios to test on")
    reward: str = option("route", "the route reward, or its goal bonus alone", choices=tuple(REWARDS))
    steps: int = option(16_000_000, "env steps to train for")
    minutes: float = option(4.5, "on a slow machine, wind training down early to end by this time")
    envs: int = option(512, "envs in all, shared between the devices")
    horizon: int = option(64, "steps of each env between updates")
    epochs: int = option(2, "passes over each batch")
    minibatch: int = option(4096, "samples to a gradient step")
    learning_rate: float = option(4e-3, "annealed to 0")
    discount: float = option(0.0, "of future reward; 0 means 0.995, or 0.99 with --scenarios, whose drives are short")
    gae_lambda: float = option(0.97, "of the advantage estimate")
    clip: float = option(0.2, "of the probability ratio")
    value_weight: float = option(5.0, "weight of the critic's error")
    entropy: float = option(0.002, "weight of the entropy bonus")
    cpu_devices: int = option(2, "devices to split the CPU into, where there is no accelerator")
    coordinator: str = option("", "host:port of process 0, to train in several processes")
    processes: int = option(1, "how many processes train")
    process: int = option(0, "which of them this is")
    load: str = option("", "only evaluate this saved policy, on generated scenarios or those of --scenarios")
    out: str = option("", "folder for the results; by default runs/ppo, then runs/ppo-2 and so on, or that of --load")
    json: bool = option(False, "print only the final evaluation, as JSON")


def features(observation):
    """The observation, recast so that the differences that matter, such as one lane, are about 1."""
    view = View.of(observation)
    x, y, vx, vy, cos, sin, length, _ = jnp.moveaxis(view.users, -1, 0)
    speed, touch = view.speed[..., None], (length + view.length[..., None]) / 2
    nearest_in = jnp.clip(-(x * vx + y * vy) / (vx * vx + vy * vy + 0.1), 0, 5)  # seconds, at these velocities
    miss = jnp.hypot(x + vx * nearest_in, y + vy * nearest_in)
    users = [x / 30, jnp.tanh((x - jnp.clip(x, -touch, touch)) / 8), y / 20, jnp.tanh(y / 3), vx / 8, vy / 5]
    users += [cos, sin, jnp.exp(-miss / 4), (vx + speed) / 10]
    # Will it be on our route, and how far from where we will be? Without this the agent waits for every car.
    start, step = view.route[..., None, :-1, :], jnp.diff(view.route, axis=-2)[..., None, :, :]
    for seconds in (0.0, 1.0, 2.0, 3.5):
        to = jnp.stack([x + (vx + speed) * seconds, y + vy * seconds], axis=-1)[..., None, :] - start
        (to_x, to_y), (step_x, step_y) = jnp.moveaxis(to, -1, 0), jnp.moveaxis(step, -1, 0)
        share = jnp.clip((to_x * step_x + to_y * step_y) / (step_x**2 + step_y**2 + 1e-9), 0, 1)  # of each segment
        squared = (to_x - share * step_x) ** 2 + (to_y - share * step_y) ** 2
        near, arc = 1 / (1 + (squared / 6) ** 2), ROUTE_AT[:-1] + share * np.diff(ROUTE_AT)
        gap, near = (near * arc).sum(axis=-1) / (near.sum(axis=-1) + 1e-9) - speed * seconds, near.max(axis=-1)
        users += [near, near * jnp.tanh(gap / 15), near / (1 + (gap / 7) ** 2)]
    own = [2 * observation[..., :23], jnp.tanh(5 * observation[..., 12:20])]  # how far left the route is, finely
    return jnp.concat(own, axis=-1), jnp.stack(users, axis=-1) * (length > 0)[..., None]


class Agent(eqx.Module):
    """An encoder of each road user, pooled so that their order does not matter, under an actor and a critic."""

    encoder: eqx.nn.Linear
    actor: eqx.nn.MLP
    critic: eqx.nn.MLP
    log_std: jax.Array

    def __init__(self, key):
        keys = jax.random.split(key, 3)
        self.encoder = eqx.nn.Linear(22, 32, use_bias=False, key=keys[0])  # so that an empty place adds nothing
        actor = eqx.nn.MLP(31 + 32, 2, 64, 2, key=keys[1])
        self.actor = eqx.tree_at(lambda mlp: mlp.layers[-1].weight, actor, replace_fn=lambda w: w / 20)
        self.critic = eqx.nn.MLP(31 + 32, "scalar", 64, 2, key=keys[2])
        self.log_std = jnp.full(2, -0.7, jnp.float32)

    def __call__(self, own, users):
        """The mean action and the value of one observation's features."""
        seen = jnp.concat([own, jax.nn.relu(jax.vmap(self.encoder)(users)).sum(axis=0)])
        return self.actor(seen), self.critic(seen)

    def log_prob(self, mean, action):
        return jax.scipy.stats.norm.logpdf(action, mean, jnp.exp(self.log_std)).sum(axis=-1)


@eqx.filter_jit
def act(agent, observation):
    return jax.vmap(agent)(*features(observation))[0]


class Batch(NamedTuple):
    own: jax.Array
    users: jax.Array
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    weight: jax.Array  # 0 for the step that only starts a new episode


def collect(args, agent, simulator, state, observation, key):
    """Drive one device's envs for `horizon` steps, and estimate each step's advantage."""
    noise_key, scenario_key = jax.random.split(key)
    shape = (args.horizon, len(observation))

    def step(carry, random):
        (state, observation), (noise, next_scenario) = carry, random
        seen = features(observation)
        mean, value = jax.vmap(agent)(*seen)
        action = mean + jnp.exp(agent.log_std) * noise
        new_state, result = simulator.autoreset_step(state, action, next_scenario)
        sample = (*seen, action, agent.log_prob(mean, action))
        return (new_state, result.observation), (sample, value, state.outcome == 0, result[1:4])

    random = jax.random.normal(noise_key, (*shape, 2)), simulator.sample(scenario_key, shape)
    (state, observation), (sample, value, running, outcome) = jax.lax.scan(step, (state, observation), random)
    reward, terminated, truncated = outcome
    # The observation after a truncation is still the old episode's, so its value bootstraps the return.
    next_value = jnp.concat([value[1:], jax.vmap(agent)(*features(observation))[1][None]])
    error = reward + args.discount * next_value * ~terminated - value

    def accumulate(later, now):
        error, goes_on = now
        return (advantage := error + args.discount * args.gae_lambda * goes_on * later), advantage

    _, advantage = jax.lax.scan(accumulate, 0 * error[0], (error, ~terminated & ~truncated), reverse=True)
    batch = Batch(*sample, advantage, advantage + value, running.astype(jnp.float32))
    return state, observation, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), batch)


def loss(agent, args, batch):
    def mean(values):
        return (values * batch.weight).sum() / (batch.weight.sum() + 1e-8)

    action_mean, value = jax.vmap(agent)(batch.own, batch.users)
    ratio = jnp.exp(agent.log_prob(action_mean, batch.action) - batch.log_prob)
    advantage = batch.advantage - mean(batch.advantage)
    advantage /= jnp.sqrt(mean(advantage**2)) + 1e-6
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - args.clip, 1 + args.clip) * advantage)
    return mean(args.value_weight * (value - batch.target) ** 2 - gain) - args.entropy * agent.log_std.sum()


OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(eps=1e-6))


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
        return (jax.tree.map(lambda w, u: w - rate * u, weights, update), optimizer_state), None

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
    pool = Pool(scenarios.shard(args.process, args.processes), seed=args.seed, **REWARDS[args.reward])
    first = pool.simulator.reset(pool.simulator.sample(key, args.envs // args.processes))
    return pool, *jax.device_put(first, NamedSharding(local, P("envs")))


def train(args, agent, stages, test):
    """Returns the agent, its learning curve and the footprint of what it saw. `stages` gives growing training sets."""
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
    initial = jax.device_put((weights, OPTIMIZER.init(weights)), NamedSharding(local, shared))
    weights, optimizer_state = remeshed(initial, whole, shared)
    began, done, steps, number, curve, test_at = None, 0.0, 0, 0, [], 8 * args.envs * args.horizon
    quiet, averaged = args.json or args.process > 0, jax.device_get(weights)
    with tqdm(total=100, unit="%", disable=quiet, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as bar:
        while done < 1:
            if (number == 0 or done >= 0.2) and (scenarios := next(stages, None)):
                pool, state, observation = start(args, scenarios, local, key)
                trained_on = scenarios
                simulator, refresh_at = jax.device_put(pool.simulator, NamedSharding(local, shared)), steps
            if steps >= refresh_at and pool.refresh(state.scenario):  # only a pack too large to hold is refreshed
                simulator = jax.device_put(pool.simulator, NamedSharding(local, shared))
                refresh_at = steps + 2000 * pool.size * args.processes
            own_weights, own_key = remeshed(weights, local, shared), jax.random.fold_in(key, number)
            state, observation, batch = rollout(own_weights, simulator, state, observation, own_key)
            number, steps, now = number + 1, steps + args.envs * args.horizon, time.monotonic()
            began = began if number > 2 else now  # after compiling
            late = (now - began) / max(STARTED + 60 * args.minutes - began, 1e-3)
            share = np.full(local.size, max(steps / args.steps, (late - 0.1) / 0.9), np.float32)
            batch, share = remeshed((batch, jax.device_put(share, NamedSharding(local, split))), whole, split)
            weights, optimizer_state, done = update(weights, optimizer_state, batch, share, number)
            done = float(done)
            # An average over about the last eighth of training drives more steadily than the newest weights.
            averaged = optax.incremental_update(jax.device_get(weights), averaged, min(8 / number, 1))
            bar.update(min(100 * done, 100) - bar.n)
            if steps >= test_at or done >= 1:
                agent = eqx.combine(averaged, shapes)
                test_at = min(1.25 * steps, steps + 5e6)
                if args.process == 0:
                    success = routegym.evaluate(functools.partial(act, agent), test, batch_size=1024).success_rate
                    curve.append({"steps": steps, "seconds": time.monotonic() - STARTED, "success_rate": success})
                    bar.set_postfix_str(f"{steps / 1e6:.1f}M steps, {success:.0%} of unseen scenarios reach the goal")
    return agent, curve, footprint(trained_on)


def named_weights(agent):
    leaves = jax.tree.leaves_with_path(eqx.filter(agent, eqx.is_array))
    return {jax.tree_util.keystr(path): np.ascontiguousarray(leaf) for path, leaf in leaves}


def loaded(agent, path):
    """The saved agent, and the footprint of what it was trained on."""
    try:
        saved = safetensors.numpy.load_file(path)
        trained_on = Footprint(
            recordings=saved.pop("trained_on"),
            towns=saved.pop("trained_in_towns", np.arange(0)),
            landmarks=saved.pop("trained_at_landmarks", np.arange(0)),
        )
    except (safetensors.SafetensorError, OSError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: not a saved policy: {error}") from None
    if {k: v.shape for k, v in saved.items()} != {k: v.shape for k, v in named_weights(agent).items()}:
        raise ValueError(f"{path}: holds the weights of a different network")
    return jax.tree.map_with_path(lambda at, leaf: saved.get(jax.tree_util.keystr(at), leaf), agent), trained_on


def save(agent, curve, trained_on, out):
    places = {
        "trained_on": trained_on.recordings,
        "trained_in_towns": trained_on.towns,
        "trained_at_landmarks": trained_on.landmarks,
    }
    (out / "policy.safetensors").write_bytes(safetensors.numpy.save(named_weights(agent) | places))
    (out / "curve.json").write_text(json.dumps(curve))
    axes = Figure(layout="constrained").subplots()
    axes.plot([point["steps"] / 1e6 for point in curve], [point["success_rate"] for point in curve], ".-")
    axes.set(xlabel="million steps", ylabel="success rate on unseen scenarios", ylim=(0, 1))
    axes.figure.savefig(out / "curve.png")


def split_scenarios(args, trained_on):
    """The real scenarios to train on, if any, and those held out."""
    if not args.scenarios:
        return None, generate(args.test_size, TEST_SEED)
    real = load(args.scenarios, args.ego)
    for reason, count in Counter(reason for _, reason in real.skipped).most_common(5):
        print(f"{args.scenarios}: skipped {count}: {reason!r}", file=sys.stderr)
    if not args.load:
        return real.split(args.test_share, args.seed)
    held_out = real if args.test_share == 1 else unseen(real, trained_on)
    if not held_out:
        raise ValueError(f"{args.scenarios}: the policy was trained on all its places; --test-share 1 tests on them")
    return None, held_out


def training_sets(args, real, held_out):
    """A set to start on at once, then the whole one: it takes a while to generate, but the first is soon overfitted."""

    def mixed(generated):
        if not real:
            return generated
        # A pack may hold these same generated scenarios.
        generated = generated[~np.isin(generated.summary().recording, held_out.summary().recording)]
        # A small real set is repeated until it gets about half of the steps; its drives are a third as long.
        return real[np.arange(len(real)).repeat(max(3 * len(generated) // len(real), 1))] + generated

    if not args.generated:
        yield real
        return
    generated = generate(min(args.generated, args.first), args.seed)
    yield mixed(generated)
    if args.generated > args.first:
        generated += generate(args.generated - args.first, TEST_SEED + 1 + args.seed)
        yield mixed(generated)


def check(args):
    counts = "first", "test_size", "steps", "envs", "horizon", "epochs", "minibatch", "cpu_devices", "processes"
    limits = dict.fromkeys(counts, (1, np.inf)) | dict.fromkeys(("discount", "gae_lambda", "test_share"), (0, 1))
    limits |= {"seed": (0, TEST_SEED - 1), "generated": (0, np.inf)}
    for name, (low, high) in (limits | {"process": (0, args.processes - 1)}).items():
        if not low <= getattr(args, name) <= high:
            raise ValueError(f"--{name.replace('_', '-')} must be from {low} to {high}, not {getattr(args, name)}")
    if not args.generated and not args.scenarios:
        raise ValueError("--generated 0 needs --scenarios")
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
    check(args)
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        jax.config.update("jax_num_cpu_devices", args.cpu_devices)
    args = dataclasses.replace(args, discount=args.discount or (0.99 if args.scenarios else 0.995))
    if args.processes > 1:
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # the CPU's collectives print a greeting from C++, which must not reach our output
        jax.distributed.initialize(
            args.coordinator, args.processes, args.process, coordinator_bind_address=args.coordinator
        )
    devices = jax.device_count()
    if args.envs % devices or args.minibatch % devices:
        raise ValueError(f"--envs and --minibatch must be multiples of the number of devices, {devices}")
    agent, trained_on, curve = Agent(jax.random.key(args.seed)), None, []
    if args.load:
        agent, trained_on = loaded(agent, args.load)
    (out := folder(args)).mkdir(parents=True, exist_ok=True)  # so that a bad one fails before training
    real, held_out = split_scenarios(args, trained_on)
    test = held_out[np.sort(np.random.default_rng(0).permutation(len(held_out))[: args.test_size])]
    if not args.load:
        agent, curve, trained_on = train(args, agent, training_sets(args, real, held_out), test)
        if args.process > 0:
            return
        (out := folder(args)).mkdir(exist_ok=True)  # another run may have taken the first meanwhile
        save(agent, curve, trained_on, out)

    result = routegym.evaluate(functools.partial(act, agent), test, batch_size=1024, record=4)
    result.save_picture(picture := out / ("loaded.gif" if args.load else "agent.gif"))
    rates = {outcome.name.lower(): rate._asdict() for outcome, rate in result.rates.items()}
    report = {"success_rate": result.success_rate, "episodes": len(result.episodes), "rates": rates}
    report |= {"steps": curve[-1]["steps"] if curve else 0, "seconds": time.monotonic() - STARTED}
    text = f"{args.scenarios or 'generated scenarios'}, {result}\nwrote {picture if args.load else out}"
    print(json.dumps(report) if args.json else text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for field in dataclasses.fields(Args):
        kind = {"action": "store_true"} if field.type is bool else {"type": field.type}
        parser.add_argument("--" + field.name.replace("_", "-"), default=field.default, **kind, **field.metadata)
    try:
        main(Args(**vars(parser.parse_args())))
    except (ValueError, OSError) as error:
        sys.exit(f"train_ppo.py: error: {error}")
