"""Which combinations of sensors get a row."""

from collections.abc import Collection
from itertools import combinations


def subsets(sensors: Collection[str]) -> list[tuple[str, ...]]:
    """Each sensor alone, then each pair, and so on."""
    return [subset for size in range(1, len(sensors) + 1) for subset in combinations(sensors, size)]
