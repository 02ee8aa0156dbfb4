"""Driving scenarios and maps: generated, read from files, made in code, or kept in packs."""

from routegym.scenarios.generator import generate
from routegym.scenarios.lanes import Lane
from routegym.scenarios.loading import load
from routegym.scenarios.made import build
from routegym.scenarios.maps import Map, load_map
from routegym.scenarios.packing import PackReport, write_pack
from routegym.scenarios.places import Footprint, footprint, unseen
from routegym.scenarios.recording import Light, Recording, Task, Track
from routegym.scenarios.scenario import Kind, Scenario, Signal, Skipped, StopLines
from routegym.scenarios.sets import ScenarioSet

__all__ = [
    "Footprint",
    "Kind",
    "Lane",
    "Light",
    "Map",
    "PackReport",
    "Recording",
    "Scenario",
    "ScenarioSet",
    "Signal",
    "Skipped",
    "StopLines",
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
