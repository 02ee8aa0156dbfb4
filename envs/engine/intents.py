"""What each road user's log says of its near future, worked out once so that a step need not search the log."""

import numpy as np

from routegym.envs.engine.bank import Intent, RoadUser
from routegym.envs.yielding import STANDING_M_S, look_ahead
from routegym.geometry import boxes_overlap, to_frame
from routegym.scenarios.scenario import LENGTH, LEVEL_M, STEP, USER, WIDTH, YAW, Scenario, X, Y

_WAY_SHARES = (0.2, 0.5, 1.0)  # of the look-ahead: the way is finest where a road user is about to be
_LEAD = 0.4  # of its length, from its centre: the point that traces its way, as its nose swings out in a turn
_PARKED_M_S = 0.5  # logs of parked cars show up to this
_WARNING_STEPS = 60  # in which a car can stop from any speed
_TRACK_GAP_M = 1e6  # between one track's arc lengths and the next's


def clear_steps(scenario: Scenario) -> int:
    """The steps of the SDC's log that end long before anyone's log runs into it, and within the recording."""
    rows, log = scenario.scene.traffic, scenario.log
    steps = max(min(len(log), scenario.scene.steps - scenario.first_step), 0)
    starts = rows[:, STEP].searchsorted(np.arange(steps + 1, dtype=np.float32) + scenario.first_step)
    rows, timestep = rows[starts[0] : starts[-1]], np.repeat(np.arange(steps), np.diff(starts))
    x, y = rows[:, X] - log[:, 0].take(timestep), rows[:, Y] - log[:, 1].take(timestep)
    near = 2 * np.maximum(abs(x), abs(y)) < rows[:, LENGTH] + rows[:, WIDTH] + sum(scenario.size)
    near = np.flatnonzero(near & (rows[:, USER] != scenario.sdc_user))
    if not len(near):
        return steps
    rows, timestep = rows[near], timestep[near]
    yaw = log[timestep, 2]
    x, y = to_frame(x[near], y[near], np.cos(yaw), np.sin(yaw))
    turn = rows[:, YAW] - yaw
    touches = boxes_overlap(x, y, np.cos(turn), np.sin(turn), scenario.size, (rows[:, LENGTH], rows[:, WIDTH]))
    if len(scenario.log_z):
        touches &= abs(scenario.scene.traffic_z[starts[0] + near] - scenario.log_z[timestep]) < LEVEL_M
    return int(timestep[touches].min()) - _WARNING_STEPS if touches.any() else steps


def intents(users: RoadUser, scene: np.ndarray, step: np.ndarray) -> Intent:
    """The intent of each of `users`, which are rows in order of `scene` and of `step` in the bank."""
    order = (scene.astype(np.int64) << 24 | users.user.astype(np.int64)).argsort(kind="stable")
    in_tracks = RoadUser(*(field[order] if np.ndim(field) else field for field in users))
    fields = np.empty((len(Intent._fields), len(order)), np.float32)
    if len(order):
        fields[:, order] = _of_tracks(in_tracks, np.bincount(step, users.appears)[step[order]])
    return Intent(*fields)


def _of_tracks(rows: RoadUser, arrivals: np.ndarray) -> Intent:
    """For rows in order of road user and then of step. A track begins wherever one appears."""
    begins = rows.appears > 0
    ends = np.append(begins[1:], True)
    speed = np.hypot(rows.vx, rows.vy)
    waits = _run_so_far(speed[::-1] < STANDING_M_S, ends[::-1])[::-1]
    parked = _run_so_far(speed < _PARKED_M_S, begins)
    return Intent._make([*_way(rows, speed, begins, ends), waits, parked, arrivals])


def _run_so_far(holds: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """For how many rows of its track something has held, up to and with each."""
    index = np.arange(len(holds))
    last_break = np.maximum.accumulate(np.where(holds, np.where(begins, index - 1, -1), index))
    return index - last_break


def _way(rows: RoadUser, speed: np.ndarray, begins: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    """The points of `Intent`. Past its end, a track goes straight on."""
    moves = speed >= STANDING_M_S  # a standing car's log jitters, which must not add up to a distance
    stride = np.hypot(np.diff(rows.x, prepend=rows.x[0]), np.diff(rows.y, prepend=rows.y[0])) * moves
    arc = np.cumsum(np.where(begins, _TRACK_GAP_M, stride), dtype=float)

    last, beyond = np.flatnonzero(ends), _TRACK_GAP_M / 2
    cos = np.where(moves[last], rows.vx[last] / np.maximum(speed[last], STANDING_M_S), rows.cos[last])
    sin = np.where(moves[last], rows.vy[last] / np.maximum(speed[last], STANDING_M_S), rows.sin[last])
    knots = np.insert(arc, last + 1, arc[last] + beyond)
    lead = _LEAD * rows.length * np.where(moves & (rows.vx * rows.cos + rows.vy * rows.sin < 0), -1, 1)
    places = (rows.x + lead * rows.cos) + 1j * (rows.y + lead * rows.sin).astype(float)
    places = np.insert(places, last + 1, places[last] + beyond * (cos + 1j * sin))

    way: list[np.ndarray] = []
    reach = np.minimum(look_ahead(speed), beyond)
    for share in _WAY_SHARES:
        point = np.interp(arc + share * reach, knots, places).astype(np.complex64)
        way += to_frame(point.real - rows.x, point.imag - rows.y, rows.cos, rows.sin)
    return way
