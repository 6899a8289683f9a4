"""From a ring's walls to its vertices. Points are complex numbers, in pixels."""

import cmath
import math

import numpy as np

from mmsam_geo.polygons.walls import Points, Wall

MAX_REACH = 12.0
"""Walls that are not square to each other meet where they cross only if that is this near their ends."""
MAX_TIP = 5.0
"""The same, for walls that meet at under 45 degrees. Beyond it, their corner would be a spike."""
ROUNDING = 25.0
"""The area that a rounded outline may cut off a corner."""
MIN_STEP = 2.5
"""A smaller step between two walls is a wobble of the outline."""
CURVE_TOLERANCE = 0.2
WING_TOLERANCE = math.radians(8)
"""Oblique walls that are this close to parallel or square to each other are one wing."""


def square_wings(walls: list[Wall]) -> None:
    """Make the oblique walls of each wing exactly parallel or square to each other."""
    rest = sorted((wall for wall in walls if wall.kind == "oblique"), key=lambda wall: -wall.length)
    while len(rest) > 1:
        wing = [
            wall for wall in rest if abs(cmath.phase((wall.direction / rest[0].direction) ** 4)) < 4 * WING_TOLERANCE
        ]
        axis = sum(wall.direction**4 * wall.length**3 for wall in wing)
        for wall in wing:
            wall.direction *= cmath.exp(0.25j * cmath.phase(axis / wall.direction**4))
            rest.remove(wall)


def without_chamfers(walls: list[Wall]) -> list[Wall]:
    """Drop the short walls that only cut off the corner of their two neighbours."""
    walls = list(walls)
    for wall in [wall for wall in walls if wall.length < 2 * MAX_REACH and wall.kind != "arc"]:
        index = walls.index(wall)
        before, after = walls[index - 1], walls[(index + 1) % len(walls)]
        corner = _crossing(before, after)
        depth = math.inf if corner is None else abs(corner - wall.centre)
        if (
            len(walls) > 3
            and depth < (MAX_TIP if _is_sharp(before, after) else MAX_REACH - 2)
            and depth * wall.length / 2 < ROUNDING
        ):
            del walls[index]
    return walls


def without_jogs(walls: list[Wall]) -> list[Wall]:
    """Join the square walls that follow each other almost in line, with or without a wall for the step between."""
    walls, index = list(walls), 0
    while index < len(walls):
        first = walls[index - 1]
        for following in ([walls[index]], [walls[index], walls[(index + 1) % len(walls)]]):
            second = following[-1]
            if first.direction == second.direction and first.kind != "arc" and len(walls) - len(following) >= 4:
                step = second.centre - first.nearest(second.centre)
                if abs(step) < MIN_STEP and (len(following) == 1 or following[0].length < 4 * MIN_STEP):
                    first.centre += step * second.length / (first.length + second.length)
                    first.end, first.length = second.end, first.length + second.length
                    walls, index = [wall for wall in walls if wall not in following], -1
                    break
        index += 1
    return walls


def vertices(walls: list[Wall]) -> list[complex]:
    """The open ring that the walls make, with sharp corners where they meet."""
    if len(walls) == 1 and walls[0].points is not None:
        return _arc(walls[0].points, closed=True).tolist()
    ring: list[complex] = []
    for before, wall in zip(walls[-1:] + walls[:-1], walls, strict=True):
        ring += _joint(before, wall)
        if wall.points is not None:
            ring += _arc(wall.points, closed=False).tolist()
    return ring


def _arc(points: Points, closed: bool) -> Points:
    """Evenly spaced vertices on the circle that fits the points, without the two ends of an open arc."""
    terms = np.column_stack([2 * points.real, 2 * points.imag, np.ones(len(points))])
    centre = complex(*np.linalg.lstsq(terms, np.abs(points) ** 2)[0][:2])
    radius, angles = np.abs(points - centre).mean(), np.unwrap(np.angle(points - centre))
    sweep = math.copysign(2 * math.pi, angles[-1] - angles[0]) if closed else angles[-1] - angles[0]
    count = max(2, math.ceil(abs(sweep) / math.sqrt(8 * CURVE_TOLERANCE / radius)))
    # The chords cut inside the circle, so vertices a little outside it keep the area.
    radius *= 1 + (sweep / count) ** 2 / 12
    return centre + radius * np.exp(1j * (angles[0] + sweep * np.arange(0 if closed else 1, count) / count))


def _crossing(first: Wall, second: Wall) -> complex | None:
    sine = (first.direction / second.direction).imag
    if abs(sine) < 0.05 or "arc" in (first.kind, second.kind):
        return None
    return first.centre + first.direction * ((second.centre - first.centre) / second.direction).imag / sine


def _is_sharp(first: Wall, second: Wall) -> bool:
    return (first.direction / second.direction).real < -0.7


def _joint(first: Wall, second: Wall) -> list[complex]:
    """Where two walls cross, if that is near their ends; otherwise the step from one to the other."""
    meeting = (first.end + second.start) / 2
    straight = [wall for wall in (first, second) if wall.kind != "arc"]
    sine = (first.direction / second.direction).imag
    corner = _crossing(first, second)
    if corner is not None and _is_sharp(first, second) and abs(corner - meeting) > MAX_TIP:
        # The tip is cut off by a wall that is square to one of the two, by choice to one that is square itself.
        way = first.direction if second.kind == "oblique" else second.direction
        ends = [
            corner + wall.direction * ((meeting - corner) / way).real / (wall.direction / way).real for wall in straight
        ]
        return ends if abs(ends[0] - ends[1]) >= MIN_STEP else [sum(ends) / 2]
    if corner is not None and abs(corner - meeting) < (MAX_REACH if abs(sine) < 0.99 else math.inf):
        return [corner]
    step = [wall.nearest(meeting) for wall in straight] or [meeting]
    return step if len(step) == 2 and (sine == 0 or abs(step[0] - step[1]) >= MIN_STEP) else [sum(step) / len(step)]
