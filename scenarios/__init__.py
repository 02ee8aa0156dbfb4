"""Driving scenarios: generated, read from CommonRoad, Argoverse 2 or Waymo files, or kept in packs; and maps."""

from routegym.scenarios.generator import generate
from routegym.scenarios.loading import load
from routegym.scenarios.maps import Map, load_map
from routegym.scenarios.packing import PackReport, write_pack
from routegym.scenarios.scenario import Scenario, Skipped
from routegym.scenarios.sets import ScenarioSet

__all__ = ["Map", "PackReport", "Scenario", "ScenarioSet", "Skipped", "generate", "load", "load_map", "write_pack"]
