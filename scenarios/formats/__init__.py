"""The readers of other people's files. Each gives `Recording`s, and is imported on use."""

import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from routegym.scenarios.formats import markup
from routegym.scenarios.recording import Recording, check_size
from routegym.scenarios.scenario import Skipped, Unusable

KINDS = (
    "CommonRoad .xml, Argoverse scenario_*.parquet, Waymo .tfrecord-N-of-M, OpenDRIVE .xodr, SUMO .net.xml, "
    "Lanelet2 .osm"
)
_XML_NAME = r"\.(xml|xodr|osm)(\.gz)?$|\.xodrz$"
_BY_ROOT = {"commonRoad": "commonroad", "OpenDRIVE": "opendrive", "net": "sumo", "osm": "lanelet2"}
_BY_NAME = {r"\.pb$": "commonroad", r"\.parquet$": "argoverse", r"\.tfrecords?(-\d+-of-\d+)?$": "waymo"}
# The roots of files that are kept beside maps: CARLA's and SUMO's routes, SUMO's other files, and OpenSCENARIO.
_COMPANIONS = r"routes|additional|\w*[cC]onfiguration|nodes|edges|connections|types|tlLogics|viewsettings|OpenSCENARIO"


def reader_name(file: Path) -> str:
    """The module of this package that reads a file. XML is told by its root element, and the rest by name."""
    if name := _named_reader(file):
        return name
    if not re.search(_XML_NAME, file.name.lower()):
        raise Unusable(f"not a known kind of scenario file or map ({KINDS})")
    check_size(file)
    if (tag := markup.root_tag(file)) not in _BY_ROOT:
        raise Unusable(f"not a CommonRoad scenario or an OpenDRIVE, SUMO or Lanelet2 map: the root element is <{tag}>")
    return _BY_ROOT[tag]


def read(file: Path, **options: Any) -> Iterator[Recording | Skipped]:
    """What the file's own reader gives, with its `options`. Raises `Unusable` if nothing at all can be read."""
    try:
        yield from importlib.import_module(f"{__name__}.{reader_name(file)}").read(file, **options)
    except OSError as error:
        raise Unusable(f"cannot be read: {error.strerror or error}") from None


def is_source(file: Path) -> bool:
    """Whether a file in a folder counts as a scenario file or a map. A broken one does, so that it is reported."""
    if not re.search(_XML_NAME, file.name.lower()):
        return _named_reader(file) is not None
    try:
        return not file.is_file() or not re.fullmatch(_COMPANIONS, markup.root_tag(file))
    except (Unusable, OSError):
        return True


def map_name(file: Path) -> str:
    """The name of the town in a map file: the file's own, without its endings."""
    return re.sub(rf"(\.net)?({_XML_NAME})", "", file.name, flags=re.IGNORECASE)


def _named_reader(file: Path) -> str | None:
    return next((reader for pattern, reader in _BY_NAME.items() if re.search(pattern, file.name.lower())), None)
