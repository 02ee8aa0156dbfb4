"""Driving scenarios and maps: generated, read from files, made in code, or kept in packs."""

from routegym.scenarios.generator import generate
from routegym.scenarios.lanes import Lane
from routegym.scenarios.loading import load
from routegym.scenarios.made import build
from routegym.scenarios.maps import Map, load_map
from routegym.scenarios.packing import PackReport, write_pack
from routegym.scenarios.places import Footprint, footprint, unseen
from routegym.scenarios.recording import Recording, Task, Track
from routegym.scenarios.scenario import Kind, Scenario, Skipped
from routegym.scenarios.sets import ScenarioSet

__all__ = [
    "Footprint",
    "Kind",
    "Lane",
    "Map",
    "PackReport",
    "Recording",
    "Scenario",
    "ScenarioSet",
    "Skipped",
    "Task",
    "Track",
    "build",
    "footprint",
    "generate",
    "load",
    "load_map",
    "unseen",
    "write_pack",
]
