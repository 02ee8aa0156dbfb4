"""A scripted driver that uses the observation alone."""

import numpy as np

from routegym.envs.dynamics import action_for, pure_pursuit
from routegym.envs.observations import OBSERVATION_SIZE, RULE_FEATURES, View
from routegym.geometry import boxes_overlap, norm, to_frame
from routegym.scenarios.scenario import CREEP_M, Signal
from routegym.wrappers.observation import LOOKAHEAD_M

_TOP_SPEED_M_S = 27.0
_CORNERING_M_S2 = 3.5
_HARD_CORNERING_M_S2 = 6.5  # near the limit of grip
_BRAKING_M_S2 = 2.0  # planned, for bends and lights
_FIRM_BRAKING_M_S2 = 4.0  # the most that is comfortable
_OPTIONS_M_S2 = np.array([2.35, 1.2, 0, -1.3, -2.6, -_FIRM_BRAKING_M_S2, -6])  # accelerations tried against the traffic
_GAIN_PER_S = 1.5  # acceleration for each m/s that the speed is off
_UNDER_LIMIT_M_S = 0.01  # so that rounding costs no pay
_BEFORE_LINE_M = 0.5
_STANDING_M_S = 0.3
_BESIDE_M = 2.0  # sideways, from centre to centre: two cars that are farther apart can pass
_PASSING_S = 0.5  # a slower car that will be behind so soon is quicker to pass than to fall back from
_ROUGHLY_COS, _PARALLEL_COS = 0.7, 0.99  # 45 and 8 degrees
_BEND_SIN = 0.03  # below this the road is straight, and a route that meets an oncoming car has pulled out
_HORIZON_S = np.arange(1, 13) * 0.25
# Margins are added to the car's size: some metres, and some seconds times its speed.
_LENGTH_MARGIN = (3.0, 0.9)
_LEAST_LENGTH_MARGIN = (2.0, 0.4)  # what it makes do with, to avoid harsh braking
_WIDTH_MARGIN = (0.3, 0.05)  # so that it can creep past a parked car
_MAX_WIDTH_MARGIN_M = 0.7


def follow(observation: np.ndarray, speed: float | None = None) -> np.ndarray:
    """Actions (..., 2) that follow the route, slow for bends, give way to traffic, and obey any rules in sight.

    With `speed`, the driver holds that speed instead, whatever is ahead.
    """
    observation = np.asarray(observation)
    if observation.shape[-1:] not in ((OBSERVATION_SIZE,), (OBSERVATION_SIZE + RULE_FEATURES,)):
        raise ValueError(f"follow needs the default observation, of {OBSERVATION_SIZE} floats, not one of your own")
    view = View.of(observation.reshape(-1, observation.shape[-1]))
    if speed is None:
        cruising = np.minimum(view.speed_limit - _UNDER_LIMIT_M_S, _TOP_SPEED_M_S)
        wanted = np.clip(_GAIN_PER_S * (cruising - view.speed), -_FIRM_BRAKING_M_S2, _OPTIONS_M_S2[0])
        wanted = np.minimum(wanted, np.minimum(_for_the_bends(view), _for_the_light(view)))
        acceleration = _safe(view, wanted)
    else:
        acceleration = np.clip(5 * (speed - view.speed), -4, 4)
    x, y, *_ = _on_route(view, np.clip(0.5 * view.speed[..., None] + 1.5, 3.5, 14))
    actions = action_for(view.speed, acceleration, pure_pursuit(x, y)[..., 0])
    return actions.reshape(*observation.shape[:-1], 2)


def _on_route(view: View, arc: np.ndarray) -> tuple[np.ndarray, ...]:
    """The x, y and heading's cos and sin at arc lengths (..., n) ahead."""
    index = np.minimum(LOOKAHEAD_M.searchsorted(arc, "right"), len(LOOKAHEAD_M) - 1)
    a, b = (np.take_along_axis(view.route, i[..., None], axis=-2) for i in (index - 1, index))
    share = (arc - LOOKAHEAD_M[index - 1]) / np.diff(LOOKAHEAD_M)[index - 1]
    point, heading = a + share[..., None] * (b - a), (b - a) / np.maximum(norm(b - a), 1e-6)[..., None]
    return point[..., 0], point[..., 1], heading[..., 0], heading[..., 1]


def _for_the_bends(view: View) -> np.ndarray:
    """The most that the car may accelerate, if it is to slow in time for every bend in sight."""
    chord = np.diff(view.route, axis=-2)
    turn = np.diff(np.unwrap(np.arctan2(chord[..., 1], chord[..., 0])))
    curvature = 2 * abs(turn) / (LOOKAHEAD_M[2:] - LOOKAHEAD_M[:-2]) + 1e-6

    def spare_speed(cornering: float, braking: float) -> np.ndarray:
        return np.sqrt((cornering / curvature + 2 * braking * LOOKAHEAD_M[:-2]).min(axis=-1)) - view.speed

    planned = np.maximum(_GAIN_PER_S * spare_speed(_CORNERING_M_S2, _BRAKING_M_S2), -_FIRM_BRAKING_M_S2)
    # A tight bend can come into sight too late for comfort.
    return np.where(spare_speed(_HARD_CORNERING_M_S2, _FIRM_BRAKING_M_S2) < 0, _OPTIONS_M_S2[-1], planned)


