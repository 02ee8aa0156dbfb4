"""Whether traffic reacts as it should. Prints the table of docs/traffic.md.

python benchmarks/traffic.py [PATH...]

Each path is a column beside the generated scenarios: a map gives drives, and a recording every vehicle's drive.
"""

import dataclasses
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from timing import table

from routegym import evaluate
from routegym.envs import Pose, Simulator, follow
from routegym.envs.dynamics import MAX_ACCELERATION_M_S2, action_for, full_steering
from routegym.geometry import boxes_overlap, to_frame
from routegym.scenarios import ScenarioSet, generate, load
from routegym.scenarios.delays import NOBODY, UNSEEN, Delays
from routegym.scenarios.scenario import STEP_S
from routegym.wrappers import Outcome

GENERATED, DRIVES, SEED = 350, 100, 1
ON_LOG_M = 0.1
BRAKING_M_S2 = 3.0
WAIT_STEPS, DRIVE_ON_STEPS = 50, 150  # for which the SDC stands, and may then drive on
VIEW_M = 80.0
QUEUE_GAP_M = 6.0  # whoever stands this close behind another is waiting for it
CLEARED_M = 20.0  # once the SDC has driven so far, the queue must be moving
STANDING_PACE, LOCK_STEPS = 0.01, 50
BLIND_SPEEDS_M_S, HANGING_BACK_STEPS = (8, 11, 15, 20), 20

LABELS = {
    "on their logs": "**The car replays its log:** road users within 0.1 m of theirs",
    "log's goals": "goals",
    "log's goals, replay": "goals under replay",
    "hit from behind": "**It brakes at 3 m/s² and waits:** hit from behind",
    "hit from behind, replay": "hit from behind under replay",
    "hit": "hit from any side",
    "queue drives on": "**It drives on:** so does the queue",
    "overlaps": "episodes with a new overlap in its view",
    "vanishing": "episodes in which a road user in its view leaves the scene to wait",
    "locks": "episodes that end with a deadlock",
    "blind goals": "**A blind driver:** goals",
    "hanging back": "goals if it first brakes for 2 s",
    "goals after contact": "goals that follow a contact",
    "blind goals, replay": "goals under replay",
    "hanging back, replay": "goals under replay if it first brakes for 2 s",
    "goals after contact, replay": "goals under replay that follow a contact",
}


class Share(NamedTuple):
    """Counts for each scenario. If `cases` has a row for each of several tries, the table shows the highest."""

    cases: np.ndarray
    out_of: np.ndarray

    def of(self, chosen):
        """The two totals over some scenarios."""
        return self.cases[..., chosen].sum(axis=-1).max(), self.out_of[chosen].sum()


class Drive(NamedTuple):
    """Each array is (steps, scenarios, ...), or (steps, ...) for one scenario."""

    pose: Pose
    outcome: np.ndarray
    contact: np.ndarray
    delays: Delays | None

    def others(self, scenario, step):
        return scenario.others(step, jax.tree.map(lambda field: field[step], self.delays))


def drive(simulator, count, policy):
    """Drive all scenarios to their ends. The policy gets the step, the state and the observation."""
    state, observation = simulator.reset(np.arange(count))
    steps = [jax.device_get(Drive(state.pose, state.outcome, np.zeros(count, bool), state.delays))]
    while (steps[-1].outcome == Outcome.RUNNING).any():
        state, result = simulator.step(state, policy(len(steps) - 1, state, np.asarray(observation)))
        observation = result.observation
        steps.append(jax.device_get(Drive(state.pose, state.outcome, result.contact, state.delays)))
    return jax.tree.map(lambda *arrays: np.stack(arrays), *steps)


def episode(drives, index):
    """One scenario's drive, up to its end."""
    end = np.argmax(drives.outcome[:, index] != Outcome.RUNNING) + 1
    return jax.tree.map(lambda array: array[:end, index], drives)


def replaying_the_log(scenarios):
    reactive = evaluate("log", scenarios, record="all")
    replay = evaluate("log", scenarios, traffic="replay")
    users = np.array([kept_to_their_logs(*pair) for pair in zip(scenarios, reactive.trajectories, strict=True)])
    goals = [np.array([one.outcome == Outcome.GOAL for one in result.episodes]) for result in (reactive, replay)]
    return {
        "on their logs": Share(*users.T),
        "log's goals": Share(goals[0], np.ones(len(scenarios))),
        "log's goals, replay": Share(goals[1], np.ones(len(scenarios))),
    }


def kept_to_their_logs(scenario, trajectory):
    """How many road users were always in the scene and in the place that their logs say, and how many there were."""
    everyone, strayed = set(), set()
    for step in range(len(trajectory.xy)):
        logged = scenario.others(step)
        everyone.update(logged.id.tolist())
        if (trajectory.delays.user[step] != NOBODY).any():
            actual = scenario.others(step, trajectory.delays_at(step))
            close = np.linalg.norm(logged.xy[:, None] - actual.xy, axis=-1) <= ON_LOG_M
            strayed.update(logged.id[~(close & (logged.id[:, None] == actual.id)).any(axis=1)].tolist())
    return len(everyone - strayed), len(everyone)


