"""Outlines for many prompts, each tile encoded once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.inference.engine import Engine, Outline
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.progress import progress
from mmsam_geo.scene.tiles import Tile, plan_tiles

Job = TypeVar("Job")
Result = TypeVar("Result")


def overlapped(work: Callable[[Job], Result], jobs: Sequence[Job], task: str) -> Iterator[Result]:
    """Results in order. Two tiles are in hand at once, so one is read or traced while the other is encoded."""
    pool = ThreadPoolExecutor(2)
    try:
        with progress(task, len(jobs), "tiles") as advance:
            for result in pool.map(work, jobs):
                advance()
                yield result
    finally:
        pool.shutdown(cancel_futures=True)


def outline_prompts(engine: Engine, prompts: Sequence[Prompt | None]) -> list[Outline]:
    """One outline for each, in order."""
    placed = [(index, prompt) for index, prompt in enumerate(prompts) if prompt is not None]
    plan = plan_tiles([prompt.extent for _, prompt in placed])

    def work(entry: tuple[Tile, NDArray[np.intp]]) -> list[Outline]:
        return engine.outline(engine.encode(entry[0]), [placed[member][1] for member in entry[1]])

    outlines = [Outline()] * len(prompts)
    for results, (_, members) in zip(overlapped(work, plan, "Outlining"), plan, strict=True):
        for member, outline in zip(members, results, strict=True):
            outlines[placed[member][0]] = outline
    return outlines
