"""The keyword arguments of the simulator and its fronts, as types that a checker can hold a program to."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from routegym.envs.parts import Dynamics, Observe, Parts, Term, TrafficMode
from routegym.reward import RewardConfig, RewardSettings
from routegym.scenarios import Scenario

Scenarios: TypeAlias = Sequence[Scenario] | Scenario | str | os.PathLike[str] | None
"""A scenario set, a path for `load`, or `None` for the default generated scenarios."""


class PartSettings(TypedDict, total=False):
    traffic: TrafficMode
    observe: Observe | None
    terms: Mapping[str, Term] | None
    dynamics: Dynamics | None
    rules: bool


class SimulatorSettings(PartSettings, RewardSettings, total=False):
    pass


class BatchSettings(PartSettings, total=False):
    pool_size: int | None
    pool_episodes: int


class RouteBatchSettings(BatchSettings, RewardSettings, total=False):
    pass


class EnvSettings(BatchSettings, total=False):
    max_episode_steps: int | None


class RouteEnvSettings(EnvSettings, RewardSettings, total=False):
    pass


def check_names(settings: Mapping[str, Any], known: Any) -> None:
    """Raise if a keyword is not one of the `TypedDict` `known`."""
    for name in settings:
        if name in known.__annotations__:
            continue
        if name == "ego":
            advice = "it is an argument of load, so pass scenarios=routegym.scenarios.load(path, ego=...)"
        elif name in RewardConfig._fields:
            advice = "Drive-v0 has no route reward, and RouteDrive-v0 takes its settings"
        else:
            advice = f"the settings are {', '.join(known.__annotations__)}"
        # In Python's own words: libraries such as TorchRL look for them, and try again without that keyword.
        raise TypeError(f"__init__() got an unexpected keyword argument {name!r}: {advice}")


def parts_of(settings: Mapping[str, Any]) -> Parts:
    return Parts.checked(**{name: value for name, value in settings.items() if name in PartSettings.__annotations__})


def config_of(settings: Mapping[str, Any]) -> RewardConfig:
    own = {name: value for name, value in settings.items() if name in RewardConfig._fields}
    return RewardConfig.from_settings(own).full_sized()
