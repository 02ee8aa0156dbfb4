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


def no_text(name: str, value: Any) -> None:
    """Raise if `value` is or holds a string, which as a flag would be true whatever it says."""
    array = np.asarray(value)
    if array.dtype.kind in "SUO" and any(isinstance(entry, str | bytes) for entry in array.flat):
        raise ValueError(f"{name} must be a flag or a number, not text: {value!r}")


def is_point(value: Any) -> bool:
    """Whether `value` is an object with an `x` and a `y`, as many simulators give."""
    return hasattr(value, "x") and hasattr(value, "y") and np.ndim(value.x) == 0


def coordinates(value: Any) -> np.ndarray:
    """A point or a sequence of them as a new float64 array."""
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError):
        if is_point(value):
            return np.array([value.x, value.y], np.float64)
        if isinstance(value, list | tuple | np.ndarray) and any(map(is_point, value)):
            return np.array([(p.x, p.y) if is_point(p) else p[:2] for p in value], np.float64)
        raise


def points(name: str, value: Any, edges: bool = False) -> np.ndarray:
    """A polyline as finite float64 (n, 2) points. A third coordinate is dropped; with `edges`, four columns stay."""
    try:
        array = coordinates(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a sequence of (x, y) points: {error}") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    if array.ndim != 2 or not 2 <= array.shape[1] <= 3 + edges:
        shapes = "(points, 2), (points, 3) or (points, 4)" if edges else "(points, 2) or (points, 3)"
        raise ValueError(f"{name} must have shape {shapes}, not {array.shape}")
    array = array if array.shape[1] == 4 else array[:, :2]
    if not np.isfinite(array).all():
        row = int(np.isfinite(array).all(axis=1).argmin())
        raise ValueError(f"{name} is not finite (NaN or infinity) at point {row}: {array[row].tolist()}")
    return array


def plain(text: str) -> str:
    """Text from a file, kept to one line and unable to steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
