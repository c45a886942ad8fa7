"""SUMO networks, and through netconvert those of OpenStreetMap and OpenDRIVE."""

import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from xml.sax.saxutils import XMLGenerator

import numpy as np
from defusedxml import sax
from sumolib.net import NetReader

from envs.scenarios.formats.contents import Contents, MapLane, Unsuitable, as_points, light_cycle
from envs.sim.scenario import BROKEN_LINE, GREEN, RED, YELLOW
from framework.core.errors import UserError

_COLOURS = {"r": RED, "u": RED, "y": YELLOW, "Y": YELLOW}  # at any other, a car may go
_YELLOW_STEPS = 30
_CAR = "passenger"
# What SUMO's manual advises for each format.
_OPTIONS = {
    "osm": "--geometry.remove --ramps.guess --junctions.join --tls.guess-signals --tls.discard-simple "
    "--tls.join --keep-edges.by-vclass passenger --osm-files",
    "OpenDRIVE": "--opendrive-files",
}


def sumo_home() -> Path:
    """Return the folder of the eclipse-sumo package."""
    if not (spec := importlib.util.find_spec("sumo")) or not spec.origin:
        raise UserError(
            "SUMO's own towns, OpenStreetMap and OpenDRIVE need the package eclipse-sumo. Give a SUMO "
            "network, or in phasedrive's folder run: pip install '.[sumo]'"
        )
    return Path(spec.origin).parent


def convert(content: bytes, root_tag: str) -> bytes:
    """Return the SUMO network that netconvert makes of a map."""
    home = sumo_home()
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "map.xml").open("wb") as file:  # written anew, so that it refers to no other file
            sax.parseString(content, XMLGenerator(file, "utf-8"))
        options = f"{_OPTIONS[root_tag]} map.xml --output-file net.xml --xml-validation never --no-warnings"
        environ = os.environ | {"SUMO_HOME": str(home), "PROJ_DATA": str(home / "data/proj")}
        command = [str(home / "bin/netconvert"), *options.split()]
        done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().partition("\n")[0]
            raise Unsuitable(f"was refused by netconvert ({cause}). Export it again, with its roads.")
        return Path(folder, "net.xml").read_bytes()


def read_sumo(content: bytes) -> Contents:
    """Keep the lanes that are open to cars. Each connection between two becomes a lane of its own."""
    reader = NetReader(withInternal=True, withLatestPrograms=True, withFoes=False)
    sax.parseString(content, reader)
    net, contents = reader.getNet(), Contents()
    edges = [each for each in net.getEdges() if not each.getFunction()]
    lanes = [lane for edge in edges for lane in edge.getLanes() if lane.allows(_CAR)]
    for lane in lanes:
        contents.lanes[lane.getID()] = MapLane(as_points(lane.getShape()), lane.getWidth(), lane.getSpeed())
    for lane in lanes:
        own, edge = contents.lanes[lane.getID()], lane.getEdge()
        beside = [
            it for it in edge.getLanes() if abs(it.getIndex() - lane.getIndex()) == 1 and it.allows(_CAR)
        ]
        own.beside = [each.getID() for each in beside]
        is_two_way = any(each.getToNode() is edge.getFromNode() for each in edge.getToNode().getOutgoing())
        if len(own.points) > 1 and (is_two_way or any(it.getIndex() > lane.getIndex() for it in beside)):
            left = np.exp(1j * np.angle(np.gradient(own.points))) * 0.5j * own.width_m
            contents.markings.append((own.points + left, BROKEN_LINE))
        for connection in lane.getOutgoing():
            # SUMO's U-turns pivot on the spot, as no car can.
            if connection.getToLane().getID() in contents.lanes and connection.getDirection() not in "tT":
                _connect(net, connection, contents)
    junctions = dict.fromkeys(lane.getEdge().getToNode() for lane in lanes)
    contents.areas = [as_points(each.getShape()) for each in junctions if each.getShape3D()]
    return contents


def _connect(net: Any, connection: Any, contents: Contents) -> None:
    names = connection.getFromLane().getID(), connection.getToLane().getID()
    before, after = (contents.lanes[each] for each in names)
    parts, via, seen = [before.points[-1:]], connection.getViaLaneID(), set()
    while via and via not in seen:  # a turn that yields has two parts
        seen.add(via)
        parts.append(as_points((inner := net.getLane(via)).getShape()))
        via = next((each.getViaLaneID() for each in inner.getOutgoing()), None)
    lights = _lights(net, connection)
    if not lights or GREEN in lights:
        points = np.concatenate([*parts, after.points[:1]])
        contents.lanes[names] = MapLane(points, after.width_m, after.speed_limit, [names[1]], lights=lights)
        before.successors.append(names)


def _lights(net: Any, connection: Any) -> bytes:
    """An actuated light runs its phases' nominal times. A level crossing has no program."""
    programs = net.getTLS(connection.getTLSID()).getPrograms() if connection.getTLSID() else {}
    if not programs or not (program := list(programs.values())[-1]).getPhases():
        return b""
    link = connection.getTLLinkIndex()
    phases = [(_COLOURS.get(each.state[link], GREEN), each.duration) for each in program.getPhases()]
    colours = np.frombuffer(light_cycle(phases, program.getOffset()), np.int8).copy()
    for last_green in np.flatnonzero((colours == GREEN) & (np.roll(colours, -1) == RED)):
        steps = (last_green - np.arange(_YELLOW_STEPS)) % len(colours)  # or no car could stop in time
        colours[steps] = np.maximum(colours[steps], YELLOW)
    return colours.tobytes()
