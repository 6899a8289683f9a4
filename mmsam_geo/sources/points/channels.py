"""Which files hold which of the three wavelengths of a multispectral survey."""

import re
from collections.abc import Sequence
from pathlib import Path

_NAMES = [
    re.compile(rf"(?<![a-z])(c|ch|chan|channel)[ _-]?0?{number}(?!\d)|(?<!\d){wavelength}[ _-]?nm", re.IGNORECASE)
    for number, wavelength in ((1, 1550), (2, 1064), (3, 532))
]


def channels_by_name(paths: Sequence[Path]) -> list[list[int]] | None:
    """The indices of the files of C1, C2 and C3, if every file's name, or else its folder's, tells."""
    for names in [path.stem for path in paths], [path.parent.name for path in paths]:
        groups = [[index for index, name in enumerate(names) if pattern.search(name)] for pattern in _NAMES]
        if all(groups) and sorted(index for group in groups for index in group) == list(range(len(paths))):
            return groups
    return None


def channels_by_order(paths: Sequence[Path]) -> list[list[int]] | None:
    """The same for three folders or three files, in the order given."""
    for keys in [path.parent for path in paths], list(paths):
        distinct = list(dict.fromkeys(keys))
        if len(distinct) == 3:
            return [[index for index, key in enumerate(keys) if key == wanted] for wanted in distinct]
    return None
