"""A road map, from any file that holds one."""

from routegym.scenarios.recording import Recording
from routegym.scenarios.scenes import scene_of


class Map:
    """Lanes and their lights, in the file's own coordinates."""

    def __init__(self, recording: Recording):
        self.recording = recording._replace(tracks=(), tasks=())
        self.name, self.lanes, self.lights = recording.name, recording.lanes, recording.lights
        self.scene, self.graph, _ = scene_of(self.recording)
