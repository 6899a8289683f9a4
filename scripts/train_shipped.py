"""Train a shipped model:  train_shipped.py DATA buildings|mask-free

After an interruption, the same command carries on. It uses a GPU if there is one.
"""

import argparse
import logging
from dataclasses import asdict
from pathlib import Path

import torch
from shipped_data import ADAPTERS, read_samples, write_samples
from torch import nn

from mmsam_geo.cache import digest
from mmsam_geo.models.devices import pick_device
from mmsam_geo.models.gate import SelectiveFusionGate
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import MANIFEST, SHIPPED, WEIGHTS, find_model
from mmsam_geo.training import trainer
from mmsam_geo.training.loop import Checkpoints
from mmsam_geo.training.samples import TrainingData
from mmsam_geo.training.settings import Settings

HERAULT = {"beziers-north": 20, "beziers-south": 16, "herault-farmland": 7, "herault-quarry": 4}
"""The scenes of `mask-free`, and how often each is drawn."""


def train_buildings(arguments: argparse.Namespace, output: Path) -> None:
    write_samples(arguments.data, arguments.work / "samples")
    samples = read_samples(arguments.work / "samples", arguments.without)
    colours = {sensor: torch.eye(a.bands)[[band % a.bands for band in range(3)]] for sensor, a in ADAPTERS.items()}
    data = TrainingData(samples, [], colours, has_masks=True, general=True)
    settings = Settings(arguments.minutes, arguments.steps, arguments.seed, batch=arguments.batch)
    spec = find_model(arguments.start)
    torch.manual_seed(settings.seed)
    network = _with_every_part(Network(spec), colours)
    checkpoints = Checkpoints(arguments.work, digest(spec.fingerprint(), settings, trainer.fingerprint(data)))
    start = network.snapshot()
    _, steps = trainer.fit(network.to(pick_device()), data, settings, checkpoints, settings.seconds, arguments.rate)
    network.restore({name: end.lerp(start.get(name, end), arguments.keep) for name, end in network.snapshot().items()})
    output.mkdir(parents=True, exist_ok=True)
    record = {
        "from": spec.name,
        "masks": True,
        "without": arguments.without,
        "rate": arguments.rate,
        "keep": arguments.keep,
        **asdict(settings),
    }
    network.save(output, record | {"steps": sum(steps.values())})


def _with_every_part(network: Network, colours: dict[str, torch.Tensor]) -> Network:
    """The starting model with the shipped model's adapters, keeping whatever it has learnt."""
    had_gates = bool(network.gates)
    for sensor, adapter in ADAPTERS.items():
        if (old := network.spec.adapters.get(sensor)) != adapter:
            learnt = network.encoder(sensor).state_dict() if old and old.tuning == adapter.tuning else {}
            network.add_adapter(sensor, adapter, colours[sensor])
            network.encoder(sensor).load_state_dict(learnt, strict=False)
    if not had_gates:  # In new gates, every sensor's logit may read every hidden unit.
        network.gates = nn.ModuleList(SelectiveFusionGate(c, len(ADAPTERS)) for c in network.stock.channels)
        for gate in network.gates:
            gate.inheritance.data.fill_(1)
    for lateral in network.detector.laterals if network.detector else ():
        unused = ~lateral.weight.flatten(1).any(1)  # Channels that a migration added learn nothing while they are zero.
        lateral.weight.data[unused] = torch.randn_like(lateral.weight)[unused] * lateral.weight[~unused].std()
    return network


def train_mask_free(arguments: argparse.Namespace, output: Path) -> None:
    import mmsam_geo

    weights = {arguments.data / "scenes" / name: w for name, w in HERAULT.items() if name not in arguments.without}
    mmsam_geo.train(
        [{"rgb": scene / "rgb.tif", "height": scene / "height.tif"} for scene in weights],
        output,
        [scene / "boxes.gpkg" for scene in weights],
        weights=list(weights.values()),
        model=arguments.start,
        steps=arguments.steps or 1000,
        align=False,
        overwrite=True,
    )
    for path in output.glob("report.*") if not arguments.into else ():  # The picture shows data that is not ours.
        path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds scenes/")
    parser.add_argument("model", choices=("buildings", "mask-free"))
    parser.add_argument("--start", default="sam2.1-tiny", metavar="NAME|FOLDER", help="the model to continue from")
    parser.add_argument("--without", nargs="+", default=[], metavar="SCENE", help="leave these out")
    parser.add_argument("--rate", type=float, default=1.0, help="scales the learning rates")
    parser.add_argument("--keep", type=float, default=0.0, help="the share of the starting weights in the result")
    parser.add_argument("--into", type=Path, help=f"write {MANIFEST} and {WEIGHTS} here, not into the package")
    parser.add_argument("--work", type=Path, default=Path("build/training"), help="for samples and checkpoints")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mmsam_geo.training").setLevel(logging.DEBUG)
    train = train_buildings if arguments.model == "buildings" else train_mask_free
    train(arguments, arguments.into or SHIPPED / arguments.model)


if __name__ == "__main__":
    main()
