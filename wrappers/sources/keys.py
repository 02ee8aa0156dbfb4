"""Noticing a key of `info` that is misspelt, and so would never be true."""

import difflib
from typing import Any

import gymnasium as gym

_MISSPELT = 0.85  # how alike two keys are that differ by about one letter


class InfoKeys:
    """The keys that a source reads. Some envs set a key only while it is true, so absence alone is no error."""

    def __init__(self, keys: dict[str, str]):
        self.unseen = keys  # by the argument that names each
        self._compared: set[Any] = set()
        self._warned = False

    def check(self, info: dict[str, Any]) -> None:
        """Raise if a step's `info` has a key that is nearly one not yet seen. Warn once if it has nothing like it."""
        if self._warned and info.keys() <= self._compared:
            return
        self.unseen = {name: key for name, key in self.unseen.items() if key not in info}
        known = [key for key in info if isinstance(key, str)]
        for name, key in self.unseen.items():
            absent = f"{name}={key!r} is not a key of the step's info, which has {known}"
            if alike := difflib.get_close_matches(key, known, n=1, cutoff=_MISSPELT):
                raise ValueError(f"{absent}: did you mean {alike[0]!r}?")
            if not self._warned:
                gym.logger.warn("%s: it counts as false until the env sets it", absent)
        self._compared.update(info)
        self._warned = True
