"""Checking where results may be written."""

import os
from pathlib import Path

_FIRST_BYTES = {".gif": b"GIF8", ".png": b"\x89PNG", ".npz": b"PK"}


def picture_path(out: str | os.PathLike[str]) -> Path:
    """`out`, if a picture can be written there."""
    return _writable(out, "a picture's name", (".gif", ".png"))


def trajectories_path(out: str | os.PathLike[str]) -> Path:
    """`out`, if trajectories can be written there."""
    return _writable(out, "the name of a file of trajectories", (".npz",))


def _writable(out: str | os.PathLike[str], what: str, suffixes: tuple[str, ...]) -> Path:
    """A file is replaced only by one of its own format, so that no scenario file or pack is, whatever its name."""
    path = Path(out).expanduser()
    suffix = path.suffix.lower()
    if suffix not in suffixes:
        raise ValueError(f"{out}: {what} must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{out}: its folder does not exist")
    if path.is_dir():
        raise IsADirectoryError(f"{out}: is a folder")
    if path.is_file():
        with path.open("rb") as file:
            if not _FIRST_BYTES[suffix].startswith(file.read(len(_FIRST_BYTES[suffix]))):
                raise FileExistsError(f"{out}: exists and is not a {suffix} file, so it is not overwritten")
    return path


def made_folder(name: str, out: str | os.PathLike[str]) -> Path:
    """The folder that the argument `name` gives, which is made if need be."""
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise ValueError(f"{name} must be the path of a folder, not {out!r}")
    path = Path(out).expanduser()
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(f"{out}: is a file, and {name} needs a folder")
    path.mkdir(parents=True, exist_ok=True)
    return path
