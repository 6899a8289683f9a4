"""The state of an unfinished run, from which the same command carries on."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmsam_geo.training import workers


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    key: str
    """A digest of the data, the starting model and the settings. Files with another key are ignored."""

    def write(self, name: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        if workers.rank() == 0:
            draft = self.folder / f"{name}.draft"
            content = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            draft.write_bytes(save(content, {"key": self.key, "facts": json.dumps(facts)}))
            draft.replace(self.folder / f"{name}.checkpoint")

    def read(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        try:
            with safe_open(self.folder / f"{name}.checkpoint", "pt") as file:
                if file.metadata().get("key") != self.key:
                    return None
                names = file.keys()
                return {name: file.get_tensor(name).clone() for name in names}, json.loads(file.metadata()["facts"])
        except (FileNotFoundError, SafetensorError):
            return None