def stop_and_go(scenarios, traffic):
    """Follow the log, brake to a stop on its line, wait, and drive on. Also returns the steps of the two changes."""
    brakes_at = np.random.default_rng(SEED).integers([len(scenario.log) for scenario in scenarios])
    speeds = np.array([scenario.log[step, 3] for scenario, step in zip(scenarios, brakes_at, strict=True)])
    goes_at = brakes_at + (speeds / BRAKING_M_S2 / STEP_S).astype(int) + WAIT_STEPS
    limits = (goes_at + DRIVE_ON_STEPS).tolist()
    longer = [dataclasses.replace(one, time_limit=limit) for one, limit in zip(scenarios, limits, strict=True)]
    simulator = Simulator(longer, traffic=traffic)

    def policy(step, state, observation):
        expert, speed = np.asarray(simulator.expert_action(state)), np.asarray(state.pose.speed)
        curvature = expert[:, 1] * full_steering(speed, expert[:, 0] * MAX_ACCELERATION_M_S2)
        braking = action_for(speed, np.full_like(speed, -BRAKING_M_S2), curvature)
        action = np.where((step < brakes_at)[:, None], expert, braking)
        goes = (step >= goes_at) & (np.asarray(state.outcome) == Outcome.RUNNING)
        action[goes] = follow(observation[goes]) if goes.any() else 0
        return action

    drives = drive(simulator, len(scenarios), policy)
    return [episode(drives, index) for index in range(len(scenarios))], brakes_at, goes_at


def braking(scenarios):
    reactive = list(zip(scenarios, *stop_and_go(scenarios, "reactive"), strict=True))
    replay = list(zip(scenarios, *stop_and_go(scenarios, "replay"), strict=True))

    def share(judge, cases):
        verdicts = [judge(*case) for case in cases]
        return Share(np.array([bool(one) for one in verdicts]), np.array([one is not None for one in verdicts]))

    return {
        "hit from behind": share(hit_from_behind, reactive),
        "hit from behind, replay": share(hit_from_behind, replay),
        "hit": share(hit, reactive),
        "queue drives on": share(queue_drives_on, reactive),
        "overlaps": share(has_new_overlap, reactive),
        "vanishing": share(has_vanishing, reactive),
        "locks": share(has_lock, reactive),
    }


# Each of these judges one episode, and gives `None` if the question does not arise.


def hit(scenario, drive, brakes_at, goes_at):
    if drive.contact[: brakes_at + 1].any():
        return None
    touched = drive.contact[:goes_at].any()
    return touched if touched or len(drive.contact) > goes_at else None


def hit_from_behind(scenario, drive, brakes_at, goes_at):
    if not (verdict := hit(scenario, drive, brakes_at, goes_at)):
        return verdict
    step = drive.contact.argmax()
    x, y, cos, sin, size = seen_from(drive.pose, step, drive.others(scenario, step))
    touching = boxes_overlap(x, y, cos, sin, np.add(scenario.size, 0.05), size)
    return (touching & (x < 0) & (cos > 0)).any()


def queue_drives_on(scenario, drive, brakes_at, goes_at):
    if len(drive.contact) <= goes_at:
        return None
    before = drive.others(scenario, goes_at)
    x, y, cos, _, (length, _) = seen_from(drive.pose, goes_at, before)
    gap = -x - (length + scenario.size[0]) / 2
    waiting = np.isin(before.id, drive.delays.user[goes_at]) & (x < 0) & (gap < QUEUE_GAP_M) & (abs(y) < 2) & (cos > 0)
    cleared = np.cumsum(drive.pose.speed[goes_at:]) * STEP_S > CLEARED_M
    if not (waiting.any() and cleared.any()):
        return None
    first, after = np.where(waiting, gap, np.inf).argmin(), drive.others(scenario, goes_at + cleared.argmax())
    return (np.linalg.norm(after.xy[after.id == before.id[first]] - before.xy[first], axis=1) > 1).all()


def has_new_overlap(scenario, drive, *_):
    """Whether a held-up road user overlaps another, although their logs never do."""
    pairs = set()
    for step in np.flatnonzero((drive.delays.user != NOBODY).any(axis=1)):
        others = drive.others(scenario, step)
        pairs |= overlapping(others, np.isin(others.id, drive.delays.user[step]) & in_view(drive, step, others))
    for step in range(max(scenario.scene.steps - scenario.first_step, len(drive.contact)) if pairs else 0):
        others = scenario.others(step)
        pairs -= overlapping(others, np.isin(others.id, list(pairs)))
    return bool(pairs)


