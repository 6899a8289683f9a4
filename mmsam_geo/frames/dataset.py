"""Many frames, listed at once and read when asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from mmsam_geo.errors import InputError
from mmsam_geo.frames.frame import Frame
from mmsam_geo.frames.pictures import reading

Split = Literal["train", "test"]
LAYOUT_REMEDY = "Check the folder against the layout in docs/datasets.md."


@dataclass(frozen=True)
class Entry:
    name: str
    load: Callable[[], Frame]
    group: str = ""
    """A part of the test set that is also scored alone, such as night."""

    def read(self) -> Frame:
        with reading(self.name, LAYOUT_REMEDY):
            return self.load()


@dataclass(frozen=True)
class Dataset:
    label: str
    classes: Sequence[str]
    lister: Callable[[Split], Sequence[Entry]]
    """Neighbours in time or on the ground are listed together, so that the end of a list can be held out."""

    def entries(self, split: Split) -> Sequence[Entry]:
        with reading(self.label, LAYOUT_REMEDY):
            entries = self.lister(split)
        if not entries:
            raise InputError(f"{self.label}: holds no image of the {split} split. {LAYOUT_REMEDY}")
        return entries
