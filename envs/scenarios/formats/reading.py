"""Tells a file's format by its content, and reads it."""

import gzip
import io
from pathlib import Path
from xml.sax import SAXParseException

import defusedxml
from defusedxml import ElementTree

from envs.scenarios.formats.commonroad import read_commonroad
from envs.scenarios.formats.contents import Contents, Unsuitable
from envs.scenarios.formats.scenarionet import read_scenarionet
from envs.scenarios.formats.sumo import convert, read_sumo
from envs.scenarios.formats.unpickling import unpickle

MAX_BYTES = 500_000_000
_GZIP_MAGIC, _PICKLE_MAGIC = b"\x1f\x8b", b"\x80"
_FORMATS = "Give a SUMO network, or a file of OpenStreetMap, OpenDRIVE, CommonRoad or ScenarioNet."


def read_contents(path: Path) -> Contents:
    content = read_bytes(path)
    if content.startswith(_PICKLE_MAGIC):
        return read_scenarionet(unpickle(content))
    try:
        root = _root_tag(content)
        if root == "commonRoad":
            return read_commonroad(ElementTree.fromstring(content))
        if root in ("net", "osm", "OpenDRIVE"):
            return read_sumo(content if root == "net" else convert(content, root))
    except SAXParseException as error:
        raise ValueError(f"{error.getMessage()} in line {error.getLineNumber()}") from None
    except defusedxml.DefusedXmlException:
        raise Unsuitable("declares XML entities, which are never resolved. Remove its DOCTYPE.") from None
    raise Unsuitable(f"holds <{root}>, which is no map. {_FORMATS}")


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size <= MAX_BYTES:
        content = path.read_bytes()
        if content.startswith(_GZIP_MAGIC):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return content
    raise Unsuitable(f"holds over {MAX_BYTES / 1e6:g} MB. Export a smaller area, or split it.")


def _root_tag(content: bytes) -> str:
    try:
        _, root = next(ElementTree.iterparse(io.BytesIO(content), ["start"]))
    except ElementTree.ParseError as error:
        raise Unsuitable(f"is neither XML ({error}) nor a pickle. {_FORMATS}") from None
    return root.tag.rpartition("}")[2]
