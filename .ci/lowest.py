"""Prints pip constraints that hold each requirement in pyproject.toml to its lower bound."""

import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))
project = settings["project"]
groups = [settings["build-system"]["requires"], project["dependencies"], *project["optional-dependencies"].values()]
for requirements in groups:
    for requirement in requirements:
        name, _, bound = requirement.split(";")[0].partition(">=")
        if bound:
            print(f"{name.split('[')[0]}=={bound}")
