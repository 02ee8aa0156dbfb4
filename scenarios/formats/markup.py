"""Reading XML files safely, and the numbers in them."""

import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import defusedxml
import defusedxml.ElementTree
import numpy as np

from routegym.scenarios.lanes import MPH_M_S
from routegym.scenarios.recording import MAX_BYTES, check_size
from routegym.scenarios.scenario import Unusable

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 1_000_000  # the root element begins within these, after any comments
_LARGEST = 1e30  # the square of a cubic of such numbers does not overflow
_M_S = {"m/s": 1.0, "mps": 1.0, "km/h": 1 / 3.6, "kmh": 1 / 3.6, "kph": 1 / 3.6, "mph": MPH_M_S}


def parse(path: Path, root_tag: str, kind: str) -> Element:
    """The root of a file, gzipped or not, with no namespace in its tags. `kind` is what an error calls such a file."""
    check_size(path)
    with _refusals():
        text = _content(path, MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise Unusable(f"the file unpacks to over the limit of {MAX_BYTES // 10**6} MB")
        root = defusedxml.ElementTree.fromstring(text)
    if _local(root.tag) != root_tag:
        raise Unusable(f"not {kind}: the root element is <{root.tag}>")
    if root.tag != root_tag:
        for element in root.iter():
            element.tag = _local(element.tag)
    return root


def root_tag(path: Path) -> str:
    """The tag of a file's root element, from the file's beginning alone."""
    with _refusals():
        _, root = next(defusedxml.ElementTree.iterparse(io.BytesIO(_content(path, _HEAD_BYTES)), events=["start"]))
    return _local(root.tag)


def _content(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        return (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file).read(limit)


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Unusable:
        raise
    except defusedxml.DefusedXmlException:
        raise Unusable("the XML declares entities, which are refused") from None
    except (ParseError, LookupError, ValueError) as error:
        raise Unusable(f"not well-formed XML, or cut off: {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Unusable(f"corrupt gzip, or cut off: {error}") from None


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def number(text: str | None, what: str) -> float:
    """`text` as a finite number."""
    try:
        value = float(text or "")
    except ValueError:
        value = np.nan
    if not abs(value) < np.inf:
        raise Unusable(f"{what} is missing" if text is None else f"{what} is not a finite number: {text[:40]!r}")
    return value


def quantity(text: str | None, what: str) -> float:
    """`text` as a number that is small enough for geometry to be done with it."""
    if abs(value := number(text, what)) > _LARGEST:
        raise Unusable(f"{what} is out of range: {value:g}")
    return value


def attribute(element: Element, name: str, default: str | None = None) -> float:
    """The number in an attribute."""
    return quantity(element.get(name, default), f"{name} of a <{element.tag}>")


def child(element: Element, tag: str) -> Element:
    """The first child of a tag, which has to be there."""
    found = element.find(tag)
    if found is None:
        raise Unusable(f"<{element.tag}> {element.get('id', '')} has no <{tag}>".replace("  ", " "))
    return found


def speed(text: str | None, unit: str) -> float:
    """A speed limit in m/s, from a number that is in `unit` unless it names its own; NaN if `text` sets none."""
    found = re.fullmatch(r"\+?(\d+\.?\d*(?:e[+-]?\d+)?)\s*([a-z/]*)", (text or "").strip().lower()[:40])
    value = float(found[1]) * _M_S.get(found[2] or unit, np.nan) if found else np.nan
    return value if 0 < value < np.inf else np.nan
