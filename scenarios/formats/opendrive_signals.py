"""The speed limits and traffic lights along an OpenDRIVE road."""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.scenarios.formats.markup import attribute, speed

# Types in the standard's own catalogue. Its other lights are for pedestrians, cyclists and trams.
_VEHICLE_LIGHTS = {"1000001", "1000008", "1000009", "1000010", "1000011", "1000012", "1000020"}
_LIMIT_SIGNS = {"274": "km/h", "274.1": "km/h", "R2-1": "mph"}  # with the unit of one that names none
_END_OF_LIMIT_SIGNS = {"278", "274.2", "282"}


class Limits(NamedTuple):
    """Speed limits in m/s, each from its s until the next."""

    starts: list[float]
    values: list[float]

    @classmethod
    def of(cls, records: Iterable[tuple[float, float]]) -> "Limits":
        ordered = sorted(records, key=lambda record: record[0])
        return cls([start for start, _ in ordered], [value for _, value in ordered])

    @classmethod
    def of_road(cls, road: Element) -> "Limits":
        return cls.of((attribute(kind, "s", "0"), _limit(kind.find("speed"))) for kind in road.findall("type"))

    @classmethod
    def of_lane(cls, lane: Element, section_start: float) -> "Limits":
        return cls.of((section_start + attribute(each, "sOffset", "0"), _limit(each)) for each in lane.findall("speed"))

    @classmethod
    def of_signs(cls, road: Element, forward: bool) -> "Limits":
        """The signs that face one direction. Against the road's direction, their s is negated."""
        return cls.of(
            (attribute(sign, "s") * (1 if forward else -1), _posted(sign))
            for sign in road.findall("signals/signal")
            if sign.get("type") in {*_LIMIT_SIGNS, *_END_OF_LIMIT_SIGNS} and faces(sign, forward)
        )

    def at(self, s: float) -> float:
        index = bisect.bisect_right(self.starts, s)
        return self.values[index - 1] if index else np.nan


def _limit(record: Element | None) -> float:
    return np.nan if record is None else speed(record.get("max"), record.get("unit", "m/s"))


def _posted(sign: Element) -> float:
    unit = _LIMIT_SIGNS.get(sign.get("type", ""))
    return np.nan if unit is None else speed(sign.get("value"), sign.get("unit") or unit)


def faces(signal: Element, forward: bool) -> bool:
    """Whether a signal is for traffic along the road's direction, or for that against it."""
    return signal.get("orientation") != ("-" if forward else "+")


def names_lane(signal: Element, lane_id: int) -> bool:
    """Whether a signal's <validity> records, if it has any, include a lane."""
    spans = [sorted(attribute(each, end) for end in ("fromLane", "toLane")) for each in signal.findall("validity")]
    return not spans or any(low <= lane_id <= high for low, high in spans)


def vehicle_lights(roads: list[Element]) -> Iterator[tuple[Element, Element]]:
    """Each traffic light for cars, and each reference to one, after the road that it is on."""
    lights = {signal.get("id") for road in roads for signal in road.findall("signals/signal") if _is_light(signal)}
    for road in roads:
        for signal in road.findall("signals/*"):
            if _is_light(signal) or (signal.tag == "signalReference" and signal.get("id") in lights):
                yield road, signal


def _is_light(signal: Element) -> bool:
    return signal.get("dynamic") == "yes" and signal.get("type", "").replace(".", "") in _VEHICLE_LIGHTS
