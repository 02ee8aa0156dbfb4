"""What metrics have in common."""

import abc
import math
from typing import Any, NamedTuple, cast

import numpy as np

from routegym.arrays import Array, namespace
from routegym.state import Paths, SimulatorState

_NUMPY_CHUNK = 1 << 17  # points searched at once, of about one path in 16 for each state: temporaries stay in cache


class MetricResult(NamedTuple):
    """A metric's value and whether it means anything, both of the state's batch shape."""

    value: Array
    valid: Array


class AbstractMetric(abc.ABC):
    """A pure function of one `SimulatorState`."""

    @abc.abstractmethod
    def compute(self, simulator_state: Any) -> MetricResult:
        """The metric for each element of the state's batch."""


class RouteMetric(AbstractMetric):
    """A metric of the SDC against `sdc_paths`."""

    def compute(self, simulator_state: Any) -> MetricResult:
        """The metric of a `SimulatorState`, or of a state that `SimulatorState.from_logged` reads."""
        state = simulator_state
        if not isinstance(state, SimulatorState):
            state = SimulatorState.from_logged(state)
        if state.sdc_paths is None:
            raise ValueError(f"{type(self).__name__} needs simulator_state.sdc_paths, which is None")
        xp = namespace(state.xy, state.valid, state.log_xy, state.log_valid, *state.sdc_paths)
        shape = state.shape
        paths, points = state.sdc_paths.x.shape[-2:]
        if xp is np and math.prod(shape) > max(1, _NUMPY_CHUNK // (points * (1 + paths // 16))):
            return self._compute_in_halves(state)
        state = state.map_fields(lambda array, _: xp.asarray(array))
        # Whatever an invalid position holds must reach neither a value nor a gradient.
        known, logged = state.valid & xp.isfinite(state.xy).all(-1), state.log_valid & xp.isfinite(state.log_xy).all(-1)
        xy = xp.broadcast_to(xp.where(known[..., None], state.xy, 0), (*shape, 2))
        state = state._replace(
            xy=xy, valid=known, log_xy=xp.where(logged[..., None], state.log_xy, 0), log_valid=logged
        )
        value, valid = self._measure(state, cast(Paths, state.sdc_paths))
        return MetricResult(value[()], valid[()])

    def _compute_in_halves(self, state: SimulatorState) -> MetricResult:
        axis = int(np.argmax(state.shape)) - len(state.shape)

        def half(array: Array, axes: int, which: int) -> Array:
            shared = np.ndim(array) < axes - axis or array.shape[axis - axes] == 1
            return array if shared else np.array_split(array, 2, axis - axes)[which]

        first = self.compute(state.map_fields(lambda array, axes: half(array, axes, 0)))
        second = self.compute(state.map_fields(lambda array, axes: half(array, axes, 1)))
        return MetricResult(*(np.concat(pair, axis) for pair in zip(first, second, strict=True)))

    @abc.abstractmethod
    def _measure(self, state: SimulatorState, paths: Paths) -> MetricResult: ...
