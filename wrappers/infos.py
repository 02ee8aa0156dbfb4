"""Merging Gymnasium's info dicts, single and batched."""

from typing import Any

import numpy as np


class TermsArray(np.ndarray):
    """Reward terms (..., terms) that are read by name, like a dict.

    In `SAME_STEP` mode TorchRL makes a tensor of each entry of the info, and fails on a real dict.
    """

    _names: tuple[str, ...]

    @classmethod
    def of(cls, terms: np.ndarray, names: tuple[str, ...]) -> "TermsArray":
        array = terms.view(cls)
        array._names = names
        return array

    def __array_finalize__(self, source: Any) -> None:
        self._names = getattr(source, "_names", ())

    def __reduce__(self) -> tuple[Any, ...]:
        return TermsArray.of, (np.asarray(self), self._names)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            return super().__getitem__(index)
        return dict(self.items())[index]

    def keys(self) -> tuple[str, ...]:
        return self._names

    def values(self) -> list[np.ndarray]:
        return list(np.moveaxis(np.asarray(self), -1, 0))

    def items(self) -> list[tuple[str, np.ndarray]]:
        return list(zip(self.keys(), self.values(), strict=True))


def with_reward_info(env_info: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """An env's info with the reward's entries. Those that they displace move to `env_<key>`."""
    info = {**env_info, **added}
    for key in env_info.keys() & added.keys():
        info["_env" + key if key[0] == "_" else "env_" + key] = env_info[key]
    return info


def with_masks(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Batched info with the `_key` beside each key by which Gymnasium says which sub-envs it holds for."""
    masked = {}
    for key, value in info.items():
        masked[key] = with_masks(value, mask) if isinstance(value, dict) else value
        masked["_" + key] = mask.copy()
    return masked


def overlay(info: dict[str, Any], top: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Batched `info`, with the sub-envs in `mask` taken from `top`."""
    merged: dict[str, Any] = {}
    for key in {**info, **top}:
        below: Any = info.get(key)
        above: Any = top.get(key)
        if isinstance(below, dict) or isinstance(above, dict):
            merged[key] = overlay(below or {}, above or {}, mask)
        elif np.shape(sample := above if below is None else below)[:1] == mask.shape:
            below, above = (np.zeros_like(sample) if side is None else side for side in (below, above))
            merged[key] = np.where(mask.reshape(-1, *[1] * (np.ndim(sample) - 1)), above, below)
        else:
            merged[key] = sample
    return merged
