"""From a ring's walls to its vertices. Points are complex numbers, in pixels."""

import cmath
from dataclasses import dataclass, replace

import numpy as np

from mmsam_geo.polygons.walls import Wall, simplified

ROUNDING = 4.0
"""How far back from the true corner a rounded outline may pass."""
CURVE_TOLERANCE = 0.4
MIN_STEP = 2.5
"""A smaller step between two walls is a wobble of the outline."""


@dataclass(eq=False)
class Line:
    wall: Wall
    origin: complex
    direction: complex

    def nearest(self, point: complex) -> complex:
        return self.origin + self.direction * ((point - self.origin) / self.direction).real


def fitted_axis(walls: list[Wall], axis: complex) -> complex:
    """The axis near `axis` that fits the square walls best."""
    spreads = [wall.spread / axis**2 for wall in walls if wall.kind == "square"]
    return axis * cmath.exp(0.5j * cmath.phase(sum(spread if spread.real > 0 else -spread for spread in spreads)))


def vertices(walls: list[Wall], axis: complex) -> list[complex]:
    """The ring that the walls make, with sharp corners where they meet."""
    lines = _without_jogs(_without_chamfers([_line(wall, axis) for wall in walls]))
    ring: list[complex] = []
    for before, line in zip(lines[-1:] + lines[:-1], lines, strict=True):
        ring += _joint(before, line)
        if line.wall.kind == "arc":
            ring += simplified(line.wall.points, CURVE_TOLERANCE)[1:-1].tolist()
    return ring


def _line(wall: Wall, axis: complex) -> Line:
    direction = cmath.exp(0.5j * cmath.phase(wall.spread))
    if wall.kind == "square":
        direction = axis if (wall.spread / axis**2).real > 0 else axis * 1j
    return Line(wall, wall.centre, direction)


def _without_chamfers(lines: list[Line]) -> list[Line]:
    """Drop the short walls that only cut off the corner of their two neighbours."""
    for line in sorted(lines, key=lambda line: line.wall.length):
        if len(lines) > 3 and line.wall.kind != "arc" and line.wall.length < 4 * ROUNDING:
            index = lines.index(line)
            corner = _crossing(lines[index - 1], lines[(index + 1) % len(lines)])
            if corner is not None and abs(corner - line.origin) < ROUNDING:
                del lines[index]
    return lines


def _without_jogs(lines: list[Line]) -> list[Line]:
    """Join the square walls that follow each other almost in line."""
    for index in reversed(range(len(lines))):
        first, second = lines[index - 1], lines[index]
        step = second.origin - first.nearest(second.origin)
        if len(lines) > 3 and first.direction == second.direction and abs(step) < MIN_STEP:
            points, length = np.append(first.wall.points, second.wall.points), first.wall.length + second.wall.length
            first.origin += step * second.wall.length / length
            first.wall = replace(first.wall, points=points, length=length)
            del lines[index]
    return lines


def _crossing(first: Line, second: Line) -> complex | None:
    sine = (first.direction / second.direction).imag
    if abs(sine) < 0.05 or "arc" in (first.wall.kind, second.wall.kind):
        return None
    return first.origin + first.direction * ((second.origin - first.origin) / second.direction).imag / sine


def _joint(first: Line, second: Line) -> list[complex]:
    """Where two walls cross, if that is near their ends; otherwise the step from one to the other."""
    end, start = complex(first.wall.points[-1]), complex(second.wall.points[0])
    meeting, corner = (end + start) / 2, _crossing(first, second)
    if corner is not None and abs(corner - meeting) < 2 * ROUNDING + abs(end - start) / 2:
        return [corner]
    step = [line.nearest(meeting) for line in (first, second) if line.wall.kind != "arc"] or [meeting]
    return step if abs(step[0] - step[-1]) >= MIN_STEP else [(step[0] + step[-1]) / 2]
