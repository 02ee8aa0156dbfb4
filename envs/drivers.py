"""A scripted driver that uses the observation alone."""

import numpy as np

from routegym.envs.dynamics import action_for, pure_pursuit
from routegym.envs.observations import OBSERVATION_SIZE, RULE_FEATURES, View
from routegym.geometry import boxes_overlap, norm, to_frame
from routegym.wrappers.observation import LOOKAHEAD_M

_TOP_SPEED_M_S = 27.0
_CORNERING_M_S2 = 3.5
_BRAKING_M_S2 = 3.0
_OPTIONS_M_S2 = np.array([3.0, 1.5, 0, -1.5, -3, -4.5, -6])  # accelerations tried against the traffic
_HORIZON_S = np.arange(1, 13) * 0.25
_HEADWAY_S = 0.6  # times the speed, also added to the length
_MARGIN_M = (4.5, 0.7)  # added to the car's length and width


def follow(observation: np.ndarray, speed: float | None = None) -> np.ndarray:
    """Actions (..., 2) that follow the route, slow for bends and give way to traffic.

    With `speed`, the driver holds that speed instead, whatever is ahead.
    """
    observation = np.asarray(observation)
    if observation.shape[-1:] not in ((OBSERVATION_SIZE,), (OBSERVATION_SIZE + RULE_FEATURES,)):
        raise ValueError(f"follow needs the default observation, of {OBSERVATION_SIZE} floats, not one of your own")
    view = View.of(observation)
    if speed is None:
        acceleration = _safe(view, np.clip(2 * (_bend_speed(view) - view.speed), -6, _OPTIONS_M_S2[0]))
    else:
        acceleration = np.clip(5 * (speed - view.speed), -4, 4)
    x, y, *_ = _on_route(view, np.clip(0.5 * view.speed[..., None] + 1.5, 3.5, 14))
    return action_for(view.speed, acceleration, pure_pursuit(x, y)[..., 0])


def _on_route(view: View, arc: np.ndarray) -> tuple[np.ndarray, ...]:
    """The x, y and heading's cos and sin at arc lengths (..., n) ahead."""
    index = np.minimum(LOOKAHEAD_M.searchsorted(arc, "right"), len(LOOKAHEAD_M) - 1)
    a, b = (np.take_along_axis(view.route, i[..., None], axis=-2) for i in (index - 1, index))
    share = (arc - LOOKAHEAD_M[index - 1]) / np.diff(LOOKAHEAD_M)[index - 1]
    point, heading = a + share[..., None] * (b - a), (b - a) / np.maximum(norm(b - a), 1e-6)[..., None]
    return point[..., 0], point[..., 1], heading[..., 0], heading[..., 1]


def _bend_speed(view: View) -> np.ndarray:
    """The speed from which the car can still slow for every bend in sight."""
    chord = np.diff(view.route, axis=-2)
    turn = np.diff(np.unwrap(np.arctan2(chord[..., 1], chord[..., 0])))
    curvature = 2 * abs(turn) / (LOOKAHEAD_M[2:] - LOOKAHEAD_M[:-2])
    squared = _CORNERING_M_S2 / (curvature + 1e-6) + 2 * _BRAKING_M_S2 * LOOKAHEAD_M[:-2]
    return np.minimum(np.sqrt(squared.min(axis=-1)), _TOP_SPEED_M_S)


def _safe(view: View, wanted: np.ndarray) -> np.ndarray:
    """The greatest acceleration up to `wanted` that meets nobody, if everyone keeps their velocity."""
    options, speed = np.minimum(_OPTIONS_M_S2, wanted[..., None]), view.speed[..., None, None]
    moving = np.minimum(_HORIZON_S, speed / np.maximum(-options[..., None], 1e-6))
    arc = speed * moving + options[..., None] * moving**2 / 2  # (..., options, times)
    x, y, cos, sin = (v.reshape(*arc.shape, 1) for v in _on_route(view, arc.reshape(*wanted.shape, -1)))
    ux, uy, vx, vy, ucos, usin, length, width = np.moveaxis(view.users, -1, 0)[..., None, None, :]
    time, own = _HORIZON_S[:, None], [side[..., None, None, None] for side in (view.length, view.width)]
    gap = to_frame(ux + (vx + speed[..., None]) * time - x, uy + vy * time - y, cos, sin)
    size = own[0] + _MARGIN_M[0] + _HEADWAY_S * speed[..., None], own[1] + _MARGIN_M[1]
    meets = boxes_overlap(*gap, *to_frame(ucos, usin, cos, sin), size, (length, width))
    follower = (ux < 0) & (ucos > 0.7) & (abs(uy) < 2)
    met = np.logical_or.accumulate((meets & (length > 0) & ~follower).any(axis=-1), axis=-1)
    danger = met.sum(axis=-1) + 0.01 * options * met[..., -1]  # if all meet someone: latest, then slowest
    return np.take_along_axis(options, danger.argmin(axis=-1)[..., None], axis=-1)[..., 0]
