import os
from pathlib import Path

import pytest

from routegym.scenarios import generate, load

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def _data(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"needs ../shared/data/{name}")
    return DATA / name


@pytest.fixture(scope="session")
def commonroad():
    return _data("commonroad")


@pytest.fixture(scope="session")
def av2():
    return _data("av2")


@pytest.fixture(scope="session")
def recorded(commonroad):
    return load(commonroad, ego="recorded")


@pytest.fixture(scope="session")
def generated():
    return generate(28, seed=5)


@pytest.fixture(scope="session")
def tracks():
    return _data("tracks")
