"""Driving scenarios: generated, read from CommonRoad, Argoverse 2 or Waymo files, or kept in packs."""

from routegym.scenarios.generator import generate
from routegym.scenarios.loading import load
from routegym.scenarios.packing import PackReport, write_pack
from routegym.scenarios.scenario import Scenario, Skipped
from routegym.scenarios.sets import ScenarioSet

__all__ = ["PackReport", "Scenario", "ScenarioSet", "Skipped", "generate", "load", "write_pack"]
