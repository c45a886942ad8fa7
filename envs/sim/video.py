"""The scene of a video: a world from above, in colour and with north up."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from envs.sim.building import lane_points
from envs.sim.observations import ObjectsObservation, Observer
from envs.sim.scenario import BROKEN_LINE, PATCH_M, SOLID_LINE, STRIPE_M, STRIPE_PERIOD_M, Records, Scenario
from envs.sim.state import CAR, CRASH, DRIVING, OFF_ROAD, SUCCESS, TIMEOUT, State

Colour = tuple[int, int, int]

_SIDE_PIXELS, _RANGE_M = 480, 40.0
_FINENESS = 2  # it is drawn so many times as large and then shrunk, which smooths its edges
_GROUND, _ROAD, _ROUTE, _LINE = (34, 48, 38), (70, 70, 74), (92, 100, 122), (215, 215, 215)
_TRAFFIC, _EGO, _CRASHED, _WINDSCREEN = (100, 200, 255), (50, 200, 0), (255, 100, 100), (30, 30, 30)
_OBSTACLE, _MIN_SIDE_M = (255, 140, 0), 0.7  # a cone at its true size would be a speck
_FATES = {DRIVING: _EGO, SUCCESS: _EGO, CRASH: _CRASHED, OFF_ROAD: (230, 110, 255), TIMEOUT: (170, 170, 170)}
_OVERVIEW_PIXELS, _BORDER_M = 720, 4.0
_LIGHTS = (0, 230, 190), (255, 220, 0), (255, 30, 30)  # green, yellow and red
_STOP_LINE = np.array([0, 0, 1.2, 1.2]) + 0.4j * np.array([-1, 1, 1, -1])  # in metres + i·lane widths
_SKETCH = {"lines": (170, 120, 90), "route": (130, 255, 130), "cars": (255, 200, 60)}
# In units of a car's length and width, with its nose at +0.5.
_BODY = np.array([0.5 + 0.5j, 0.5 - 0.5j, -0.5 - 0.5j, -0.5 + 0.5j])
_GLASS = np.array([0.28 + 0.4j, 0.28 - 0.4j, 0.12 - 0.4j, 0.12 + 0.4j])


def draw_observed(observers: Sequence[Observer], state: State, row: int) -> np.ndarray:
    """Return an RGB frame round a row's agent. If it sees objects alone, those are sketched over that."""
    number, place = divmod(row, state.seats.shape[1])
    world, seat = state.worlds[number], state.seats[number, place]
    scenario, agents = state.atlas.scenario(world["scenario"]), state.agents[number, : world["num_slots"]]
    ego = agents[seat["agent"]]
    canvas = Canvas(ego["position"], _RANGE_M)
    route = scenario.legs[seat["first_leg"] : scenario.legs[seat["first_leg"]]["last_leg"] + 1]["road"]
    canvas.draw_roads(scenario, route)
    canvas.draw_lights(scenario, world["num_steps"])
    has_crashed = seat["crashed_vehicle"] or seat["crashed_object"]
    canvas.draw_agents(agents, {seat["agent"]: _CRASHED if has_crashed else _EGO})
    if isinstance(objects := observers[0], ObjectsObservation) and not observers[1:]:
        for key, polylines in objects.sketch(state, row).items():
            for each in polylines:
                canvas.draw_line(ego["position"] + ego["direction"] * each, _SKETCH[key])
    return canvas.pixels()


def draw_round(
    scenario: Scenario, agents: Records, fates: Mapping[int, int], step: int, slot: int
) -> np.ndarray:
    """Do as `Overview.draw`, but round one agent, whose route is a single road."""
    canvas = Canvas(agents["position"][slot], _RANGE_M)
    canvas.draw_roads(scenario, scenario.legs["road"][agents["leg"][[slot]]])
    canvas.draw_lights(scenario, step)
    canvas.draw_agents(agents, {each: _FATES[outcome] for each, outcome in fates.items()})
    return canvas.pixels()


class Overview:
    """Draws a whole map, and on it the agents of each frame."""

    def __init__(self, scenario: Scenario) -> None:
        points = np.concatenate([scenario.segments["start"], scenario.segments["end"]])
        low, high = (complex(end(points.real), end(points.imag)) for end in (np.min, np.max))
        size_m = high - low + 2 * _BORDER_M * (1 + 1j)
        side_m = max(size_m.real, size_m.imag)
        self._scenario, self._map = scenario, Canvas((low + high) / 2, side_m / 2, _OVERVIEW_PIXELS)
        self._map.draw_roads(scenario, np.zeros(0))
        spare = (round(_OVERVIEW_PIXELS * (1 - each / side_m) / 2) for each in (size_m.imag, size_m.real))
        self._crop = tuple(slice(each, _OVERVIEW_PIXELS - each) for each in spare)

    def draw(self, agents: Records, fates: Mapping[int, int], step: int = 0) -> np.ndarray:
        """`fates` has the outcome of each slot that is not plain traffic, which may be `DRIVING`."""
        canvas = self._map.copy()
        canvas.draw_lights(self._scenario, step)
        canvas.draw_agents(agents, {slot: _FATES[outcome] for slot, outcome in fates.items()})
        return canvas.pixels()[self._crop]


