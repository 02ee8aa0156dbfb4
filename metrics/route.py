"""How far along its route the SDC is, and whether it has left it."""

from routegym import checks
from routegym.arrays import Array, elementwise, namespace, pick
from routegym.metrics.base import MetricResult, RouteMetric
from routegym.projection import MAX_DISTANCE_M
from routegym.search import Nearby
from routegym.span import PARKED_M
from routegym.state import Paths, SimulatorState

FULL_PROGRESS_VALUE = 1.0


class ProgressionMetric(RouteMetric):
    """The SDC's share of the way from its first logged position to its last, along the closest on-route path.

    It is never negative, and above 1 past the last position. If the SDC or its whole log is invalid, or no
    on-route path is valid, it is 0 and not valid.
    """

    FULL_PROGRESS_VALUE = FULL_PROGRESS_VALUE

    @staticmethod
    def share(arc: Array, start: Array, goal: Array) -> Array:
        """The metric, from the arc lengths at the SDC and at the two ends of its log."""
        xp = elementwise(arc)
        share = xp.maximum(arc - start, 0.0) / xp.maximum(goal - start, PARKED_M)
        return xp.where(goal - start < PARKED_M, FULL_PROGRESS_VALUE, share)

    def _measure(self, state: SimulatorState, paths: Paths) -> MetricResult:
        xp, logged = namespace(state.xy), state.log_valid
        path, found = Nearby.search(paths, state.xy).closest(on_route=True)
        first, last = logged.argmax(axis=-1), logged.shape[-1] - 1 - logged[..., ::-1].argmax(axis=-1)
        ends = [xp.stack([pick(state.log_xy[..., i], step) for i in (0, 1)], -1) for step in (first, last)]
        arc, start, goal = (path.locate(xy)[1] for xy in (state.xy, *ends))
        valid = state.valid & found & logged.any(axis=-1)
        return MetricResult(xp.where(valid, self.share(arc, start, goal), 0), valid)


class OffRouteMetric(RouteMetric):
    """The distance to the closest on-route path when the SDC is off route, and 0 when it is not.

    The SDC is off route when that distance exceeds `max_distance`, or exceeds the distance to the closest
    off-route path by more than `max_relative_distance`. An invalid SDC gives 0, not valid. With no valid
    on-route path, the value is the distance to the closest off-route path (0 if there is none), not valid.
    """

    MAX_DISTANCE_TO_ROUTE_PATH = MAX_DISTANCE_M
    MAX_RELATIVE_DISTANCE_TO_OFF_ROUTE_PATH = 2.0

    def __init__(self, max_distance: float | None = None, max_relative_distance: float | None = None):
        if max_distance is not None:
            self.MAX_DISTANCE_TO_ROUTE_PATH = checks.non_negative("max_distance", max_distance)
        if max_relative_distance is not None:
            relative = checks.non_negative("max_relative_distance", max_relative_distance)
            self.MAX_RELATIVE_DISTANCE_TO_OFF_ROUTE_PATH = relative

    @staticmethod
    def beyond(to_route: Array, to_off_route: Array, max_distance: Array, max_relative_distance: Array) -> Array:
        """The metric under any limits, from the distances to the closest on-route and off-route paths."""
        too_far = to_route > max_distance
        on_another = to_route - to_off_route > max_relative_distance
        return to_route * (too_far | on_another)

    def value(self, to_route: Array, to_off_route: Array) -> Array:
        """`beyond`, under this metric's limits."""
        limits = self.MAX_DISTANCE_TO_ROUTE_PATH, self.MAX_RELATIVE_DISTANCE_TO_OFF_ROUTE_PATH
        return self.beyond(to_route, to_off_route, *limits)

    def _measure(self, state: SimulatorState, paths: Paths) -> MetricResult:
        xp = namespace(state.xy)
        nearby = Nearby.search(paths, state.xy)
        (route, has_route), (other, has_other) = nearby.closest(True), nearby.closest(False)
        to_route, to_other = route.locate(state.xy)[0], other.locate(state.xy)[0]
        value = self.value(to_route, xp.where(has_other, to_other, xp.inf))
        value = xp.where(has_route, value, xp.where(has_other, to_other, 0))
        return MetricResult(xp.where(state.valid, value, 0), state.valid & has_route)