def _for_the_light(view: View) -> np.ndarray:
    """The most that the car may accelerate: it stops for red if it can at all, and for yellow if it can in comfort.

    Braking keeps the need for it from growing, so a choice to stop holds from step to step with no memory.
    """
    squared, distance = view.speed**2, view.stop_line_distance
    room = np.maximum(distance - _BEFORE_LINE_M, 1e-3)
    needed = squared / (2 * room)
    at_the_least = squared / (2 * np.maximum(distance + CREEP_M / 2, 1e-3))
    stops = (view.light == Signal.RED) | ((view.light == Signal.YELLOW) & (at_the_least <= _FIRM_BRAKING_M_S2))
    # With room to spare, it eases from driving on into the planned braking.
    spare_speed = np.sqrt(2 * _BRAKING_M_S2 * room) - view.speed
    approach = np.where(needed < _BRAKING_M_S2, _GAIN_PER_S * spare_speed - needed, -needed)
    approach = np.maximum(approach, -np.maximum(at_the_least, _FIRM_BRAKING_M_S2))
    return np.where(stops, np.where(distance > _BEFORE_LINE_M, approach, np.minimum(approach, 0)), np.inf)


def _left_behind(view: View) -> np.ndarray:
    """(..., users): those for whom braking would not help: followers, and whoever the car has passed or is passing."""
    x, y, vx, vy, cos, *_ = np.moveaxis(view.users, -1, 0)
    same_way = cos > _ROUGHLY_COS
    follows = same_way & (abs(y) < _BESIDE_M)
    stands = np.hypot(vx + view.speed[..., None], vy) < _STANDING_M_S
    overtaken = same_way & (vx < 0) & (x + vx * _PASSING_S < 0) & (abs(y) >= _BESIDE_M)
    return ((x < 0) & (follows | stands)) | overtaken


def _oncoming_round_a_bend(view: View) -> np.ndarray:
    """(..., users): those who keep to a lane beside the route, but whose velocity points across the bend."""
    ux, uy, _, _, ucos, usin, *_ = np.moveaxis(view.users, -1, 0)
    x, y, cos, sin = _on_route(view, np.hypot(ux, uy))
    _, left = to_frame(ux - x, uy - y, cos, sin)
    beside = (ucos * cos + usin * sin < -_PARALLEL_COS) & (abs(left) > _BESIDE_M)
    under_way = view.speed[..., None] > _STANDING_M_S  # a car that stands lets them pass before it moves off
    return under_way & beside & (ux > 0) & (ucos < -_ROUGHLY_COS) & (abs(usin) > _BEND_SIN)


def _meetings(view: View, arc: np.ndarray) -> np.ndarray:
    """(2, envs, options, times): whether the car meets anyone at each `arc`, with its usual and its least margin."""
    x, y, cos, sin = (part.reshape(arc.shape) for part in _on_route(view, arc.reshape(len(arc), -1)))
    margins = np.array([_LENGTH_MARGIN, _LEAST_LENGTH_MARGIN])
    own_lengths = view.length + margins[:, :1] + margins[:, 1:] * view.speed
    own_width = view.width + np.minimum(_WIDTH_MARGIN[0] + _WIDTH_MARGIN[1] * view.speed, _MAX_WIDTH_MARGIN_M)

    is_there = view.users[..., -1] > 0
    env, user = np.nonzero(is_there & ~(_left_behind(view) | _oncoming_round_a_bend(view)))
    ux, uy, vx, vy, ucos, usin, length, width = view.users[env, user].T
    dx = (ux[:, None] + (vx + view.speed[env])[:, None] * _HORIZON_S)[:, None] - x[env]
    dy = (uy[:, None] + vy[:, None] * _HORIZON_S)[:, None] - y[env]

    # Few are ever near enough for their boxes to be worth testing.
    reach = (np.hypot(own_lengths[0], own_width)[env] + np.hypot(length, width)) / 2
    near = np.nonzero(dx * dx + dy * dy <= (reach * reach)[:, None, None])
    pair, option, time = near
    env = env[pair]
    frame = cos[env, option, time], sin[env, option, time]
    gap, heading = to_frame(dx[near], dy[near], *frame), to_frame(ucos[pair], usin[pair], *frame)
    sizes = (own_lengths[:, env], own_width[env]), (length[pair], width[pair])
    margin, hit = np.nonzero(boxes_overlap(*gap, *heading, *sizes))
    meets = np.zeros((len(margins), *arc.shape), bool)
    meets[margin, env[hit], option[hit], time[hit]] = True
    return meets


def _safe(view: View, wanted: np.ndarray) -> np.ndarray:
    """The greatest acceleration (envs,) up to `wanted` that meets nobody, if everyone keeps their velocity."""
    options, speed = np.minimum(_OPTIONS_M_S2, wanted[..., None]), view.speed[..., None, None]
    moving = np.minimum(_HORIZON_S, speed / np.maximum(-options[..., None], 1e-6))
    arc = speed * moving + options[..., None] * moving**2 / 2  # (envs, options, times)
    usual, least = _meetings(view, arc)
    close = np.where(usual.any(axis=-1), len(_HORIZON_S) - usual.argmax(axis=-1), 0)  # the times from the first meeting
    danger = close + 0.01 * options * (close > 0)  # if all come close to someone: latest, then slowest
    too_close = least.any(axis=-1)
    harsh = options < np.minimum(wanted, -_FIRM_BRAKING_M_S2)[..., None]
    can_be_gentle = (~too_close & ~harsh).any(axis=-1, keepdims=True)
    danger = np.where(can_be_gentle & (harsh | too_close), np.inf, danger)
    return np.take_along_axis(options, danger.argmin(axis=-1)[..., None], axis=-1)[..., 0]