class Canvas:
    """A square picture that reaches `range_m` from its centre to each side."""

    def __init__(self, centre: complex, range_m: float, side_pixels: int = _SIDE_PIXELS) -> None:
        self._centre, self._range_m = centre, range_m
        self._image = Image.new("RGB", (side_pixels * _FINENESS,) * 2, _GROUND)
        self._pen = ImageDraw.Draw(self._image)

    def copy(self) -> "Canvas":
        other = copy.copy(self)
        other._image = self._image.copy()
        other._pen = ImageDraw.Draw(other._image)
        return other

    def draw_roads(self, scenario: Scenario, route: np.ndarray) -> None:
        """`route` has the roads to highlight."""
        patches = scenario.patches
        patches = patches[abs(patches["middle"] - self._centre) < 1.5 * self._range_m + PATCH_M]
        lanes = scenario.lanes[patches["lane"]]
        metres = np.minimum(patches["start_m"][:, None] + np.arange(PATCH_M + 1), lanes["length_m"][:, None])
        left, right = (
            lane_points(*scenario[:2], patches["lane"][:, None], metres, side * lanes["width_m"][:, None])
            for side in (-0.5, 0.5)
        )
        is_on_route = np.isin(lanes["road"], route)
        for place in is_on_route.argsort(kind="stable"):
            self._fill(np.append(left[place], right[place, ::-1]), _ROUTE if is_on_route[place] else _ROAD)
        for kinds, edges in ((lanes["left_line"], left), (lanes["right_line"], right)):
            for edge in edges[kinds == SOLID_LINE]:
                self.draw_line(edge, _LINE)
            stripes = edges[kinds == BROKEN_LINE, :-1].reshape(-1, int(STRIPE_PERIOD_M))[
                :, : int(STRIPE_M) + 1
            ]
            for stripe in stripes[stripes[:, 0] != stripes[:, -1]]:
                self.draw_line(stripe, _LINE)

    def draw_lights(self, scenario: Scenario, step: int) -> None:
        """Draw each light as a stop line in its colour. Those on routes only repeat the ones of the map."""
        numbers = np.repeat(np.arange(len(scenario.lanes)), scenario.lanes["num_signs"])
        is_on_map = ~np.isin(scenario.lanes["road"][numbers], scenario.legs["road"])
        is_shown = is_on_map & (scenario.signs["num_lights"] > 0)
        signs, numbers = scenario.signs[is_shown], numbers[is_shown, None]
        aside_m = scenario.lanes["width_m"][numbers] * _STOP_LINE.imag
        bars = lane_points(*scenario[:2], numbers, signs["along_m"][:, None] + _STOP_LINE.real, aside_m)
        shown = scenario.lights[signs["first_light"] + step % signs["num_lights"]]
        for place in np.argsort(-shown):  # where turns share a line, any green shows
            self._fill(bars[place], _LIGHTS[shown[place]])

    def draw_agents(self, agents: Records, colours: Mapping[int, Colour]) -> None:
        """`colours` are by slot, for those that are not plain traffic."""
        for slot in np.flatnonzero(agents["is_present"]).tolist():
            agent, is_car = agents[slot], agents["kind"][slot] == CAR
            length_m, width_m = (max(2 * agent[each], _MIN_SIDE_M) for each in ("half_length", "half_width"))
            colour = colours.get(slot, _TRAFFIC if is_car else _OBSTACLE)
            for part, its_colour in [(_BODY, colour), (_GLASS, _WINDSCREEN)][: 2 if is_car else 1]:
                outline = agent["direction"] * (part.real * length_m + 1j * part.imag * width_m)
                self._fill(agent["position"] + outline, its_colour)

    def draw_line(self, points: np.ndarray, colour: Colour) -> None:
        self._pen.line(self._placed(points), colour, _FINENESS)

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(_FINENESS))

    def _fill(self, points: np.ndarray, colour: Colour) -> None:
        self._pen.polygon(self._placed(points), colour)

    def _placed(self, points: np.ndarray) -> list[float]:
        shares = (np.asarray(points, complex) - self._centre).conjugate() / self._range_m + (1 + 1j)
        return (shares * self._image.width / 2).view(float).tolist()
