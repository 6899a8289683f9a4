"""The choices that a training run offers."""

from dataclasses import dataclass

from mmsam_geo.errors import InputError
from mmsam_geo.models.spec import TUNINGS

RECIPES = ("quick", "paper")
EMBEDDING_LOSSES = ("l2", "l1", "cosine")
DEFAULT_MINUTES = 10.0
MAX_BATCH = 64


@dataclass(frozen=True)
class Settings:
    minutes: float | None = None
    """With neither this nor `steps`, the quick recipe takes 10 minutes and the paper's runs all its epochs."""
    steps: int | None = None
    """A budget of steps, with which a seed gives the same model every time."""
    seed: int = 0
    recipe: str = "quick"
    tuning: str | None = None
    """For new adapters. By default a new sensor starts from the model's most fitting adapter, or gets LoRA."""
    loss: str = "l2"
    batch: int = 1
    """How many times the usual pixels and prompts a step of the quick recipe takes. A GPU is best used by 8 or more."""
    memory: float = 1.0
    """Gigabytes of samples. From larger scenes, tiles are drawn at random."""

    def __post_init__(self) -> None:
        for value, allowed in (
            (self.recipe, RECIPES),
            (self.tuning or TUNINGS[0], TUNINGS),
            (self.loss, EMBEDDING_LOSSES),
        ):
            if value not in allowed:
                raise InputError(f"{value}: not known. Choose one of {', '.join(allowed)}.")
        if self.seed < 0 or not all(budget is None or 0 < budget < 1e9 for budget in (self.minutes, self.steps)):
            raise InputError("The minutes and the steps must be above 0, and the seed must not be negative.")
        if not (1 <= self.batch <= MAX_BATCH and self.memory > 0):
            raise InputError(f"The batch must be from 1 to {MAX_BATCH}, and the memory above 0.")

    @property
    def seconds(self) -> float:
        unbounded = self.steps is not None or self.recipe == "paper"
        return 60 * (self.minutes or (float("inf") if unbounded else DEFAULT_MINUTES))