def has_vanishing(scenario, drive, *_):
    unseen = np.where(drive.delays.pace == UNSEEN, drive.delays.user, NOBODY)
    for step in np.flatnonzero((unseen[1:] != unseen[:-1]).any(axis=1)):
        others = drive.others(scenario, step)
        if (np.isin(others.id, unseen[step + 1]) & in_view(drive, step, others)).any():
            return True
    return False


def has_lock(scenario, drive, *_):
    """Whether anyone has been held at a stop for 5 s, and is not queuing behind the SDC or someone who is free."""
    last = len(drive.contact) - 1
    if last < LOCK_STEPS:
        return None
    others = drive.others(scenario, last)
    stopped = np.where(abs(drive.delays.pace) < STANDING_PACE, drive.delays.user, NOBODY)[-LOCK_STEPS:]
    stuck = (stopped[..., None] == others.id).any(axis=1).all(axis=0)
    xy = np.vstack([others.xy, (drive.pose.x[last], drive.pose.y[last])])
    length = np.append(others.size[:, 0], scenario.size[0])
    offset = xy - others.xy[:, None]
    ahead = (offset * np.column_stack([np.cos(others.yaw), np.sin(others.yaw)])[:, None]).sum(axis=-1) > 0
    waits_for = ahead & (np.linalg.norm(offset, axis=-1) - (length[:-1, None] + length) / 2 < QUEUE_GAP_M)
    for _ in range(stuck.sum()):
        stuck &= ~(waits_for & np.append(~stuck, True)).any(axis=1)
    return stuck.any()


def seen_from(pose, step, others):
    """The road users' x, y, cos and sin of heading, and size, in the SDC's frame."""
    yaw = pose.yaw[step]
    x, y = to_frame(others.xy[:, 0] - pose.x[step], others.xy[:, 1] - pose.y[step], np.cos(yaw), np.sin(yaw))
    return x, y, np.cos(others.yaw - yaw), np.sin(others.yaw - yaw), tuple(others.size.T)


def in_view(drive, step, others):
    return np.linalg.norm(others.xy - (drive.pose.x[step], drive.pose.y[step]), axis=1) < VIEW_M


def overlapping(others, chosen):
    """The pairs of ids, of which one at least is `chosen`, whose boxes overlap."""
    offset, yaw = others.xy - others.xy[chosen, None], others.yaw[chosen, None]
    x, y = to_frame(offset[..., 0], offset[..., 1], np.cos(yaw), np.sin(yaw))
    own_size = others.size[chosen, :1], others.size[chosen, 1:]
    meet = boxes_overlap(x, y, np.cos(others.yaw - yaw), np.sin(others.yaw - yaw), own_size, tuple(others.size.T))
    pairs = ((others.id[chosen][i], others.id[j]) for i, j in np.argwhere(meet))
    return {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}


def driving_blind(scenarios):
    def tries(simulator, hanging_back):
        """For each speed and scenario, whether the goal was reached, and whether that was after a contact."""
        goals, touched = [], []
        for speed in BLIND_SPEEDS_M_S:

            def policy(step, _, observation, speed=speed):
                return follow(observation, speed=0 if step < hanging_back else speed)

            drives = drive(simulator, len(scenarios), policy)
            goals.append(drives.outcome[-1] == Outcome.GOAL)
            touched.append(drives.contact.any(axis=0))
        return np.array(goals), np.array(goals) & touched

    rows, everyone = {}, np.ones(len(scenarios))
    for traffic, suffix in (("reactive", ""), ("replay", ", replay")):
        simulator = Simulator(scenarios, traffic=traffic)
        goals, after_contact = np.stack([tries(simulator, 0), tries(simulator, HANGING_BACK_STEPS)], axis=1)
        rows["blind goals" + suffix] = Share(goals[0], everyone)
        rows["hanging back" + suffix] = Share(goals[1], everyone)
        rows["goals after contact" + suffix] = Share(after_contact.sum(axis=(0, 1)), goals.sum(axis=(0, 1)))
    return rows


def measure(scenarios):
    """A `Share` for each key of `LABELS`."""
    return replaying_the_log(scenarios) | braking(scenarios) | driving_blind(scenarios)


def cell(cases, out_of):
    return f"{cases / out_of:.1%} of {out_of:,.0f}" if out_of else "no case"


def main(paths):
    sets = {"generated": generate(GENERATED, SEED)}
    sets |= {Path(path).stem: load(path, ego="recorded") or load(path, drives=DRIVES, seed=SEED) for path in paths}
    scenarios = ScenarioSet.join(list(sets.values()))  # so that all share each compiled step
    names = np.repeat(list(sets), [len(one) for one in sets.values()])
    shares = measure(scenarios)
    rows = [[label, *(cell(*shares[key].of(names == name)) for name in sets)] for key, label in LABELS.items()]
    table(["", *sets], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
