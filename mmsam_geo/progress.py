"""Progress of long work: a bar on a terminal, or lines that another program can follow."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from tqdm import tqdm


class Advance(Protocol):
    def __call__(self, amount: float = 1, /) -> None: ...


@contextmanager
def progress(task: str, total: float, unit: str) -> Iterator[Advance]:
    """Yield a function to call with each amount done.

    With MMSAM_GEO_PROGRESS=lines, each new percentage is a line `progress PERCENT TASK` on standard error.
    """
    lines = os.environ.get("MMSAM_GEO_PROGRESS") == "lines"
    done, reported = 0.0, -1
    layout = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit} [{elapsed}<{remaining}]"
    with tqdm(desc=task, total=total, unit=unit, bar_format=layout, delay=1, leave=False, disable=lines or None) as bar:

        def advance(amount: float = 1, /) -> None:
            nonlocal done, reported
            amount = min(amount, total - done)
            done += amount
            bar.update(amount)
            percent = int(100 * done / total) if total else 100
            if lines and percent > reported:
                reported = percent
                sys.stderr.write(f"progress {percent} {task}\n")
                sys.stderr.flush()

        yield advance
