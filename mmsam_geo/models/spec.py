"""The model folder: `model.json` describes what `weights.safetensors` adds to a stock SAM. No torch is needed."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from mmsam_geo.cache import digest, file_stamp
from mmsam_geo.errors import InputError, refused
from mmsam_geo.models.bands import common_bands
from mmsam_geo.models.stock import STOCK, local_copy

FORMAT = 2
MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
SHIPPED = Path(__file__).parent.parent / "weights"
DEFAULT_MODEL = "buildings"
TUNINGS = ("lora", "lora-all", "adaptformer", "vpt")
NORMALISATIONS = ("scene", "log", "z-score", "min-max", "log-min-max")
_NEW_IN_FORMAT_2 = re.compile(r"\.recency$|\.inheritance$|^detector\.context\.")


@dataclass(frozen=True)
class AdapterSpec:
    bands: int
    tuning: str = "lora"
    normalisation: str = "scene"
    """`scene` takes the pixels as read, and `log` their logarithm. The others are the paper's, per tile."""
    half_resolution: bool = False
    """Whether SAM sees the sensor at half resolution, at a quarter of the cost, and a `DetailNeck` restores edges."""
    common_bands: bool = False
    """Whether it takes any bands of its sensor, as `bands.common_bands` reduces them."""

    def __post_init__(self) -> None:
        if self.tuning not in TUNINGS or self.normalisation not in NORMALISATIONS or not 0 < self.bands <= 4096:
            raise ValueError(f"unknown adapter {self}")


@dataclass(frozen=True)
class ModelSpec:
    name: str
    backbone: str
    adapters: dict[str, AdapterSpec] = field(default_factory=dict)
    tuned_decoder: bool = False
    finds: tuple[str, ...] = ()
    """The sensors from which its detector has learnt to find buildings."""
    folder: Path | None = None
    refines: bool = False
    """Whether its decoder has a `Refiner`, and has learnt to correct an earlier mask."""
    format: int = FORMAT
    """That of its folder."""

    @property
    def sensors(self) -> tuple[str, ...]:
        """In the order of the encoders and of the gate's channels. SAM itself serves RGB."""
        return tuple(dict.fromkeys(["rgb", *self.adapters]))

    @property
    def is_sam1(self) -> bool:
        return self.backbone.startswith("sam-vit")

    @property
    def min_window(self) -> int:
        """The fewest cells across that a prompt is decoded on. The large model's decoder needs far context."""
        return 28 if self.backbone == "sam2.1-large" else 0

    def band_mixing(self, sensor: str, bands: Sequence[str]) -> NDArray[np.float32] | None:
        """The matrix that takes a source's bands, given by name, to those of the sensor's adapter, if it needs one."""
        adapter = self.adapters.get(sensor)
        return common_bands(sensor, bands) if adapter and adapter.common_bands else None

    def fingerprint(self) -> str:
        """Changes whenever the model could give another result."""
        files = [self.folder / MANIFEST, self.folder / WEIGHTS] if self.folder else []
        own_sam = local_copy(self.backbone)
        sam = [file_stamp(path) for path in sorted(own_sam.iterdir())] if own_sam else STOCK[self.backbone]
        return digest(sam, *(hashlib.sha256(path.read_bytes()).digest() for path in files))

    def read_weights(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, NDArray[np.float32]]:
        """The folder's tensors of these names, which must have these shapes.

        Format 2 added gate parameters and detector layers that do nothing while they are zero, and widened the
        detector. So a folder of format 1, padded with zeros, gives the results that it always gave.
        """
        assert self.folder is not None  # nosec B101
        try:
            stored = load_file(self.folder / WEIGHTS)
            weights = {}
            for name, shape in shapes.items():
                tensor = stored.get(name)
                if self.format == 1 and _NEW_IN_FORMAT_2.search(name):
                    tensor = np.zeros(shape)
                if self.format == 1 and name.startswith("detector.") and tensor is not None:
                    tensor = np.pad(tensor, [(0, new - old) for new, old in zip(shape, tensor.shape, strict=True)])
                if tensor is None or tensor.shape != tuple(shape):
                    raise ValueError("its tensors are not those of this model")
                if not np.isfinite(tensor).all():
                    raise ValueError("it holds values that are not finite")
                weights[name] = tensor.astype(np.float32)
        except (OSError, SafetensorError, ValueError) as error:
            raise damaged(self.folder / WEIGHTS, error) from error
        return weights

    def write(self, folder: Path, training: dict[str, Any]) -> None:
        content = {**asdict(self), "format": FORMAT, "training": training}
        del content["name"], content["folder"]
        (folder / MANIFEST).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def find_model(model: str | os.PathLike[str] | None) -> ModelSpec:
    """The model of that name, or in that folder. A `Path` is always a folder."""
    model = model or DEFAULT_MODEL
    shipped = sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))
    if model in STOCK:
        return ModelSpec(str(model), str(model))
    folder = SHIPPED / model if model in shipped else Path(model).expanduser()
    try:
        (folder / WEIGHTS).open("rb").close()
        with safe_open(folder / WEIGHTS, "numpy"):  # Its header shows a cut file now, long before it is loaded.
            return _read(folder.resolve())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{model}: not a model. Give a folder that `mmsam-geo train` wrote, with {MANIFEST} and {WEIGHTS} in it, "
            f"or one of: {', '.join([*shipped, *STOCK])}."
        ) from None
    except OSError as error:
        raise refused(error.filename or folder, error) from error
    except SafetensorError as error:
        raise damaged(folder / WEIGHTS, error) from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder / MANIFEST, error) from error


def damaged(path: Path, error: Exception) -> InputError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0].rstrip(".:")
    return InputError(f"{path}: damaged ({cause}). Restore it from a copy, or download or train the model again.")


def _read(folder: Path) -> ModelSpec:
    content = json.loads((folder / MANIFEST).read_bytes())
    if content["format"] > FORMAT:
        raise InputError(
            f"{folder}: this model has format {content['format']}, from a newer release. Upgrade mmsam-geo."
        )
    if content["backbone"] not in STOCK:
        raise ValueError(f"unknown backbone {content['backbone']}")
    adapters = {sensor: AdapterSpec(**adapter) for sensor, adapter in content["adapters"].items()}
    parts = content["backbone"], adapters, content["tuned_decoder"], tuple(content["finds"])
    return ModelSpec(folder.name, *parts, folder, content.get("refines", False), content["format"])
