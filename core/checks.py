"""Checks on what users pass in, and on what their machine has."""

import importlib
import numbers
import os
from typing import Any

import numpy as np


def extra(module: str, name: str) -> Any:
    """Import `module`, which comes with the extra `name`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs routegym's '{name}' extra ({error}): run pip install \".[{name}]\" in its checkout"
        ) from error


def cores() -> int:
    """How many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def whole_number(name: str, value: Any, minimum: int = 0) -> int:
    """`value` as an int, or a `ValueError` that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    """`value` as a float, or a `ValueError` that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)


def points(name: str, value: Any) -> np.ndarray:
    """A polyline as finite float64 (n, 2) points. A third coordinate is dropped."""
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a sequence of (x, y) points: {error}") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        raise ValueError(f"{name} must have shape (points, 2) or (points, 3), not {array.shape}")
    array = array[:, :2]
    if not np.isfinite(array).all():
        row = int(np.isfinite(array).all(axis=1).argmin())
        raise ValueError(f"{name} is not finite (NaN or infinity) at point {row}: {array[row].tolist()}")
    return array
