"""Small map files, and driving on a route, for the tests of maps."""

import numpy as np
from helpers import along

from routegym import reward
from routegym.reward import Outcome


def drive(route, track, step=1.0):
    """The outcome of driving a track, which goes on for 2 m past its end, and the metres driven until then."""
    track = along(track, step)
    heading = track[-1] - track[max(len(track) - 3, 0)]
    track = np.concatenate([track, track[-1:] + 2 * heading / np.linalg.norm(heading)])
    memory = reward.init(route, track[0])
    for count, xy in enumerate(track[1:], 1):
        memory, result = reward.step(route, memory, xy)
        if result.terminated:
            return Outcome(int(result.outcome)), count * step
    return Outcome.RUNNING, count * step


def reaches_goal(route, track, step=1.0):
    """Whether a track ends the episode with `GOAL`, and does so at its own end."""
    outcome, driven = drive(route, track, step)
    return outcome == Outcome.GOAL and driven > np.linalg.norm(np.diff(track, axis=0), axis=1).sum() - 3 - step
