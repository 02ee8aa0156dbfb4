"""How made-up drives obey traffic lights, and how much time lights can cost a driver who is late."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from routegym.scenarios.motion import Drive
from routegym.scenarios.recording import Light

BUMPER_M = 2.6  # from the centre of the longest made-up car to its front
_SHORT_OF_THE_LINE_M = 1.5  # where a car stands at red
_REACTION_S = 0.7  # to green
_MOVING_OFF_S = 2.0  # from standing at red to being over the line
_BEFORE_RED_S = 2.0  # by when a car has crossed: early in the yellow, where it is too late to stop in comfort
_LONGEST_YELLOW_S = 4.0  # for all of which a careful driver may stop
_RESTART_S = 5.0  # lost in moving off behind a short queue


class Stop(NamedTuple):
    """A light's stop line, on a line that it binds."""

    arc: float
    light: Light


class Place(NamedTuple):
    """Where a car is in a platoon: it does what the last car does, so much earlier and so much farther on."""

    seconds: float = 0.0
    metres: float = 0.0


def clear_from(light: Light, time: float, seconds: float) -> float:
    """The earliest time from `time` on after which a light shows no red for `seconds`; infinity if there is none."""
    period = sum(duration for duration, _ in light.cycle)
    if not any(duration > 0 and colour == "red" for duration, colour in light.cycle):
        return time
    begin = light.offset if period == math.inf else time - (time - light.offset) % period
    for duration, colour in [*light.cycle] * 3:  # a gap that begins in the next cycle may end in the one after
        if begin >= time + seconds:
            return time
        begin += duration
        if colour == "red" and duration > 0:
            time = max(time, begin)
    return math.inf


def lets_nobody_pass(light: Light) -> bool:
    """Whether a light stays red, or leaves it too briefly for a car that waits at it to get over the line."""
    last_change = light.offset + sum(seconds for seconds, _ in light.cycle if seconds < math.inf)
    return clear_from(light, last_change, _REACTION_S + _MOVING_OFF_S + _BEFORE_RED_S) == math.inf


def obeying(drive: Drive, stops: Sequence[Stop], departs: float, head: Place) -> Drive | None:
    """`drive`, waiting at every light that a platoon would not get past before red; `None` if it cannot.

    The drive is that of the platoon's last car, and starts when the lights' clock reads `departs`.
    """
    for _ in range(2 * len(stops) + 2):  # braking for one light can bring it too late to the light before
        for stop in stops:
            line = stop.arc - BUMPER_M
            first = departs + drive.time_at(line - head.metres) - head.seconds - _REACTION_S
            last = departs + drive.time_at(stop.arc)
            green = clear_from(stop.light, first, last + _BEFORE_RED_S - first)
            if green > first:
                break
        else:
            return drive
        stand = line - head.metres - _SHORT_OF_THE_LINE_M
        if green == math.inf or stand < 2:
            return None
        drive = drive.held(stand, green + _REACTION_S + head.seconds - departs)
    return None


def waiting(stops: Sequence[Stop], reaches: Callable[[float], float]) -> float:
    """The seconds that lights cost a driver who, but for them, `reaches` each arc length at a time of their clock.

    A driver who is earlier anywhere gets past the last light no later.
    """
    lost = 0.0
    for stop in stops:
        arrival = reaches(stop.arc) + lost
        lately = arrival - _RESTART_S
        if clear_from(stop.light, lately, _RESTART_S + _LONGEST_YELLOW_S) > lately:
            green = clear_from(stop.light, arrival, _LONGEST_YELLOW_S)
            lost += green - arrival + _RESTART_S if green < math.inf else 0
    return lost
